"""How each candidate fits the draft's planned date: anniversaries, and the year in its name."""

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.batch import Batch
from tagcast.models.editions import EXPIRY_SECONDS, YEAR, parse_tag_year
from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.kernels.arrays import DAY, Ids, Offsets, Scores, Table, Times, ensure_capacity
from tagcast.models.kernels.ragged_array import get_bounds
from tagcast.models.serialization import stored_as

_FEATURE_NAMES = (
    # Interactions around the planned date in earlier years, as odds against all others.
    "anniversary_day_odds",
    "anniversary_week_odds",
    "anniversary_month_odds",
    "anniversary_week_count",
    "anniversary_hit_years",  # in how many years that week had any
    "anniversary_miss_years",
    "tag_year_is_current",
    "tag_year_is_past",
    "tag_year_is_expired",  # so that the next edition is suggested in its place
    "horizon_days",  # from the time as of which counts are decayed to the planned date
)
_FEATURE_COUNT = len(_FEATURE_NAMES)
_RADII = (1.0 * DAY, 4.0 * DAY, 15.0 * DAY)
_MAX_HORIZON_DAYS = 180.0


class CalendarFeatures(FeatureGroup):
    """Reads each candidate's interactions at the anniversaries of the planned date."""

    name = "calendar"
    feature_names = _FEATURE_NAMES
    tag_count: Offsets = stored_as("tag_count")
    tag_years: Ids = stored_as("tag_years")

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self.tag_count, self.tag_years = np.zeros(1, np.int64), np.zeros(1, np.int32)

    def observe(self, posts: Batch) -> None:
        names, tag_stats = self._interactions.spellings.display_names, self._interactions.tag_stats
        self.tag_years = ensure_capacity(self.tag_years, len(names))
        for tag in range(self.tag_count[0], len(names)):
            self.tag_years[tag] = parse_tag_year(names[tag], tag_stats[tag]["first_time"])
        self.tag_count[0] = len(names)

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        tags = self._interactions.tag_stats, self.tag_years, *self._interactions.by_tag.arrays
        times = query.drafts.times, query.drafts.planned_times
        return _compute_features(*tags, *times, candidates.tags, YEAR, EXPIRY_SECONDS)


@jit_entry
def _compute_features(
    tag_stats: Table,
    tag_years: Ids,
    headers: Table,
    items: Table,
    times: Times,
    planned_times: Times,
    candidates: Ids,
    year_seconds: float,
    expiry_seconds: float,
) -> Scores:
    features = np.zeros((*candidates.shape, _FEATURE_COUNT), np.float32)
    for draft, planned in enumerate(planned_times):
        planned_year = 1970 + int(planned / year_seconds)
        for column, tag in enumerate(candidates[draft]):
            row = features[draft, column]
            row[9] = min((planned - times[draft]) / DAY, _MAX_HORIZON_DAYS)
            start, end = get_bounds(headers, tag, len(items))
            if start == end:
                continue
            first_time, last_time = tag_stats[tag]["first_time"], tag_stats[tag]["last_time"]
            first_year = max(1, int((planned - times[draft] - _RADII[2]) / year_seconds) + 1)
            for years in range(
                first_year, int((planned - first_time + _RADII[2]) / year_seconds) + 1
            ):
                center, count = planned - years * year_seconds, 0
                for scale, radius in enumerate(_RADII):
                    count = _bisect_time(items, start, end, center + radius) - _bisect_time(
                        items, start, end, center - radius
                    )
                    row[scale] += count
                    if scale == 1:
                        row[3] += count
                        row[4 if count else 5] += 1
            for scale in range(len(_RADII)):
                row[scale] /= max(end - start - row[scale], 0) + 2
            if tag_years[tag]:
                row[6 if tag_years[tag] >= planned_year else 7] = 1
                row[8] = planned - last_time > expiry_seconds
    return features


@jit_internal
def _bisect_time(items: Table, start: int, end: int, time: float) -> int:
    """Return the first index in [start, end) whose time is at least `time`, or `end`."""
    while start < end:
        middle = (start + end) // 2
        start, end = (middle + 1, end) if items[middle]["time"] < time else (start, middle)
    return start
