"""Decayed counts of each tag, global and by the author, as inputs of the prior network.

The paper has no such features. Shapes: B drafts, C candidate tags.
"""

from typing import NamedTuple

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.amen.keyword_overlap import OVERLAP_FEATURE_COUNT
from tagcast.models.amen.post_memory import BANK_COUNT, HEAD_COUNT
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.batch import Batch
from tagcast.models.interactions import COUNT_HALF_LIVES
from tagcast.models.kernels.arrays import (
    DAY,
    HOUR,
    Ids,
    Offsets,
    Scores,
    Table,
    Times,
    ensure_capacity,
    exponential_decay,
    set_column_lookup,
)
from tagcast.models.kernels.id_map import IdMap
from tagcast.models.serialization import ArrayState, stored_as

_HISTORY_HALF_LIVES = np.array([6 * HOUR, 3 * DAY, 30 * DAY, 365 * DAY])
_MAX_HISTORY_LENGTH = 256  # the author's newest interactions
_GLOBAL_SCALE_COUNT = len(COUNT_HALF_LIVES)
_TREND_FEATURE_COUNT = _GLOBAL_SCALE_COUNT + 1
COUNT_FEATURE_COUNT = _TREND_FEATURE_COUNT + len(_HISTORY_HALF_LIVES) + 1
COUNT_SCALE = 30.0  # a feature is log(1 + COUNT_SCALE × count), which resolves small counts
PRIOR_HIDDEN_DIM = 16


class TrendCounts(NamedTuple):
    """Global statistics of candidate tags."""

    decayed_counts: Scores  # (B, C, half-lives), as from `InteractionStore.get_decayed_counts`
    author_counts: Ids  # (B, C)


class UserHistories(NamedTuple):
    """The author of draft b has the interactions `items[starts[b]:ends[b]]`."""

    items: Table
    starts: Offsets
    ends: Offsets


class DistinctAuthorCounts(ArrayState):
    """The number of authors who have used each tag."""

    pairs: IdMap = stored_as("pairs")
    counts: Ids = stored_as("counts")

    def __init__(self) -> None:
        self.pairs = IdMap()
        self.counts = np.zeros(1, np.int32)

    def observe(self, posts: Batch) -> Ids:
        """Count `posts`, and return the author count of each of `posts.tags` after its post."""
        pair_count, offsets = len(self.pairs), posts.tag_offsets
        author_keys = posts.author_keys.repeat(offsets[1:] - offsets[:-1])
        pair_ids = self.pairs.add(posts.tag_keys + 3 * author_keys)
        self.counts = ensure_capacity(self.counts, int(posts.tags.max()) + 1)
        return _count_new_pairs(self.counts, posts.tags, pair_ids, pair_count)


class TrendHistory:
    """The `TrendCounts` of a corpus at any past time, for training."""

    def __init__(self, posts: Batch) -> None:
        order = np.argsort(posts.tags, kind="stable")
        self._offsets = np.r_[0, np.bincount(posts.tags).cumsum()]
        self._times = posts.times.repeat(np.diff(posts.tag_offsets))[order]
        self._decayed_counts = _accumulate_decayed_counts(
            self._offsets, self._times, posts.usage_weights[order]
        )
        self._author_counts = DistinctAuthorCounts().observe(posts)[order]

    def get_counts(self, tags: Ids, times: Times) -> TrendCounts:
        """Return the counts of `tags`, shape (B, C), strictly before `times`, shape (B,)."""
        history = self._offsets, self._times, self._decayed_counts, self._author_counts
        return TrendCounts(*_lookup_counts(*history, tags, times))


def get_prior_input_dim(settings: AmenSettings) -> int:
    """Return the number of count features plus that of the copy or keyword overlap features."""
    is_copying = settings.has_post_memory
    return COUNT_FEATURE_COUNT + (BANK_COUNT * HEAD_COUNT if is_copying else OVERLAP_FEATURE_COUNT)


def compute_count_features(
    settings: AmenSettings, trends: TrendCounts, histories: UserHistories, times: Times, tags: Ids
) -> Scores:
    """Return the features of `tags`, shape (COUNT_FEATURE_COUNT, B, C), at `times`, shape (B,).

    In order: the global decayed counts, the distinct author count, the author's decayed counts
    of the tag, and the author's decayed count of all tags. A disabled feature is 0.
    """
    items, starts, ends = histories
    ends = ends if settings.has_user_history else starts
    counts = _compute_scaled_counts(*trends, items, starts, ends, times, tags)
    if not settings.trends:
        counts[:_TREND_FEATURE_COUNT] = 1
    return np.log(counts, out=counts)


