"""Finds tags whose recent usage far exceeds their usual rate, from the champion's model state."""

from typing import NamedTuple

import numpy as np

from tagcast.models.interactions import COUNT_HALF_LIVES
from tagcast.models.kernels.arrays import DAY
from tagcast.recommender import Recommender

_DAY_INDEX, _MONTH_INDEX = (list(COUNT_HALF_LIVES).index(days * DAY) for days in (1, 30))
_MIN_RECENT_COUNT = 3
_MIN_GROWTH_FACTOR = 2


class RisingTag(NamedTuple):
    tag: str
    recent_count: int  # occurrences in the two days up to the newest post
    is_new: bool  # first used in the week up to the newest post


def find_rising_tags(recommender: Recommender, limit: int) -> list[RisingTag]:
    """Return up to `limit` tags, by the excess of their 1-day over their 30-day decayed count."""
    interactions = recommender.state.interactions
    with recommender.lock:
        newest_time = interactions.newest_time[0]
        window_start = newest_time - 2 * DAY
        tag_stats = interactions.tag_stats[: len(interactions.tags)]
        tag_ids = np.flatnonzero(tag_stats["last_time"] > window_start).astype(np.int32)
        counts = interactions.get_decayed_counts(tag_ids[None], interactions.newest_time)[0]
        # With less than a month of history, the 30-day count has not reached its steady state.
        history_seconds = newest_time - tag_stats["first_time"].min(initial=newest_time) + 1
        exposure = COUNT_HALF_LIVES * (1 - 0.5 ** (history_seconds / COUNT_HALF_LIVES))
        expected = counts[:, _MONTH_INDEX] * exposure[_DAY_INDEX] / exposure[_MONTH_INDEX]
        excess = (counts[:, _DAY_INDEX] - _MIN_GROWTH_FACTOR * expected) / np.sqrt(expected + 1)
        candidate_count = min(3 * limit, int((excess > 0).sum()))
        rising_tags = []
        for tag_id in tag_ids[np.argsort(-excess)[:candidate_count]]:
            start, size = interactions.by_tag.headers[["start", "size"]][tag_id].tolist()
            times = interactions.by_tag.items["time"][start : start + size]
            recent_count = int((times > window_start).sum())
            is_new = bool(newest_time - tag_stats["first_time"][tag_id] < 7 * DAY < history_seconds)
            if recent_count >= _MIN_RECENT_COUNT:
                tag = interactions.spellings.display_names[tag_id]
                rising_tags.append(RisingTag(tag, recent_count, is_new))
    return rising_tags[:limit]
