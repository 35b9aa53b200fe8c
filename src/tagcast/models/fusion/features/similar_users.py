"""User-based collaborative filtering: do a candidate's users share other tags with the author?"""

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.fusion.components import Candidates, FeatureGroup, Query
from tagcast.models.kernels.arrays import Ids, Offsets, Scores, Table
from tagcast.models.kernels.ragged_array import RaggedArrays, get_bounds
from tagcast.models.kernels.top_k import accumulate, create_accumulator

_AUTHOR_HISTORY_SIZE = 64
_USERS_PER_SHARED_TAG = 24
_USERS_PER_CANDIDATE = 12


class SimilarUserFeatures(FeatureGroup):
    """The affinity of two authors grows with their shared recent tags; its mean is 1."""

    name = "similar_users"
    feature_names = ("user_affinity_mean", "user_affinity_max")

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        similar_users = query.compute_once(self._find_similar_users)
        by_tag, author_count = self._interactions.by_tag.arrays, len(self._interactions.authors)
        return _compute_features(*similar_users, author_count, *by_tag, candidates.tags)

    def get_affinities(self, query: Query, authors: Ids) -> Scores:
        """Return the affinity of each draft's author to `authors`, shape (B, N)."""
        similar_users = query.compute_once(self._find_similar_users)
        return _look_up_affinities(*similar_users, len(self._interactions.authors), authors)

    def _find_similar_users(self, query: Query) -> tuple[Offsets, Ids, Scores]:
        interactions = self._interactions
        return _compute_affinities(
            interactions.by_author.arrays,
            interactions.by_tag.arrays,
            interactions.author_post_counts,
            query.drafts.authors,
        )


@jit_entry
def _compute_affinities(
    by_author: RaggedArrays, by_tag: RaggedArrays, post_counts: Ids, authors: Ids
) -> tuple[Offsets, Ids, Scores]:
    """Return one sparse row of affinities for each of `authors`, in CSR form."""
    capacity = len(authors) * min(_AUTHOR_HISTORY_SIZE * _USERS_PER_SHARED_TAG, len(post_counts))
    offsets = np.zeros(len(authors) + 1, np.int64)
    users, affinities = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    totals, active_ids = create_accumulator(len(post_counts))
    for draft, author in enumerate(authors):
        count = 0
        first, last = get_bounds(by_author[0], author, _AUTHOR_HISTORY_SIZE)
        for interaction in range(first, last):
            tag = by_author[1][interaction]["id"]
            start, end = get_bounds(by_tag[0], tag, _USERS_PER_SHARED_TAG)
            for index in range(start, end):
                if by_tag[1][index]["id"] != author:
                    count = accumulate(totals, active_ids, count, by_tag[1][index]["id"], 1.0)
        total = 1e-9
        for user in active_ids[:count]:
            # Prolific authors share tags with everyone.
            totals[user] = np.sqrt(totals[user] / np.sqrt(post_counts[user] + 20))
            total += totals[user]
        for index, user in enumerate(active_ids[:count], offsets[draft]):
            users[index], affinities[index], totals[user] = user, totals[user] * count / total, 0
        offsets[draft + 1] = offsets[draft] + count
    return offsets, users, affinities


@jit_internal
def _scatter_row(
    dense: Scores, offsets: Offsets, users: Ids, affinities: Scores, row: int, is_set: bool
) -> None:
    for index in range(offsets[row], offsets[row + 1]):
        dense[users[index]] = affinities[index] * is_set


@jit_entry
def _look_up_affinities(
    offsets: Offsets, users: Ids, affinities: Scores, author_count: int, requested: Ids
) -> Scores:
    result = np.empty(requested.shape, np.float32)
    dense = np.zeros(author_count + 1, np.float32)  # the last, for MISSING_ID, stays 0
    for draft in range(len(requested)):
        _scatter_row(dense, offsets, users, affinities, draft, True)
        for column, user in enumerate(requested[draft]):
            result[draft, column] = dense[user]
        _scatter_row(dense, offsets, users, affinities, draft, False)
    return result


@jit_entry
def _compute_features(
    offsets: Offsets,
    users: Ids,
    affinities: Scores,
    author_count: int,
    tag_headers: Table,
    tag_items: Table,
    candidates: Ids,
) -> Scores:
    features = np.zeros((*candidates.shape, 2), np.float32)
    dense = np.zeros(author_count, np.float32)
    for draft in range(len(candidates)):
        _scatter_row(dense, offsets, users, affinities, draft, True)
        for column, tag in enumerate(candidates[draft]):
            start, end = get_bounds(tag_headers, tag, _USERS_PER_CANDIDATE)
            total, maximum = 0.0, 0.0
            for index in range(start, end):
                affinity = dense[tag_items[index]["id"]]
                total, maximum = total + affinity, max(maximum, affinity)
            features[draft, column, 0] = total / (end - start + 1)
            features[draft, column, 1] = maximum
        _scatter_row(dense, offsets, users, affinities, draft, False)
    return features
