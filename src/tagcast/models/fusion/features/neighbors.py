"""The votes that similar posts cast for each candidate."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.fusion.features.similar_users import SimilarUserFeatures
from tagcast.models.fusion.post_index import PostIndex
from tagcast.models.kernels.arrays import (
    DAY,
    HOUR,
    Ids,
    Scores,
    Table,
    Times,
    rational_decay,
    set_column_lookup,
)

# Each is a share of all votes of its kind. The last six are cast by the author's own posts.
_VOTES = (
    "votes",
    "votes_sharp",
    "votes_month",
    "votes_days",
    "votes_hours",
    "votes_similar_users",
    "author_votes",
    "author_votes_sharp",
    "author_votes_month",
    "author_votes_days",
    "author_votes_hours",
    "author_votes_flat",
)
# Over the neighbors that have the tag; with the prefix "draft_", over all neighbors.
_MAXIMA = (
    "max_similarity",
    "max_recent_similarity",
    "author_max_similarity",
    "author_max_recent_similarity",
)
_FEATURE_NAMES = (*_VOTES, *_MAXIMA, *(f"draft_{name}" for name in _MAXIMA))
_KIND_COUNT, _VOTE_COUNT, _FEATURE_COUNT = len(_VOTES) // 2, len(_VOTES), len(_FEATURE_NAMES)
# Added to each kind's total, so that a few weak votes do not make a large share.
_SMOOTHING = np.array([0.05, 1e-5, 0.05, 0.02, 0.01, 0.05, 0.02, 1e-5, 0.02, 0.01, 0.01, 0.2])


class NeighborFeatures(FeatureGroup):
    """Each neighbor votes with its squared cosine, under several weightings by age."""

    name = "neighbor_features"
    feature_names = _FEATURE_NAMES

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._index = container.get(PostIndex)
        self._similar_users = container.get(SimilarUserFeatures)

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        index, drafts = self._index, query.drafts
        neighbors = query.compute_once(index.search)
        return _compute_features(
            *(index.posts, index.tags, len(self._interactions.tags), drafts.times, drafts.authors),
            *neighbors,
            self._similar_users.get_affinities(query, neighbors.authors),
            candidates.tags,
        )


@jit_entry
def _compute_features(
    posts: Table,
    post_tags: Table,
    tag_count: int,
    times: Times,
    authors: Ids,
    rows: Ids,
    similarities: Scores,
    voters: Ids,
    affinities: Scores,
    candidates: Ids,
) -> Scores:
    features = np.zeros((*candidates.shape, _FEATURE_COUNT), np.float32)
    column_lookup = np.zeros(tag_count, np.int32)
    for draft, now in enumerate(times):
        set_column_lookup(column_lookup, candidates[draft], True)
        totals, draft_maxima = _SMOOTHING.copy(), np.zeros(4)
        for neighbor, row in enumerate(rows[draft]):
            similarity = np.float64(similarities[draft, neighbor])
            if similarity == 0:
                continue
            is_author = int(voters[draft, neighbor] == authors[draft])
            age, vote = now - posts[row]["time"], similarity**2
            votes = (
                vote,
                vote**3,
                vote * rational_decay(age, 30 * DAY),
                vote * rational_decay(age, 3 * DAY),
                vote * rational_decay(age, 6 * HOUR),
                similarity if is_author else vote * affinities[draft, neighbor],
            )
            maxima = (similarity, similarity * rational_decay(age, 7 * DAY))
            max_weight = 0.0
            for index in range(posts[row - 1]["tag_end"], posts[row]["tag_end"]):
                column = column_lookup[post_tags[index]["tag"]] - 1
                weight = 1.0 if is_author else post_tags[index]["weight"]
                max_weight = max(max_weight, weight)
                if column >= 0:
                    for kind in range(_KIND_COUNT):
                        feature = is_author * _KIND_COUNT + kind
                        features[draft, column, feature] += weight * votes[kind]
                    for kind in range(2):
                        feature = _VOTE_COUNT + 2 * is_author + kind
                        previous = features[draft, column, feature]
                        features[draft, column, feature] = max(
                            previous, maxima[kind] * min(1.0, 100 * weight)
                        )
            for kind in range(_KIND_COUNT):
                totals[is_author * _KIND_COUNT + kind] += max_weight * votes[kind]
            for kind in range(2):
                feature = 2 * is_author + kind
                draft_maxima[feature] = max(draft_maxima[feature], maxima[kind])
        for column in range(candidates.shape[1]):
            for feature in range(_VOTE_COUNT):
                features[draft, column, feature] /= totals[feature]
            for feature in range(4):
                features[draft, column, _VOTE_COUNT + 4 + feature] = draft_maxima[feature]
        set_column_lookup(column_lookup, candidates[draft], False)
    return features
