"""Proposes the tags that co-occur with a draft's typed tags, or with its most probable ones."""

from tagcast.jit import jit_entry
from tagcast.models.batch import Batch
from tagcast.models.fusion.candidates.pmhrec import PmHRecSource
from tagcast.models.fusion.components import CandidateSource, ComponentContainer, Query, ScoredTags
from tagcast.models.kernels.arrays import DAY, Ids, Mask, Offsets, Scores, Times
from tagcast.models.kernels.ragged_array import get_bounds
from tagcast.models.kernels.sparse_matrix import DecayedSparseMatrix, MatrixArrays, get_decay_factor
from tagcast.models.kernels.top_k import accumulate, create_accumulator, create_top_k, drain_top_k
from tagcast.models.serialization import stored_as

_SIZE = 32
_SEED_TAG_COUNT = 12
_TYPED_TAG_WEIGHT = 3.0  # relative to a tag of probability 1


class CooccurrenceSource(CandidateSource):
    """Keeps decayed tag-by-tag co-occurrence counts, and expands PM-HRec's tags through them."""

    name = "cooccurrence"
    list_names = ("cooccurrence",)
    counts: DecayedSparseMatrix = stored_as("counts")

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._pmhrec = container.get(PmHRecSource)
        self.counts = DecayedSparseMatrix(20 * DAY, 32)

    def observe(self, posts: Batch) -> None:
        tags = posts.tag_offsets, posts.tags
        self.counts.add(*tags, *tags, posts.usage_weights, posts.times)

    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        seeds = query.compute_once(self._pmhrec.recommend_tags)
        return [self.expand_tags(query.drafts, seeds, _SIZE, query.allowed)]

    def expand_tags(self, drafts: Batch, seeds: ScoredTags, size: int, allowed: Mask) -> ScoredTags:
        """Return the `size` tags that co-occur most with the typed tags and the best `seeds`."""
        tag_count, typed = len(self._interactions.tags), (drafts.tag_offsets, drafts.tags)
        return _sum_cooccurrences(
            self.counts.arrays, tag_count, drafts.times, *typed, *seeds, size, allowed
        )


@jit_entry
def _sum_cooccurrences(
    matrix: MatrixArrays,
    tag_count: int,
    times: Times,
    typed_offsets: Offsets,
    typed_tags: Ids,
    seed_tags: Ids,
    seed_weights: Scores,
    size: int,
    allowed: Mask,
) -> ScoredTags:
    rows, entries, half_life = matrix
    tags, scores = create_top_k(len(times), size)
    totals, active_ids = create_accumulator(tag_count)
    for draft, now in enumerate(times):
        count, typed_end = 0, typed_offsets[draft + 1]
        # Negative ranks are the typed tags.
        for rank in range(
            typed_offsets[draft] - typed_end, min(_SEED_TAG_COUNT, seed_tags.shape[1])
        ):
            row = typed_tags[typed_end + rank] if rank < 0 else seed_tags[draft, rank]
            start, end = get_bounds(rows, row, len(entries))
            if start < end:
                decay_factor = get_decay_factor(rows, row, now, half_life)
                weight = _TYPED_TAG_WEIGHT if rank < 0 else seed_weights[draft, rank]
                scale = weight * decay_factor / (rows[row]["total"] * decay_factor + 1)
                for index in range(start, end):
                    tag, amount = entries[index]["tag"], scale * entries[index]["weight"]
                    if tag != row:
                        count = accumulate(totals, active_ids, count, tag, amount)
        drain_top_k(totals, active_ids[:count], allowed, tags[draft], scores[draft])
    return tags, scores
