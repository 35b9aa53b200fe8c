"""Hashtag-LDA, after Zhao et al. (2016): topics over words and tags, and similar authors."""

import numpy as np
from scipy import sparse

from tagcast.models.base import ModelContext
from tagcast.models.baselines.base import (
    Documents,
    TrainedBaseline,
    export_matrix,
    import_matrix,
    sum_by_group,
)
from tagcast.models.baselines.lda import fit_lda, infer_topics
from tagcast.models.kernels.arrays import MISSING_ID, Scores
from tagcast.models.weights import Tensors

_SIMILAR_AUTHOR_COUNT = 5


class HashtagLda(TrainedBaseline):
    """Multiplies P(tag | the draft's topics) by the tag's use among the most similar authors."""

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self._author_tags = import_matrix("author_tags", context.tensors)

    @classmethod
    def train(cls, posts: Documents, seed: int) -> Tensors:
        topic_terms = fit_lda(posts.counts, seed, posts.labels)
        terms = sparse.hstack([posts.counts, posts.labels], format="csr")
        profiles = sum_by_group(posts.authors, infer_topics(terms, topic_terms))
        topic_words, topic_tags = np.hsplit(topic_terms, [posts.counts.shape[1]])
        return export_matrix("author_tags", sum_by_group(posts.authors, posts.labels)) | {
            "topic_words": topic_words,
            "topic_tags": topic_tags,
            "profiles": profiles / np.linalg.norm(profiles, axis=1, keepdims=True),
        }

    def predict(self, drafts: Documents) -> Scores:
        profiles = self._tensors["profiles"]
        distances = -profiles[drafts.authors] @ profiles.T
        neighbors = np.argsort(distances, kind="stable")[:, :_SIMILAR_AUTHOR_COUNT]
        counts = sum(self._author_tags[column].toarray() for column in neighbors.T)
        topics = infer_topics(drafts.counts, self._tensors["topic_words"])
        is_known = drafts.authors[:, None] != MISSING_ID
        return (topics @ self._tensors["topic_tags"]) * (1 + counts * is_known)
