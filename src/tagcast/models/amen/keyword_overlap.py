"""Keyword overlap between a draft and its author's earlier posts with each candidate tag.

These inputs of the prior network accompany the paper's cells. The post memory replaces them.
"""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import (
    DAY,
    MISSING_ID,
    Ids,
    Offsets,
    Scores,
    Table,
    Times,
    rational_decay,
    set_column_lookup,
)
from tagcast.models.kernels.ragged_array import RaggedArray
from tagcast.models.serialization import ArrayState, stored_as

OVERLAP_FEATURE_COUNT = 4
_FEATURE_SCALE = 30
_MAX_KEYWORDS = 22  # those with the highest ids, which were first seen last and are the rarest
_OCCURRENCE = np.dtype(
    [("tag", np.int32), ("time", np.uint32), ("keywords", np.int32, _MAX_KEYWORDS)]
)
_MAX_HISTORY_LENGTH = 512  # the author's newest occurrences
_LOOKUP_SIZE = 1 << 13  # of the direct-mapped table from a keyword to its position in the draft


class KeywordOverlap(ArrayState):
    """Stores each tag occurrence of each author with the rarest keywords of its post."""

    by_author: RaggedArray = stored_as("by_author")

    def __init__(self) -> None:
        self.by_author = RaggedArray(_OCCURRENCE)

    def observe(self, posts: Batch) -> None:
        """Append the tag occurrences of `posts`."""
        tag_counts = np.diff(posts.tag_offsets)
        keywords = _select_rarest_keywords(posts.keyword_offsets, posts.keywords)
        occurrences = np.empty(len(posts.tags), _OCCURRENCE)
        occurrences["tag"], occurrences["time"] = posts.tags, posts.times.repeat(tag_counts)
        occurrences["keywords"] = keywords.repeat(tag_counts, 0)
        self.by_author.extend(posts.authors.repeat(tag_counts), occurrences)

    def compute_features(
        self, drafts: Batch, rows: Offsets, history_lengths: Offsets, tags: Ids
    ) -> Scores:
        """Return log-scaled features, shape (OVERLAP_FEATURE_COUNT, B, C).

        In order: the maximum overlap, the sum of its squares, that sum weighted by recency, and
        the tag's share of the sum of its cubes.

        Args:
            drafts: Only the keywords of a row's text are used, not those of its tags.
            rows: Indices into `drafts`, shape (B,).
            history_lengths: How many of its author's first occurrences each row can read.
            tags: Candidate tag ids, shape (B, C).
        """
        starts = self.by_author.headers["start"][drafts.authors[rows]]
        histories = self.by_author.items, starts, starts + history_lengths
        keywords = drafts.keyword_offsets[rows], drafts.text_keyword_counts[rows], drafts.keywords
        overlaps = _compute_overlaps(*histories, drafts.times[rows], *keywords, tags)
        return np.log(1 + _FEATURE_SCALE * overlaps)


@jit_entry
def _select_rarest_keywords(offsets: Offsets, keywords: Ids) -> Ids:
    rarest = np.full((len(offsets) - 1, _MAX_KEYWORDS), MISSING_ID, np.int32)
    for post in range(len(rarest)):
        post_keywords = keywords[offsets[post] : offsets[post + 1]]
        for keyword in post_keywords:
            rank = 0
            for other in post_keywords:
                rank += other > keyword
            if rank < _MAX_KEYWORDS:
                rarest[post, rank] = keyword
    return rarest


@jit_entry
def _compute_overlaps(
    history: Table,
    starts: Offsets,
    ends: Offsets,
    times: Times,
    keyword_starts: Offsets,
    keyword_counts: Ids,
    keywords: Ids,
    tags: Ids,
) -> Scores:
    """A keyword's weight is its squared IDF within the author's history."""
    features = np.zeros((OVERLAP_FEATURE_COUNT, *tags.shape), np.float32)
    columns = np.zeros(max(tags.max(), 0) + 1 if tags.size else 0, np.int32)
    positions = np.zeros(_LOOKUP_SIZE, np.int32)  # position 0 matches no keyword
    for row, now in enumerate(times):
        start, end = max(starts[row], ends[row] - _MAX_HISTORY_LENGTH), ends[row]
        draft_keywords = keywords[keyword_starts[row] : keyword_starts[row] + keyword_counts[row]]
        words = np.full(len(draft_keywords) + 1, MISSING_ID - 1)
        weights = np.zeros(len(words), np.float32)
        for index, keyword in enumerate(draft_keywords):
            words[index + 1], positions[keyword & (_LOOKUP_SIZE - 1)] = keyword, index + 1
        for index in range(start, end):
            for keyword in history[index]["keywords"]:
                position = positions[keyword & (_LOOKUP_SIZE - 1)]
                weights[position] += words[position] == keyword
        total_weight = 20.0  # smoothing
        for position in range(len(weights)):
            if weights[position]:
                weights[position] = np.log((end - start + 2) / weights[position]) ** 2
                total_weight += weights[position]
        set_column_lookup(columns, tags[row], True)
        cube_sum = 1e-3
        for index in range(start, end):
            shared_weight = np.float32(0)
            for keyword in history[index]["keywords"]:
                position = positions[keyword & (_LOOKUP_SIZE - 1)]
                shared_weight += weights[position] * (words[position] == keyword)
            overlap, tag = shared_weight / total_weight, history[index]["tag"]
            cube_sum += float(overlap**3)
            if tag < len(columns) and columns[tag]:
                column = columns[tag] - 1
                recency = rational_decay(now - history[index]["time"], 14 * DAY)
                features[0, row, column] = max(features[0, row, column], overlap)
                features[1, row, column] += overlap**2
                features[2, row, column] += overlap**2 * recency
                features[3, row, column] += overlap**3
        for column in range(tags.shape[1]):
            features[3, row, column] /= cube_sum
        set_column_lookup(columns, tags[row], False)
        for keyword in draft_keywords:
            positions[keyword & (_LOOKUP_SIZE - 1)] = 0
    return features
