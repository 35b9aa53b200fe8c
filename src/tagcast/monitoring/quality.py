"""Computes live quality by day and by period from the stored aggregates."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from math import ceil
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from tagcast.monitoring.records import Quality
from tagcast.monitoring.statistics import estimate_hits_at_5
from tagcast.monitoring.tables import COUNT_COLUMNS, KEY_COLUMNS, aggregates_table
from tagcast.storage.frames import read_frame
from tagcast.storage.store import Store

MAX_DAY_COUNT, MAX_PERIOD_COUNT = 90, 52
_DAY = timedelta(days=1)


class Period(NamedTuple):
    """The aggregates of the days in [`start`, `end`)."""

    aggregates: pl.DataFrame
    start: datetime
    end: datetime


def read_aggregates(store: Store) -> pl.DataFrame:
    """Return one row of `COUNT_COLUMNS` for each distinct value of `KEY_COLUMNS`."""
    keys = aggregates_table.c[KEY_COLUMNS]
    sums = [sa.func.sum(aggregates_table.c[name]).label(name) for name in COUNT_COLUMNS]
    with store.read() as connection:
        return read_frame(connection, sa.select(*keys, *sums).group_by(*keys))


def split_into_periods(
    aggregates: pl.DataFrame, period_days: float, max_count: int = MAX_PERIOD_COUNT
) -> list[Period]:
    """Return the newest `max_count` periods that contain posts, oldest first.

    The last period ends with the newest day, and `period_days` is rounded up to whole days.
    """
    if aggregates.is_empty():
        return []
    newest_day, day_count = aggregates.select(pl.col("day").max()).item(), ceil(period_days)
    age = (newest_day - pl.col("day")).dt.total_days() // day_count
    partitions = aggregates.with_columns(age=age).partition_by("age", as_dict=True)
    end, length = newest_day + _DAY, day_count * _DAY
    return [
        Period(partitions[key], end - (key[0] + 1) * length, end - key[0] * length)
        for key in reversed(sorted(partitions)[:max_count])
    ]


def pool_newest_periods(periods: Sequence[Period], min_pairs: int, min_count: int = 1) -> Period:
    """Merge the newest periods: at least `min_count`, and more until they hold `min_pairs` pairs.

    Args:
        periods: At least one period, oldest first. All are merged if they hold fewer pairs.
    """
    selected: list[Period] = []
    pair_count = 0
    for period in reversed(periods):
        selected.insert(0, period)
        pair_count += int(period.aggregates["pairs"].sum())
        if pair_count >= min_pairs and len(selected) >= min_count:
            break
    aggregates = pl.concat(period.aggregates for period in selected)
    return Period(aggregates, selected[0].start, selected[-1].end)


def compute_quality(period: Period) -> Quality:
    """Compute the metrics of `period`, in which every pair has the same weight."""
    rows = period.aggregates
    assisted, unassisted = rows.filter("assisted"), rows.remove("assisted")
    post_count, pair_count, new_tag_count, accepted_count = (
        int(rows[name].sum()) for name in ("posts", "pairs", "new_tags", "accepted")
    )
    assisted_count = int(assisted["posts"].sum())
    return Quality(
        start=period.start,
        end=period.end,
        releases=sorted(rows["release"].unique()),
        posts=post_count,
        pairs=pair_count,
        champion=estimate_hits_at_5(rows, "champion"),
        previous=None if rows["previous"].has_nulls() else estimate_hits_at_5(rows, "previous"),
        baseline=estimate_hits_at_5(rows, "baseline"),
        assisted=estimate_hits_at_5(assisted, "champion"),
        unassisted=estimate_hits_at_5(unassisted, "champion"),
        assisted_posts=assisted_count,
        acceptance_rate=accepted_count / assisted_count if assisted_count else None,
        new_tag_share=new_tag_count / pair_count if pair_count else None,
    )
