"""Training data: batches of tagged posts, with sampled candidate tags and past features.

Shapes: B posts, C candidate tags.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from tagcast.jit import jit_entry
from tagcast.models.amen.count_features import TrendHistory, UserHistories
from tagcast.models.amen.inputs import Vocabularies, Vocabulary
from tagcast.models.amen.keyword_overlap import OVERLAP_FEATURE_COUNT, KeywordOverlap
from tagcast.models.amen.post_memory import PostMemory, Slots
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.batch import Batch, convert_to_posts, filter_tagged_originals
from tagcast.models.interactions import InteractionStore
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Offsets, Scores, Table

_MAX_AUTHOR_CANDIDATES = 32
_RECENT_OCCURRENCES = 4000  # half of the negatives are drawn from this many newest occurrences
_MIN_BATCHES_PER_EPOCH = 40  # on a small corpus, the batch size is reduced to reach this


class SegmentBatch(NamedTuple):
    """A segment is a sequence of consecutive posts by one author."""

    posts: Offsets  # of all segments, concatenated
    segment_indices: Offsets  # of each post
    authors: Ids  # of each segment


class SampledTags(NamedTuple):
    """The tags in each post's sampled softmax. Each array has shape (B, C)."""

    tags: Ids  # padded with MISSING_ID
    labels: Scores  # 1 for each tag of the post that the loss includes
    importance_weights: Scores  # 1 over the probability that the tag is included
    slots: Slots | None  # the read of the post memory, whose tags are all included


def filter_written_posts(posts: pl.DataFrame, settings: AmenSettings) -> pl.DataFrame:
    """Return the rows of `posts` that are written to the memory, oldest first."""
    if not settings.write_reposts:
        return filter_tagged_originals(posts)
    originals = posts.with_columns(is_repost=False, was_repost="is_repost")
    tagged = filter_tagged_originals(originals)
    return tagged.with_columns(is_repost="was_repost").drop("was_repost")


def concatenate_ranges(starts: Offsets, sizes: Offsets) -> Offsets:
    """Return the concatenation of `range(start, start + size)` for each start and size.

    >>> concatenate_ranges(np.array([7, 2]), np.array([2, 3])).tolist()
    [7, 8, 2, 3, 4]
    """
    return np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())


