"""How all authors together use each candidate: its counts, its age and its users."""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.fusion.components import Candidates, FeatureGroup, Query
from tagcast.models.interactions import COUNT_HALF_LIVES
from tagcast.models.kernels.arrays import DAY, Ids, Scores, Table, Times
from tagcast.models.kernels.prefetch import prefetch_lists
from tagcast.models.kernels.ragged_array import get_bounds

_FEATURE_NAMES = (
    "tag_count",
    "tag_age_days",
    "tag_recency",
    # Of the newest _SAMPLE_SIZE interactions with the tag:
    "tag_author_changes",
    "tag_repeat_ratio",
    "tag_daily_rate",
    "tag_lifetime_days",
    "tag_author_share",
    "tag_same_weekday",
)
_FEATURE_COUNT = len(_FEATURE_NAMES)
_SAMPLE_SIZE = 12
_YEAR = 365 * DAY


class DecayedCounts(FeatureGroup):
    """The candidate's decayed count at each half-life of the interaction store."""

    name = "decayed_counts"
    feature_names = tuple(f"decayed_count_{int(seconds)}s" for seconds in COUNT_HALF_LIVES)

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        return self._interactions.get_decayed_counts(candidates.tags, query.drafts.times)


class TagUsageFeatures(FeatureGroup):
    """Statistics of the candidate's interactions."""

    name = "tag_usage"
    feature_names = _FEATURE_NAMES

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        tables = self._interactions.tag_stats, *self._interactions.by_tag.arrays
        return _compute_features(
            *tables,
            query.drafts.authors,
            query.drafts.times,
            query.drafts.planned_times,
            candidates.tags,
        )


@jit_entry
def _compute_features(
    tag_stats: Table,
    headers: Table,
    items: Table,
    authors: Ids,
    times: Times,
    planned_times: Times,
    candidates: Ids,
) -> Scores:
    features = np.zeros((*candidates.shape, _FEATURE_COUNT), np.float32)
    for draft, now in enumerate(times):
        prefetch_lists(headers, items, candidates[draft], _SAMPLE_SIZE)
        for column, tag in enumerate(candidates[draft]):
            start, end = get_bounds(headers, tag, _SAMPLE_SIZE)
            if start == end:
                continue
            change_count = repeat_count = author_count = weekday_count = 0
            for index in range(start, end):
                change_count += index == start or items[index]["id"] != items[index - 1]["id"]
                is_repeat = False
                for earlier in range(start, index):
                    is_repeat |= items[earlier]["id"] == items[index]["id"]
                repeat_count += is_repeat
                author_count += items[index]["id"] == authors[draft]
                days = int((planned_times[draft] - items[index]["time"]) / DAY + 0.5)
                weekday_count += days > 0 and days % 7 == 0
            stats = tag_stats[tag]
            age = max(now - stats["first_time"], 0.0)
            values = (
                float(stats["count"]),
                min(age, _YEAR) / DAY,
                DAY / (max(now - stats["last_time"], 0.0) + 60),
                float(change_count),
                (repeat_count + 0.5) / (end - start - repeat_count),
                (end - start) * DAY / (max(now - items[start]["time"], 0.0) + 600),
                (stats["last_time"] - stats["first_time"]) / DAY,
                author_count / (end - start),
                weekday_count / (end - start + 2),
            )
            for feature, value in enumerate(values):
                features[draft, column, feature] = value
    return features
