"""Proposes the tags that were used around the draft's planned date in earlier years."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.batch import Batch
from tagcast.models.editions import YEAR
from tagcast.models.fusion.components import CandidateSource, ComponentContainer, Query, ScoredTags
from tagcast.models.kernels.arrays import DAY, Mask, Table, Times
from tagcast.models.kernels.ragged_array import get_bounds
from tagcast.models.kernels.sparse_matrix import DecayedSparseMatrix
from tagcast.models.kernels.top_k import accumulate, create_accumulator, create_top_k, drain_top_k
from tagcast.models.serialization import stored_as

_SIZE = 12
_RADIUS_DAYS = 4
_MAX_ROW_SIZE = 24
_START = 946_684_800.0  # 2000-01-01


class SeasonalSource(CandidateSource):
    """Keeps the top tags of each day, and scores a tag by its concentration on those days."""

    name = "seasonal"
    list_names = ("seasonal",)
    daily_counts: DecayedSparseMatrix = stored_as("daily_counts")  # a row for each day since 2000

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self.daily_counts = DecayedSparseMatrix(np.inf, _MAX_ROW_SIZE)

    def observe(self, posts: Batch) -> None:
        days = np.maximum((posts.times - _START) // DAY, 0).astype(np.int32)
        tags = posts.tag_offsets, posts.tags, posts.usage_weights
        self.daily_counts.add(np.arange(len(days) + 1), days, *tags, posts.times)

    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        counts = self.daily_counts.rows, self.daily_counts.entries, self._interactions.tag_stats
        return [_sum_anniversaries(*counts, query.drafts.planned_times, YEAR, query.allowed)]


@jit_entry
def _sum_anniversaries(
    rows: Table,
    entries: Table,
    tag_stats: Table,
    planned_times: Times,
    year_seconds: float,
    allowed: Mask,
) -> ScoredTags:
    tags, scores = create_top_k(len(planned_times), _SIZE)
    totals, active_ids = create_accumulator(len(tag_stats))
    for draft, planned in enumerate(planned_times):
        count = 0
        for years in range(1, min(int((planned - _START) / year_seconds), 40) + 1):
            center = int((planned - years * year_seconds - _START) / DAY)
            for offset in range(-_RADIUS_DAYS, _RADIUS_DAYS + 1):
                start, end = get_bounds(rows, center + offset, _MAX_ROW_SIZE)
                for index in range(start, end):
                    amount = entries[index]["weight"] / (1 + abs(offset))
                    count = accumulate(totals, active_ids, count, entries[index]["tag"], amount)
        for tag in active_ids[:count]:
            totals[tag] *= totals[tag] / (tag_stats[tag]["count"] + 2)
        drain_top_k(totals, active_ids[:count], allowed, tags[draft], scores[draft])
    return tags, scores
