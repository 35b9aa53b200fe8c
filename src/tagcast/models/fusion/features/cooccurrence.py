"""How often a candidate co-occurs with the draft's typed tags and most probable candidates."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.base import ALL_TAGS
from tagcast.models.fusion.candidates.cooccurrence import CooccurrenceSource
from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.kernels.arrays import Ids, Scores, set_column_lookup

_EXPANSION_SIZE = 48


class CooccurrenceFeatures(FeatureGroup):
    """Expands the pre-ranker's best candidates through the co-occurrence counts."""

    name = "cooccurrence_features"
    feature_names = ("cooccurrence_with_probable",)

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._source = container.get(CooccurrenceSource)

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        seeds = candidates.tags, candidates.probabilities
        expansion = self._source.expand_tags(query.drafts, seeds, _EXPANSION_SIZE, ALL_TAGS)
        return _align_scores(*expansion, len(self._interactions.tags), candidates.tags)


@jit_entry
def _align_scores(tags: Ids, scores: Scores, tag_count: int, candidates: Ids) -> Scores:
    features = np.zeros((*candidates.shape, 1), np.float32)
    column_lookup = np.zeros(tag_count, np.int32)
    for draft in range(len(tags)):
        set_column_lookup(column_lookup, candidates[draft], True)
        for index, tag in enumerate(tags[draft]):
            if tag >= 0 and column_lookup[tag]:
                features[draft, column_lookup[tag] - 1, 0] = scores[draft, index]
        set_column_lookup(column_lookup, candidates[draft], False)
    return features
