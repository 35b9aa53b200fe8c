"""The gate's baseline: the author's and everyone's time-decayed tags. It ignores the draft."""

from typing import Self

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.base import ALL_TAGS, Model, ModelContext, TopK
from tagcast.models.batch import Batch
from tagcast.models.interactions import InteractionStore
from tagcast.models.kernels.arrays import DAY, Ids, Mask, Scores, Table, Times
from tagcast.models.kernels.ragged_array import get_bounds
from tagcast.models.kernels.sparse_matrix import DecayedSparseMatrix, get_decay_factor
from tagcast.models.kernels.top_k import accumulate, create_accumulator, create_top_k, drain_top_k
from tagcast.models.serialization import stored_as
from tagcast.models.settings import RecentSettings

_MAX_ROW_SIZE = 256


class Recent(Model):
    """Scores a tag by a weighted mean of its decayed share of the author's and of all posts."""

    author_counts: DecayedSparseMatrix = stored_as("author_counts")
    global_counts: DecayedSparseMatrix = stored_as("global_counts")  # one row

    def __init__(self, interactions: InteractionStore, settings: RecentSettings) -> None:
        self._interactions, self._author_weight = interactions, settings.own_weight
        self.author_counts = DecayedSparseMatrix(settings.own_half_life_days * DAY, _MAX_ROW_SIZE)
        self.global_counts = DecayedSparseMatrix(settings.half_life_days * DAY, _MAX_ROW_SIZE)

    @classmethod
    def create(cls, context: ModelContext) -> Self:
        return cls(context.interactions, context.settings.recent)

    def observe(self, posts: Batch) -> None:
        offsets, tags = np.arange(len(posts.times) + 1), (posts.tag_offsets, posts.tags)
        weights, global_rows = posts.usage_weights, np.zeros_like(posts.authors)
        self.author_counts.add(offsets, posts.authors, *tags, np.ones_like(weights), posts.times)
        self.global_counts.add(offsets, global_rows, *tags, weights, posts.times)

    def recommend(self, drafts: Batch, size: int, allowed: Mask = ALL_TAGS) -> TopK:
        matrices = (
            (*self.author_counts.arrays, self._author_weight),
            (*self.global_counts.arrays, 1 - self._author_weight),
        )
        tag_count = len(self._interactions.tags)
        return TopK(*_rank_tags(matrices, tag_count, drafts.authors, drafts.times, size, allowed))


@jit_entry
def _rank_tags(
    matrices: tuple[tuple[Table, Table, float, float], ...],
    tag_count: int,
    authors: Ids,
    times: Times,
    size: int,
    allowed: Mask,
) -> tuple[Ids, Scores]:
    tags, scores = create_top_k(len(times), size)
    totals, active_ids = create_accumulator(tag_count)
    for draft, now in enumerate(times):
        count = 0
        for is_global, (rows, entries, half_life, weight) in enumerate(matrices):
            row = 0 if is_global else authors[draft]
            start, end = get_bounds(rows, row, _MAX_ROW_SIZE)
            if start < end and weight > 0:
                decay_factor = get_decay_factor(rows, row, now, half_life)
                scale = weight * decay_factor / (rows[row]["total"] * decay_factor + 1)
                for index in range(start, end):
                    tag, amount = entries[index]["tag"], scale * entries[index]["weight"]
                    count = accumulate(totals, active_ids, count, tag, amount)
        drain_top_k(totals, active_ids[:count], allowed, tags[draft], scores[draft])
    return tags, scores
