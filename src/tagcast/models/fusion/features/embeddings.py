"""How well the embeddings of the draft and of its author match each candidate's."""

from typing import ClassVar

from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.fusion.embeddings import OnlineEmbeddings
from tagcast.models.kernels.arrays import Scores


class EmbeddingFeatures(FeatureGroup):
    """Dot products with the candidate's embedding, and cosines with its centroids."""

    name = "embedding_features"
    feature_names: ClassVar[tuple[str, ...]] = (
        "text_dot_product",
        "author_dot_product",
        "recent_posts_cosine",
        "posts_cosine",
        "recent_users_cosine",
        "users_cosine",
    )

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._embeddings = container.get(OnlineEmbeddings)

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        return self._embeddings.compute_similarities(query.drafts, candidates.tags)


class EmbeddingScore(EmbeddingFeatures):
    """The sum of the two dot products, which is cheap enough for the whole pool."""

    name = "embedding_score"
    feature_names = ("embedding_dot_product",)

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        return self._embeddings.score_tags(query.drafts, candidates.tags)[..., None]
