"""Runs the registered candidate sources and feature groups."""

from collections.abc import Sequence

import numpy as np

from tagcast.errors import TagcastError
from tagcast.jit import jit_entry
from tagcast.models.batch import Batch, Originals
from tagcast.models.fusion import registry
from tagcast.models.fusion.components import Candidates, Component, ComponentContainer, Query
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Offsets, Scores, set_column_lookup
from tagcast.models.serialization import ArrayState, stored_as

POOL_SIZE = 208


class FeaturePipeline(ArrayState):
    """Generates a pool of candidates for each draft, and computes their features."""

    components: dict[str, Component] = stored_as("components")

    def __init__(self, container: ComponentContainer) -> None:
        self._interactions = container.context.interactions
        self._sources = list(map(container.get, registry.CANDIDATE_SOURCES))
        self._pre_ranker_groups = list(map(container.get, registry.PRE_RANKER_FEATURE_GROUPS))
        self._groups = list(map(container.get, registry.FEATURE_GROUPS))
        self.components = container.components
        list_names = [name for source in self._sources for name in source.list_names]
        self.pool_feature_names = (
            *(f"{name}_{kind}" for name in list_names for kind in ("score", "share")),
            *(name for group in self._pre_ranker_groups for name in group.feature_names),
        )
        self.feature_names = (
            *self.pool_feature_names,
            "pre_ranker_probability",
            *(name for group in self._groups for name in group.feature_names),
        )

    def observe(self, posts: Batch) -> None:
        """Update every component with new tagged `posts`."""
        for component in self.components.values():
            component.observe(posts)

    def observe_originals(self, originals: Originals) -> None:
        """Update every component with new posts, tagged or not."""
        for component in self.components.values():
            component.observe_originals(originals)

    def generate_pool(self, query: Query) -> tuple[Ids, Scores]:
        """Return the candidates (B, POOL_SIZE), and their values of `pool_feature_names`."""
        lists = [part for source in self._sources for part in source.generate_candidates(query)]
        tags, source_features = _merge_candidates(
            np.concatenate([list_tags for list_tags, _ in lists], axis=1),
            np.concatenate([list_scores for _, list_scores in lists], axis=1),
            np.array([list_tags.shape[1] for list_tags, _ in lists]),
            len(self._interactions.tags),
            query.drafts.tag_offsets,
            query.drafts.tags,
        )
        pool = Candidates(tags, np.zeros(tags.shape, np.float32))
        features = [group.compute_features(query, pool) for group in self._pre_ranker_groups]
        return tags, _concatenate_features([source_features, *features], self.pool_feature_names)

    def compute_features(
        self, query: Query, candidates: Candidates, pool_features: Scores
    ) -> Scores:
        """Return the values of `feature_names`, given the `pool_features` of the `candidates`."""
        features = [group.compute_features(query, candidates) for group in self._groups]
        parts = [pool_features, candidates.probabilities[..., None], *features]
        return _concatenate_features(parts, self.feature_names)


def _concatenate_features(parts: list[Scores], names: Sequence[str]) -> Scores:
    features = np.concatenate(parts, axis=2)
    if not (is_finite := np.isfinite(features)).all():
        position = tuple(np.argwhere(~is_finite)[0])
        raise TagcastError(f"the feature {names[position[2]]} is {features[position]}, not finite")
    return features


@jit_entry
def _merge_candidates(
    tags: Ids,
    scores: Scores,
    list_sizes: Offsets,
    tag_count: int,
    typed_offsets: Offsets,
    typed_tags: Ids,
) -> tuple[Ids, Scores]:
    """Return the distinct tags that are not typed, with each list's score and share of its sum."""
    pool = np.full((len(tags), POOL_SIZE), MISSING_ID, np.int32)
    features = np.zeros((len(tags), POOL_SIZE, 2 * len(list_sizes)), np.float32)
    column_lookup = np.zeros(tag_count, np.int32)
    for draft in range(len(tags)):
        excluded = typed_tags[typed_offsets[draft] : typed_offsets[draft + 1]]
        for tag in excluded:
            if tag != MISSING_ID:
                column_lookup[tag] = MISSING_ID
        count = start = 0
        for list_index, size in enumerate(list_sizes):
            total = 1e-12
            for index in range(start, start + size):
                total += scores[draft, index]
            for index in range(start, start + size):
                tag = tags[draft, index]
                position = column_lookup[tag] if tag >= 0 else 0
                if position == 0 and tag != MISSING_ID and count < POOL_SIZE:
                    pool[draft, count] = tag
                    position = count = count + 1
                    if tag >= 0:
                        column_lookup[tag] = position
                if position > 0:
                    features[draft, position - 1, 2 * list_index] = scores[draft, index]
                    features[draft, position - 1, 2 * list_index + 1] = scores[draft, index] / total
            start += size
        set_column_lookup(column_lookup, pool[draft], False)
        set_column_lookup(column_lookup, excluded, False)
    return pool, features
