"""The recorded outcomes, gaps and recheck backlogs of crawls. Imports neither Polars nor httpx."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tagcast.ingestion.crawlers.schedule import IS_STORED, IS_UNLABELLED
from tagcast.ingestion.crawlers.settings import Source
from tagcast.ingestion.crawlers.tables import crawled_posts, gaps, outcomes, upsert_rows
from tagcast.storage.store import Store

RECHECK_GRACE_PERIOD = timedelta(days=3)


@dataclass(frozen=True)
class CrawlOutcome:
    """The last crawl of a source. `stopped` names the limit that left posts unread, if any."""

    source: str
    tried_at: datetime
    succeeded_at: datetime | None
    error: str | None
    stopped: str | None


@dataclass(frozen=True)
class Gap:
    """A time range that the platform no longer serves. `starts_at` is None if it is unbounded."""

    feed: str
    starts_at: datetime | None
    ends_at: datetime
    reason: str

    def __str__(self) -> str:
        start = f"from {self.starts_at:%Y-%m-%d %H:%M} to" if self.starts_at else "before"
        end = f"{self.ends_at:%Y-%m-%d %H:%M} UTC"
        return f"{self.feed}: posts {start} {end} may be missing, as {self.reason}"


@dataclass(frozen=True)
class RecheckBacklog:
    """The stored posts of a source's server that are overdue. `advice` names the settings."""

    source: str
    overdue_count: int
    oldest_due_at: datetime
    advice: str


def get_last_outcomes(store: Store) -> dict[str, CrawlOutcome]:
    """Return the outcome of each source's last crawl, by source name."""
    with store.read() as connection:
        rows = connection.execute(outcomes.select().order_by(outcomes.c.source))
        return {row.source: CrawlOutcome(*row) for row in rows}


def record_outcome(store: Store, source: str, error: str | None, stopped: str | None) -> None:
    """Store the outcome of a crawl of the source named `source`; `error` is None on success."""
    now = datetime.now(UTC)
    row = {"source": source, "tried_at": now, "error": error, "stopped": stopped}
    with store.write() as connection:
        upsert_rows(connection, outcomes, [row if error else row | {"succeeded_at": now}])


def list_gaps(store: Store, source: str, found_after: datetime | None = None) -> list[Gap]:
    """Return the gaps of the source named `source`, in the order of their detection."""
    query = sa.select(*gaps.c["feed", "starts_at", "ends_at", "reason"]).order_by(gaps.c.id)
    if found_after:
        query = query.where(gaps.c.found_at > found_after)
    with store.read() as connection:
        return [Gap(*row) for row in connection.execute(query.where(gaps.c.source == source))]


def record_gap(connection: sa.Connection, source: str, gap: Gap) -> None:
    """Store `gap` for the source named `source`, in the caller's transaction."""
    values = {"source": source, "found_at": datetime.now(UTC), **asdict(gap)}
    connection.execute(gaps.insert().values(values))


def list_recheck_backlogs(
    store: Store, sources: Iterable[Source], now: datetime
) -> list[RecheckBacklog]:
    """Return a backlog for each server with rechecks over `RECHECK_GRACE_PERIOD` late at `now`.

    Sources that share a server share its rechecks; the backlog names the first of them.
    """
    first_sources = {source.server_key: source for source in reversed(list(sources))}
    backlogs = []
    with store.read() as connection:
        for server_key, source in sorted(first_sources.items()):
            query = sa.select(sa.func.count(), sa.func.min(crawled_posts.c.due_at)).where(
                crawled_posts.c.server == server_key,
                crawled_posts.c.due_at < now - RECHECK_GRACE_PERIOD,
                IS_STORED,
            )
            advice = "Crawl more often, or raise crawl.max_pages or crawl.recheck_days."
            if source.spec.is_billed:
                query = query.where(~IS_UNLABELLED)
                advice = "Raise crawl.x_dollars_per_month, x_dollars_per_run or x_recheck_share."
            overdue_count, oldest_due_at = connection.execute(query).one()
            if overdue_count:
                backlogs.append(RecheckBacklog(source.name, overdue_count, oldest_due_at, advice))
    return backlogs
