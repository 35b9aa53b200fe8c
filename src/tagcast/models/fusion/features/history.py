"""The author's history with each candidate: how often, how recently, and at what times."""

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.fusion.components import Candidates, FeatureGroup, Query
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
from tagcast.models.kernels.ragged_array import get_bounds

# Each interaction of the author with the tag adds one weight to each of these.
_SUMS = (
    "history_hour",
    "history_day",
    "history_week",
    "history_month",
    "history_half_year",
    "history_count",
    "history_last_posts",
    "history_last_dozen",
    "history_same_weekday",
    "history_same_time_of_day",
)
_FEATURE_NAMES = (
    *_SUMS,
    "history_recency",
    "history_age_days",
    # These are the same for all candidates of a draft.
    "author_post_count",
    "author_week_post_count",
    "author_recency",
    "author_tags_per_post",
    "author_tag_diversity",
    "author_recent_tag_diversity",
)
_SUM_COUNT, _FEATURE_COUNT = len(_SUMS), len(_FEATURE_NAMES)
_HISTORY_SIZE, _RECENT_SIZE = 1_000, 40  # the newest interactions


class HistoryFeatures(FeatureGroup):
    """Sums over the author's newest interactions."""

    name = "history_features"
    feature_names = _FEATURE_NAMES

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        history, tag_count = self._interactions.by_author.arrays, len(self._interactions.tags)
        drafts = query.drafts
        return _compute_features(
            *history, tag_count, drafts.authors, drafts.times, drafts.planned_times, candidates.tags
        )


@jit_entry
def _compute_features(
    headers: Table,
    items: Table,
    tag_count: int,
    authors: Ids,
    times: Times,
    planned_times: Times,
    candidates: Ids,
) -> Scores:
    features = np.zeros((*candidates.shape, _FEATURE_COUNT), np.float32)
    column_lookup, last_seen_draft = np.zeros(tag_count, np.int32), np.zeros(tag_count, np.int32)
    for draft, now in enumerate(times):
        set_column_lookup(column_lookup, candidates[draft], True)
        start, end = get_bounds(headers, authors[draft], _HISTORY_SIZE)
        post_count, week_post_count, author_recency, previous_age = 0, 0.0, 0.0, -1.0
        distinct_count = recent_distinct_count = 0
        for index in range(end - 1, start - 1, -1):
            age, tag = max(now - items[index]["time"], 0.0), items[index]["id"]
            recency = DAY / (age + 60)
            if age != previous_age:
                post_count, previous_age = post_count + 1, age
                week_post_count += rational_decay(age, 7 * DAY)
                author_recency = max(author_recency, recency)
            distinct_count += last_seen_draft[tag] <= draft
            if end - index <= _RECENT_SIZE:
                recent_distinct_count = distinct_count
            column, last_seen_draft[tag] = column_lookup[tag] - 1, draft + 1
            if column < 0:
                continue
            decay, lag = rational_decay(age, 120 * DAY), age + planned_times[draft] - now
            weights = (
                rational_decay(age, HOUR),
                rational_decay(age, DAY),
                rational_decay(age, 7 * DAY),
                rational_decay(age, 30 * DAY),
                rational_decay(age, 180 * DAY),
                1.0,
                1 / post_count**2,
                rational_decay(post_count, 12),
                decay * (lag > DAY) * rational_decay(_get_phase_offset(lag, 7 * DAY), 8 * HOUR),
                decay * (lag > 12 * HOUR) * rational_decay(_get_phase_offset(lag, DAY), HOUR),
            )
            for feature in range(_SUM_COUNT):
                features[draft, column, feature] += weights[feature]
            features[draft, column, _SUM_COUNT] = max(features[draft, column, _SUM_COUNT], recency)
            features[draft, column, _SUM_COUNT + 1] = age / DAY
        count, recent_count = end - start, min(end - start, _RECENT_SIZE)
        author_features = (
            float(post_count),
            week_post_count,
            author_recency,
            count / max(post_count, 1),
            # Distinct tags for each repeated one.
            (distinct_count + 1) / (count - distinct_count + 1),
            (recent_distinct_count + 1) / (recent_count - recent_distinct_count + 1),
        )
        for column in range(candidates.shape[1]):
            for feature, value in enumerate(author_features, _SUM_COUNT + 2):
                features[draft, column, feature] = value
        set_column_lookup(column_lookup, candidates[draft], False)
    return features


@jit_internal
def _get_phase_offset(age: float, period: float) -> float:
    """Return the distance in seconds from `age` to the nearest multiple of `period`."""
    return abs(age - period * np.rint(age / period))