@jit_entry
def _compute_scaled_counts(
    decayed_counts: Scores,
    author_counts: Ids,
    history: Table,
    starts: Offsets,
    ends: Offsets,
    times: Times,
    tags: Ids,
) -> Scores:
    """Return 1 + COUNT_SCALE × count for each feature."""
    counts = np.ones((COUNT_FEATURE_COUNT, *tags.shape), np.float32)
    columns = np.zeros(max(tags.max(), 0) + 1 if tags.size else 0, np.int32)
    for row, now in enumerate(times):
        set_column_lookup(columns, tags[row], True)
        author_total = 0.0
        for index in range(max(starts[row], ends[row] - _MAX_HISTORY_LENGTH), ends[row]):
            tag, age = history[index]["id"], now - history[index]["time"]
            author_total += exponential_decay(age, _HISTORY_HALF_LIVES[2])
            if tag < len(columns) and columns[tag]:
                for scale, half_life in enumerate(_HISTORY_HALF_LIVES):
                    weight = COUNT_SCALE * exponential_decay(age, half_life)
                    counts[_TREND_FEATURE_COUNT + scale, row, columns[tag] - 1] += weight
        set_column_lookup(columns, tags[row], False)
        for column in range(tags.shape[1]):
            other_authors = max(author_counts[row, column] - 1, 0)
            limit = 4.0 * other_authors * other_authors  # 0 for a tag with a single author
            for scale in range(_GLOBAL_SCALE_COUNT):
                count = min(decayed_counts[row, column, scale], limit)
                counts[scale, row, column] += COUNT_SCALE * count
            counts[_GLOBAL_SCALE_COUNT, row, column] += COUNT_SCALE * other_authors
            counts[COUNT_FEATURE_COUNT - 1, row, column] += COUNT_SCALE * author_total
    return counts


@jit_entry
def _count_new_pairs(author_counts: Ids, tags: Ids, pair_ids: Ids, pair_count: int) -> Ids:
    """A (tag, author) pair is new if its id equals the number of pairs before it."""
    running_counts = np.empty(len(tags), np.int32)
    for index, tag in enumerate(tags):
        if pair_ids[index] == pair_count:
            author_counts[tag] += 1
            pair_count += 1
        running_counts[index] = author_counts[tag]
    return running_counts


@jit_entry
def _accumulate_decayed_counts(offsets: Offsets, times: Times, usage_weights: Scores) -> Scores:
    """Return each tag's decayed counts after each of its occurrences, which are grouped by tag."""
    counts = np.empty((len(times), _GLOBAL_SCALE_COUNT), np.float32)
    for tag in range(len(offsets) - 1):
        for index in range(offsets[tag], offsets[tag + 1]):
            for scale, half_life in enumerate(COUNT_HALF_LIVES):
                counts[index, scale] = usage_weights[index]
                if index > offsets[tag]:
                    decay_factor = exponential_decay(times[index] - times[index - 1], half_life)
                    counts[index, scale] += counts[index - 1, scale] * decay_factor
    return counts


@jit_entry
def _lookup_counts(
    offsets: Offsets,
    occurrence_times: Times,
    running_decayed_counts: Scores,
    running_author_counts: Ids,
    tags: Ids,
    times: Times,
) -> tuple[Scores, Ids]:
    decayed_counts = np.zeros((*tags.shape, _GLOBAL_SCALE_COUNT), np.float32)
    author_counts = np.zeros(tags.shape, np.int32)
    # Column by column: rows share the sampled tags, whose occurrences then stay in the CPU cache.
    for column in range(tags.shape[1]):
        for row, now in enumerate(times):
            tag = tags[row, column]
            if tag < 0:
                continue
            first = offsets[tag]
            last = first + np.searchsorted(occurrence_times[first : offsets[tag + 1]], now) - 1
            if last >= first:
                author_counts[row, column] = running_author_counts[last]
                for scale, half_life in enumerate(COUNT_HALF_LIVES):
                    factor = exponential_decay(now - occurrence_times[last], half_life)
                    decayed_counts[row, column, scale] = (
                        running_decayed_counts[last, scale] * factor
                    )
    return decayed_counts, author_counts
