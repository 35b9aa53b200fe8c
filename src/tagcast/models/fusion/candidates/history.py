"""Proposes the tags that the author has used."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.fusion.components import CandidateSource, Query, ScoredTags
from tagcast.models.kernels.arrays import DAY, Ids, Mask, Table, Times
from tagcast.models.kernels.ragged_array import get_bounds
from tagcast.models.kernels.top_k import accumulate, create_accumulator, create_top_k, drain_top_k

_SIZE = 40
_HISTORY_SIZE = 1_000  # the author's newest interactions


class HistorySource(CandidateSource):
    """Scores a tag by the sum of 1 / sqrt(age) over the author's interactions with it."""

    name = "history_source"
    list_names = ("history",)

    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        history, tag_count = self._interactions.by_author.arrays, len(self._interactions.tags)
        drafts = query.drafts
        return [_rank_history(*history, tag_count, drafts.authors, drafts.times, query.allowed)]


@jit_entry
def _rank_history(
    headers: Table, items: Table, tag_count: int, authors: Ids, times: Times, allowed: Mask
) -> ScoredTags:
    tags, scores = create_top_k(len(times), _SIZE)
    totals, active_ids = create_accumulator(tag_count)
    for draft, now in enumerate(times):
        start, end = get_bounds(headers, authors[draft], _HISTORY_SIZE)
        count = 0
        for index in range(end - 1, start - 1, -1):
            amount = 1 / np.sqrt(max(now - items[index]["time"], 0.0) + DAY)
            count = accumulate(totals, active_ids, count, items[index]["id"], amount)
        drain_top_k(totals, active_ids[:count], allowed, tags[draft], scores[draft])
    return tags, scores
