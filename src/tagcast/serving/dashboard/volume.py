"""The chart of daily post counts by source, and its cache."""

from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import timedelta
from threading import Lock

import sqlalchemy as sa

from tagcast.serving.dashboard.charts import Chart, create_chart, create_series
from tagcast.storage.schema import EPOCH, MICROSECOND, batches, posts
from tagcast.storage.store import Store

_DAY_COUNT = 84
_DAY = timedelta(days=1)
_MAX_NAMED_SOURCES = 6
_REFRESH_TIMEOUT_SECONDS = 0.1


class VolumeCache:
    """Caches the chart, because counting a million posts takes about a second."""

    def __init__(self) -> None:
        self.chart: Chart | None = None
        self._cache_key: tuple[str, int] | None = None
        self._future: Future[None] | None = None
        self._executor, self._lock = ThreadPoolExecutor(1, "volume"), Lock()

    def refresh_chart(self, store: Store) -> bool:
        """Recompute `chart` in a thread if `store` changed, and return whether it is current.

        Blocks for at most `_REFRESH_TIMEOUT_SECONDS`.
        """
        state = store.get_state()
        cache_key = state.store_id, state.revision
        with self._lock:
            if cache_key != self._cache_key and (self._future is None or self._future.done()):
                self._future = self._executor.submit(self._compute_chart, store, cache_key)
            future = self._future
        if future and wait([future], _REFRESH_TIMEOUT_SECONDS).done:
            future.result()
        return cache_key == self._cache_key

    def _compute_chart(self, store: Store, cache_key: tuple[str, int]) -> None:
        self.chart, self._cache_key = _create_volume_chart(_count_daily_posts(store)), cache_key


def _count_daily_posts(store: Store) -> list[tuple[str, int, int]]:
    """Return (source, days since 1970, post count) for `_DAY_COUNT` days up to the newest post."""
    timestamp, day_length = sa.type_coerce(posts.c.created_at, sa.BigInteger), _DAY // MICROSECOND
    with store.read() as connection:
        newest_day = (connection.scalar(sa.select(sa.func.max(timestamp))) or 0) // day_length
        day, post_count = (timestamp // day_length).label("day"), sa.func.count().label("posts")
        by_batch = (
            sa.select(posts.c.batch_id, day, post_count)
            .where(timestamp >= (newest_day - _DAY_COUNT + 1) * day_length)
            .group_by("day", posts.c.batch_id)
            .subquery()
        )
        query = sa.select(batches.c.source, by_batch.c.day, by_batch.c.posts).join_from(
            by_batch, batches, batches.c.id == by_batch.c.batch_id
        )
        return [(source, day, count) for source, day, count in connection.execute(query)]


def _create_volume_chart(daily_counts: list[tuple[str, int, int]]) -> Chart | None:
    totals = Counter[str]()
    for source, _, count in daily_counts:
        totals[source] += count
    color_indices = {
        source: index for index, (source, _) in enumerate(totals.most_common(_MAX_NAMED_SOURCES), 1)
    }
    counts = Counter[tuple[int, int]]()
    for source, day, count in daily_counts:
        counts[color_indices.get(source, 0), day] += count
    series = []
    for name, color_index in (*color_indices.items(), ("other sources", 0)):
        days = sorted(day for index, day in counts if index == color_index)
        dates = [(EPOCH + day * _DAY).date() for day in days]
        values = [counts[color_index, day] for day in days]
        series.append(create_series(name, color_index, dates, values))
    return create_chart("bars", series)
