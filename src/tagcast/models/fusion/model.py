"""Fusion as a model: generate a pool of candidates, pre-rank it, and rerank its best."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import polars as pl

from tagcast.jit import jit_entry
from tagcast.models.base import ALL_TAGS, Model, ModelContext, TopK
from tagcast.models.batch import Batch, Originals
from tagcast.models.fusion import ranker
from tagcast.models.fusion.components import Candidates, ComponentContainer, Query
from tagcast.models.fusion.features.keyword_links import KeywordLinkFeatures
from tagcast.models.fusion.feedback import DeclinedTags
from tagcast.models.fusion.phrase_model import PhraseModel
from tagcast.models.fusion.pipeline import FeaturePipeline
from tagcast.models.fusion.post_index import PostIndex
from tagcast.models.fusion.tact import TactFilter
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Keys, Mask, Offsets, Scores
from tagcast.models.serialization import stored_as
from tagcast.models.settings import ModelSettings
from tagcast.models.weights import Tensors, Weights

RERANK_COUNT = 40
_MIN_SIMILARITY = 0.2  # the cosine from which a post counts as similar
_CHUNK_SIZE = 32  # drafts whose features fit in a core's cache
# The probability left for tags outside the pool, when scores are conditioned on a prefix.
_UNLISTED_PROBABILITY = 0.02


class Fusion(Model):
    """Scores a tag by P(the post gets any tag) * P(it gets this one, given that it gets any)."""

    is_calibrated = generates_tags = True
    pipeline: FeaturePipeline = stored_as("pipeline")

    def __init__(self, context: ModelContext) -> None:
        container = ComponentContainer(context)
        self._interactions, self.pipeline = context.interactions, FeaturePipeline(container)
        self._phrases, self._links = container.get(PhraseModel), container.get(KeywordLinkFeatures)
        self._declined_tags, self._tact = container.get(DeclinedTags), container.get(TactFilter)
        self._index = container.get(PostIndex)
        self.set_tensors(context.tensors)
        names = self.pipeline.feature_names
        self._similarity_columns = [
            names.index("max_similarity"),
            names.index("author_max_similarity"),
        ]
        self._spelled_column = names.index("phrase_probability")

    @classmethod
    def fit(
        cls, training: pl.DataFrame, validation: pl.DataFrame, settings: ModelSettings
    ) -> Tensors:
        from tagcast.models.fusion.fine_tuning import calibrate_ranker, fine_tune

        tensors, _, state = fine_tune(training, Weights(settings), ["fusion"])
        return calibrate_ranker(state, tensors, validation)

    @classmethod
    def create(cls, context: ModelContext) -> Self:
        return cls(context)

    def set_tensors(self, tensors: Tensors) -> None:
        """Replace the networks by those in `tensors`. The state does not depend on them."""
        pipeline = self.pipeline
        self.pre_ranker = ranker.import_network("pre_ranker", tensors, pipeline.pool_feature_names)
        self.ranker = ranker.import_network("ranker", tensors, pipeline.feature_names)
        self.calibration = tensors.get("calibration", ranker.IDENTITY_CALIBRATION)

    def observe(self, posts: Batch) -> None:
        self.pipeline.observe(posts)

    def observe_originals(self, originals: Originals) -> None:
        self.pipeline.observe_originals(originals)

    def adapt_state(self) -> bool:
        return True

    def iter_observed_posts(self) -> Iterator[Batch]:
        """Yield every tagged post that was observed, in order, without its text."""
        return self._index.iter_posts()

    def find_evidence(self, drafts: Batch, tags: Ids) -> Ids:
        return self._links.find_evidence(drafts, tags)

    def get_tag_keys(self, query: Query, tags: Ids) -> Keys:
        """Return the hash of each of `tags` (B, C), known or generated."""
        matches = query.compute_once(self._phrases.match_phrases)
        phrases, known_keys = matches.phrases, self._interactions.tags.keys
        return _look_up_keys(known_keys, phrases.offsets, matches.tags, phrases.keys, tags)

    def generate_pool(self, query: Query) -> tuple[Ids, Scores]:
        """Return the candidates and their pool features. A private tag stays only if spelled."""
        tags, features = self.pipeline.generate_pool(query)
        is_unspelled = features[..., self._spelled_column] == 0
        tags[self._interactions.find_private_tags(query.drafts, tags) & is_unspelled] = MISSING_ID
        return tags, features

    def pre_rank(self, query: Query) -> tuple[Candidates, Scores]:
        """Return the pool in the pre-ranker's order, and all features of its first RERANK_COUNT."""
        tags, features = self.generate_pool(query)
        logits, _ = _apply_network(self.pre_ranker, features, tags)
        rows, columns = np.arange(len(tags))[:, None], (-logits).argsort(1, kind="stable")
        pool = Candidates(tags[rows, columns], ranker.compute_sigmoid(logits[rows, columns]))
        best = Candidates._make(array[:, :RERANK_COUNT].copy() for array in pool)
        pool_features = features[rows, columns[:, :RERANK_COUNT]]
        return pool, self.pipeline.compute_features(query, best, pool_features)

    def recommend(self, drafts: Batch, size: int, allowed: Mask = ALL_TAGS) -> TopK:
        query = Query(drafts, allowed)
        (tags, scores), features = self.pre_rank(query)
        best, rest = np.s_[:, :RERANK_COUNT], np.s_[:, RERANK_COUNT:]
        similar, is_spelled = np.zeros((2, *tags.shape), np.bool_)
        similar[best] = features[..., self._similarity_columns].max(2) > _MIN_SIMILARITY
        is_spelled[best] = features[..., self._spelled_column] > 0
        scores[best] = self._compute_scores(query, tags[best].copy(), features)
        # The rest of the pool follows, in the pre-ranker's order.
        scores[rest] = np.minimum(scores[rest], scores[best].min(1, keepdims=True))
        self._tact.restrain_scores(drafts, tags, scores, is_spelled)
        columns = np.where(tags == MISSING_ID, 1, -scores).argsort(1, kind="stable")[:, :size]
        order = np.arange(len(tags))[:, None], columns
        return TopK(tags[order], scores[order], similar[order])

    def _compute_scores(self, query: Query, tags: Ids, features: Scores) -> Scores:
        outputs = _apply_network(self.ranker, features, tags)
        logits, tagging_logits = ranker.calibrate_logits(self.calibration, *outputs)
        if self._declined_tags.has_events:
            tag_keys = self.get_tag_keys(query, tags)
            logits -= self._declined_tags.compute_penalties(query.drafts, tag_keys)
        scores = ranker.compute_sigmoid(logits) * (tags != MISSING_ID)
        if query.drafts.prefix is None:
            return scores * ranker.compute_sigmoid(tagging_logits)[:, None]
        if query.drafts.prefix:  # the post gets at least one tag with this prefix
            any_probability = 1 - (1 - scores).prod(1, keepdims=True) * (1 - _UNLISTED_PROBABILITY)
            return np.minimum(scores / any_probability, 1)
        return scores


def _apply_network(network: Tensors, features: Scores, tags: Ids) -> tuple[Scores, Scores]:
    logits, tagging_logits = np.empty(tags.shape, np.float32), np.empty(len(tags), np.float32)
    for start in range(0, len(tags), _CHUNK_SIZE):
        rows = slice(start, start + _CHUNK_SIZE)
        logits[rows], tagging_logits[rows] = ranker.predict_logits(
            network, features[rows], tags[rows] != MISSING_ID
        )
    return logits, tagging_logits


@jit_entry
def _look_up_keys(
    known_keys: Keys, offsets: Offsets, phrase_tags: Ids, phrase_keys: Keys, tags: Ids
) -> Keys:
    keys = np.zeros(tags.shape, np.uint64)
    for draft in range(len(tags)):
        for column, tag in enumerate(tags[draft]):
            if tag >= 0:
                keys[draft, column] = known_keys[tag]
            for index in range(offsets[draft], offsets[draft + 1] if tag < MISSING_ID else 0):
                if phrase_tags[index] == tag:
                    keys[draft, column] = phrase_keys[index]
    return keys
