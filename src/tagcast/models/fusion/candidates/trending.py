"""Proposes the tags that all authors together have used most in the last hours."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.batch import Batch
from tagcast.models.fusion.components import CandidateSource, ComponentContainer, Query, ScoredTags
from tagcast.models.kernels.arrays import DAY, HOUR, Mask, Times
from tagcast.models.kernels.ragged_array import get_bounds
from tagcast.models.kernels.sparse_matrix import DecayedSparseMatrix, MatrixArrays, get_decay_factor
from tagcast.models.kernels.top_k import create_top_k
from tagcast.models.serialization import stored_as

_SIZE = 16


class TrendingSource(CandidateSource):
    """Keeps the top tags by decayed count, at a half-life of six hours and of ten days."""

    name = "trending"
    list_names = ("trending",)
    hourly_counts: DecayedSparseMatrix = stored_as("hourly_counts")  # one row
    weekly_counts: DecayedSparseMatrix = stored_as("weekly_counts")  # one row

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self.hourly_counts = DecayedSparseMatrix(6 * HOUR, 256)
        self.weekly_counts = DecayedSparseMatrix(10 * DAY, 1024)

    def observe(self, posts: Batch) -> None:
        rows = np.arange(len(posts.times) + 1), np.zeros_like(posts.authors)
        for counts in (self.hourly_counts, self.weekly_counts):
            counts.add(*rows, posts.tag_offsets, posts.tags, posts.usage_weights, posts.times)

    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        return [_read_top_tags(self.hourly_counts.arrays, query.drafts.times, _SIZE, query.allowed)]

    def get_popular_tags(self, query: Query, size: int) -> ScoredTags:
        """Return the `size` most used tags of the last weeks or, under a prefix, of the year."""
        times = query.drafts.times
        if not len(query.allowed):
            return _read_top_tags(self.weekly_counts.arrays, times, size, query.allowed)
        tags = self._interactions.get_popular_tags(query.allowed, size)[None].repeat(len(times), 0)
        return tags, self._interactions.get_decayed_counts(tags, times)[..., 3]


@jit_entry
def _read_top_tags(matrix: MatrixArrays, times: Times, size: int, allowed: Mask) -> ScoredTags:
    rows, entries, half_life = matrix
    tags, scores = create_top_k(len(times), size)
    start, end = get_bounds(rows, 0, len(entries))
    for draft, now in enumerate(times):
        count, decay_factor = 0, get_decay_factor(rows, 0, now, half_life)
        for index in range(start, end):
            if count == size:
                break
            if len(allowed) == 0 or allowed[entries[index]["tag"]]:
                tags[draft, count] = entries[index]["tag"]
                scores[draft, count] = entries[index]["weight"] * decay_factor
                count += 1
    return tags, scores