class TrainingCorpus:
    """Posts are indexed oldest first, and tag ids are in order of first occurrence."""

    def __init__(self, written_posts: pl.DataFrame, settings: AmenSettings) -> None:
        """`written_posts` is the non-empty output of `filter_written_posts`."""
        self.settings, self.interactions = settings, InteractionStore()
        posts = self.interactions.add(convert_to_posts(written_posts))
        assert posts is not None
        self.posts: Batch = posts
        self.tag_counts = np.diff(posts.tag_offsets)
        # The highest tag id among the posts before each post.
        self.max_known_tags = np.r_[-1, np.maximum.accumulate(posts.tags)][posts.tag_offsets[:-1]]
        self._is_scored = (~written_posts["is_repost"]).to_numpy()
        self.trend_history = TrendHistory(posts)
        if settings.has_keyword_overlap:
            self._keyword_overlap = KeywordOverlap()
            self._keyword_overlap.observe(posts)
        if settings.has_post_memory:
            self._post_memory = PostMemory(settings, retain_all=True)
            self._document_frequencies = self._post_memory.write(posts)
        # Posts with equal timestamps are not visible to each other.
        self._visible_post_counts = np.searchsorted(posts.times, posts.times)
        history_length = pl.col("tags").cum_sum().over("author") - pl.col("tags")
        self._history_lengths = (
            pl.DataFrame({"author": posts.authors, "time": posts.times, "tags": self.tag_counts})
            .with_columns(length=history_length)
            .select(pl.col("length").min().over("author", "time"))["length"]
            .to_numpy()
        )

    def __len__(self) -> int:
        return len(self.posts.times)

    def create_vocabularies(self, end: int) -> Vocabularies:
        """Return the vocabularies of the posts before index `end`."""
        posts, max_size = self.posts, self.settings.vocabulary
        word_keys = posts.words.keys[: posts.words.offsets[2 * end]]
        return Vocabularies(
            Vocabulary.from_occurrences(word_keys, max_size, min_count=2),
            Vocabulary.from_occurrences(posts.tag_keys[: posts.tag_offsets[end]], max_size),
            Vocabulary.from_occurrences(posts.author_keys[:end], max_size),
        )

    def count_scored_pairs(self, posts: Offsets) -> int:
        """Return the number of (post, tag) pairs of the originals among `posts`."""
        return int(self.tag_counts[posts] @ self._is_scored[posts])

    def get_tags(self, posts: Offsets) -> Ids:
        """Return the concatenated tag ids of the posts at the indices `posts`."""
        starts = self.posts.tag_offsets[posts]
        return self.posts.tags[concatenate_ranges(starts, self.tag_counts[posts])]

    def iterate_batches(self, posts: Offsets, rng: np.random.Generator) -> Iterator[SegmentBatch]:
        """Split `posts` into segments at random phases, and batch those in order of end time."""
        length, authors = self.settings.segment_posts, self.posts.authors[posts]
        phases = rng.integers(length, size=authors.max() + 1)[authors]
        position = pl.int_range(pl.len()).over("author") + pl.col("phase")
        segments = (
            pl.DataFrame({"post": posts, "author": authors, "phase": phases})
            .group_by("author", (position // length).alias("segment"))
            .agg("post")
            .sort(pl.col("post").list.last())
        )
        size = min(self.settings.batch_segments, max(1, len(segments) // _MIN_BATCHES_PER_EPOCH))
        return map(_create_batch, segments.iter_slices(size))

    def sample_tags(self, posts: Offsets, end: int, rng: np.random.Generator) -> SampledTags:
        """Return each post's tags, those in its author's history and memory, and a random sample.

        With the importance weights, they give an unbiased estimate of the sum in Eq. 19. The full
        softmax (`negatives` = 0) includes all tags of the posts before index `end`.
        """
        tags, offsets = self.posts.tags, self.posts.tag_offsets
        if self.settings.negatives:
            occurrences = tags[: offsets[posts.max() + 1]]
            overall = np.sqrt(np.bincount(occurrences))
            recent = np.bincount(occurrences[-_RECENT_OCCURRENCES:], minlength=len(overall)) ** 0.75
            distribution = (overall / overall.sum() + recent / recent.sum()) / 2
            probabilities = np.minimum(self.settings.negatives * distribution, 1)
        else:
            probabilities = np.ones(tags[: offsets[end]].max() + 1)
        slots, slot_tags = None, np.zeros((len(posts), 0), np.int32)
        if self.settings.has_post_memory:
            post_counts, frequencies = self._visible_post_counts[posts], self._document_frequencies
            slots = self._post_memory.read_as_of(self.posts, posts, post_counts, frequencies)
            slot_tags = np.concatenate(list(slots.tags), axis=1).reshape(len(posts), -1)
        candidates, labels, weights = _merge_candidates(
            self.get_tags(posts),
            self.tag_counts[posts],
            *self.get_histories(posts),
            slot_tags,
            np.flatnonzero(rng.random(len(probabilities)) < probabilities),
            probabilities,
        )
        labels *= self._is_scored[posts, None]
        if slots:
            # A tag cannot be suggested before its first use. As a label, it would teach the prior
            # to prefer the tags that have no counts and are in no slot.
            is_known = candidates <= self.max_known_tags[posts, None]
            labels, weights = labels * is_known, weights * is_known
        return SampledTags(candidates, labels, weights, slots)

    def compute_overlap_features(self, posts: Offsets, tags: Ids) -> Scores:
        """Return the keyword overlap features of `tags` as of each post, or zeros if disabled."""
        if not self.settings.has_keyword_overlap:
            return np.zeros((OVERLAP_FEATURE_COUNT, *tags.shape), np.float32)
        lengths = self._history_lengths[posts]
        return self._keyword_overlap.compute_features(self.posts, posts, lengths, tags)

    def get_histories(self, posts: Offsets) -> UserHistories:
        """Return the interactions of each post's author before that post."""
        by_author = self.interactions.by_author
        starts = by_author.headers["start"][self.posts.authors[posts]]
        return UserHistories(by_author.items, starts, starts + self._history_lengths[posts])


def _create_batch(segments: pl.DataFrame) -> SegmentBatch:
    indices = np.arange(len(segments)).repeat(segments["post"].list.len().to_numpy())
    posts = np.concatenate(segments["post"].to_list())
    return SegmentBatch(posts, indices, segments["author"].to_numpy())


@jit_entry
def _merge_candidates(
    true_tags: Ids,
    true_counts: Offsets,
    history: Table,
    history_starts: Offsets,
    history_ends: Offsets,
    slot_tags: Ids,
    sampled_tags: Offsets,
    probabilities: Scores,
) -> tuple[Ids, Scores, Scores]:
    """Return the arrays of `SampledTags`. The sampled tags take the first columns of each row."""
    sample_size = len(sampled_tags)
    width = sample_size + true_counts.max() + _MAX_AUTHOR_CANDIDATES
    shape = (len(true_counts), width + slot_tags.shape[1])
    tags = np.full(shape, MISSING_ID, np.int32)
    labels, weights = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    columns = np.full(len(probabilities), MISSING_ID, np.int32)
    first_true = 0
    for row, true_count in enumerate(true_counts):
        for column, tag in enumerate(sampled_tags):
            tags[row, column], columns[tag] = tag, column
            weights[row, column] = 1 / probabilities[tag]
        size = sample_size
        history_length = min(history_ends[row] - history_starts[row], 4 * _MAX_AUTHOR_CANDIDATES)
        for step in range(true_count + history_length):
            is_true, newest = step < true_count, history_ends[row] - 1 - (step - true_count)
            tag = true_tags[first_true + step] if is_true else history[newest]["id"]
            if columns[tag] == MISSING_ID:
                if not is_true and size >= sample_size + _MAX_AUTHOR_CANDIDATES:
                    break
                tags[row, size], columns[tag] = tag, size
                size += 1
            weights[row, columns[tag]] = 1
            labels[row, columns[tag]] += is_true
        for tag in slot_tags[row]:
            if tag != MISSING_ID:
                if columns[tag] == MISSING_ID:
                    tags[row, size], columns[tag] = tag, size
                    size += 1
                weights[row, columns[tag]] = 1
        for column in range(sample_size, size):
            columns[tags[row, column]] = MISSING_ID
        first_true += true_count
        width = max(width, size)
    return tags[:, :width].copy(), labels[:, :width].copy(), weights[:, :width].copy()
