"""Proposes the popular tags whose embeddings match the draft."""

import numpy as np

from tagcast.models.fusion.candidates.trending import TrendingSource
from tagcast.models.fusion.components import CandidateSource, ComponentContainer, Query, ScoredTags
from tagcast.models.fusion.embeddings import OnlineEmbeddings
from tagcast.models.kernels.top_k import select_top_k

_POPULAR_TAG_COUNT, _SIZE = 384, 32
_MAX_LOGIT = 30


class EmbeddingSource(CandidateSource):
    """Scores a tag by the square root of its count, times the exponential of its dot product."""

    name = "embedding_source"
    list_names = ("embedding",)

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._trending = container.get(TrendingSource)
        self._embeddings = container.get(OnlineEmbeddings)

    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        tags, counts = self._trending.get_popular_tags(query, _POPULAR_TAG_COUNT)
        logits = np.minimum(self._embeddings.score_tags(query.drafts, tags), _MAX_LOGIT)
        tags, scores = select_top_k(tags, np.sqrt(counts) * np.exp(logits), _SIZE)
        return [(tags, np.maximum(scores, 0))]
