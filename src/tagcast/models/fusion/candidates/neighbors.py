"""Proposes the tags of similar posts."""

from tagcast.jit import jit_entry
from tagcast.models.fusion.components import CandidateSource, ComponentContainer, Query, ScoredTags
from tagcast.models.fusion.post_index import PostIndex
from tagcast.models.kernels.arrays import DAY, Ids, Mask, Scores, Table, Times, rational_decay
from tagcast.models.kernels.prefetch import prefetch_rows
from tagcast.models.kernels.top_k import accumulate, create_accumulator, create_top_k, drain_top_k


class NeighborSource(CandidateSource):
    """Similar posts vote: other authors' posts for one list, the author's own for the other."""

    name = "neighbor_source"
    list_names = ("neighbors", "author_neighbors")

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._index = container.get(PostIndex)

    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        index, drafts = self._index, query.drafts
        arguments = (
            *(index.posts, index.tags, len(self._interactions.tags), drafts.times, drafts.authors),
            *query.compute_once(index.search),
            query.allowed,
        )
        return [_sum_votes(*arguments, False, 40), _sum_votes(*arguments, True, 24)]


@jit_entry
def _sum_votes(
    posts: Table,
    post_tags: Table,
    tag_count: int,
    times: Times,
    authors: Ids,
    rows: Ids,
    similarities: Scores,
    voters: Ids,
    allowed: Mask,
    from_author: bool,
    size: int,
) -> ScoredTags:
    tags, scores = create_top_k(len(times), size)
    totals, active_ids = create_accumulator(tag_count)
    for draft, now in enumerate(times):
        count = 0
        for row in rows[draft]:
            if row and not from_author:
                prefetch_rows(post_tags, posts[row - 1]["tag_end"], posts[row]["tag_end"])
        for column, row in enumerate(rows[draft]):
            is_author = voters[draft, column] == authors[draft]
            if similarities[draft, column] > 0.01 and is_author == from_author:
                recency = 0.3 + rational_decay(now - posts[row]["time"], 7 * DAY)
                vote = similarities[draft, column] ** 3 * recency
                for index in range(posts[row - 1]["tag_end"], posts[row]["tag_end"]):
                    amount = vote * (1 if from_author else post_tags[index]["weight"])
                    count = accumulate(totals, active_ids, count, post_tags[index]["tag"], amount)
        drain_top_k(totals, active_ids[:count], allowed, tags[draft], scores[draft])
    return tags, scores
