"""When posts are rechecked, and how many rechecks a billed platform will need."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tagcast.ingestion.crawlers.settings import CrawlSettings
from tagcast.ingestion.crawlers.tables import crawled_posts
from tagcast.storage.schema import posts

DAY = timedelta(days=1)
MONTH = timedelta(days=30)
# The fraction of the monthly budget that is used to recheck more often than the sparse schedule.
DENSE_RECHECK_SHARE = 0.25
# The sparse schedule rechecks a new post by the ages of 4, 36 and 324 days, and then yearly.
SPARSE_MIN_INTERVAL = timedelta(days=4)
SPARSE_AGE_FACTOR = 8
# Longer intervals are jittered, so that posts fetched together do not fall due in one month.
JITTER_THRESHOLD = timedelta(days=32)
MAX_JITTER = 0.6

_is_same_post = posts.c.id == crawled_posts.c.post_id
IS_STORED = sa.exists().where(_is_same_post)
# A repost, or a post without a hashtag. A billed platform is not paid to recheck these.
IS_UNLABELLED = sa.exists().where(_is_same_post, posts.c.tags.is_(None) | posts.c.is_repost)


@dataclass(frozen=True)
class RecheckSchedule:
    """Computes due times. Intervals grow with age, since new posts change most often.

    Attributes:
        max_interval: `crawl.recheck_days` or `crawl.x_recheck_days`.
        rotation_interval: On a billed platform, the time in which `DENSE_RECHECK_SHARE` of the
            budget pays for one recheck of every post. None if rechecks are free.
    """

    max_interval: timedelta
    rotation_interval: timedelta | None = None

    def get_due_time(self, post_id: str, created_at: datetime) -> datetime:
        """Return when to recheck an available post that was fetched just now."""
        now = datetime.now(UTC)
        age = now - created_at
        if self.rotation_interval is None:
            return now + min(max(age, DAY), self.max_interval)
        dense_interval = max(min(age, MONTH), DAY, self.rotation_interval)
        sparse_interval = max(age * SPARSE_AGE_FACTOR, SPARSE_MIN_INTERVAL)
        interval = min(dense_interval, sparse_interval, self.max_interval)
        jitter = MAX_JITTER * zlib.crc32(post_id.encode()) / 2**32
        return now + interval - max(interval - JITTER_THRESHOLD, timedelta()) * jitter

    def get_withdrawn_due_time(self, withdrawn_at: datetime) -> datetime:
        """Return when to recheck an unavailable post. X does not bill for absent posts."""
        now = datetime.now(UTC)
        backoff = min(DAY * (now - withdrawn_at).days, MONTH)
        return now + max(backoff, min(DAY, self.max_interval))


def create_billed_schedule(
    connection: sa.Connection, settings: CrawlSettings, server_keys: Collection[str]
) -> RecheckSchedule:
    """Return the schedule that the budget supports for the posts tracked on `server_keys`."""
    max_interval = timedelta(days=settings.x_recheck_days)
    share = min(DENSE_RECHECK_SHARE, settings.x_recheck_share)
    rechecks_per_month = settings.x_dollars_per_month * share / settings.x_dollars_per_post
    month_count = _count_billed_posts(connection, server_keys) / max(rechecks_per_month, 1)
    return RecheckSchedule(max_interval, MONTH * min(month_count, max_interval / MONTH))


def estimate_billed_rechecks(
    connection: sa.Connection, settings: CrawlSettings, server_keys: Collection[str]
) -> int:
    """Estimate the number of rechecks that are due before the end of the UTC month."""
    now = datetime.now(UTC)
    month_start = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    month_end = (month_start + timedelta(days=32)).replace(day=1)
    due_count = _count_billed_posts(connection, server_keys, crawled_posts.c.due_at < month_end)
    interval = create_billed_schedule(connection, settings, server_keys).rotation_interval
    return due_count * (1 + (month_end - now) // max(interval or DAY, DAY))


def _count_billed_posts(
    connection: sa.Connection, server_keys: Collection[str], *conditions: sa.ColumnElement[bool]
) -> int:
    query = sa.select(sa.func.count()).where(
        crawled_posts.c.server.in_(server_keys),
        crawled_posts.c.withdrawn_at.is_(None),
        ~IS_UNLABELLED,
        *conditions,
    )
    return connection.execute(query).scalar_one()
