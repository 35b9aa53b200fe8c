"""Conditions that need an operator's action. Each check takes a few small reads."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tagcast.ingestion.crawlers.history import get_last_outcomes, list_recheck_backlogs
from tagcast.monitoring.alerts import update_alerts
from tagcast.monitoring.records import Alert, AlertCondition, Report, SourceFreshness
from tagcast.releases.erasures import list_pending_erasures
from tagcast.releases.records import Release
from tagcast.storage.batches import list_batches
from tagcast.storage.erasure import list_uncleared_erasures
from tagcast.storage.schema import batches
from tagcast.storage.store import Store
from tagcast.workspace.inbox import Inbox
from tagcast.workspace.params import Params
from tagcast.workspace.paths import Workspace

# The kinds that `check_operations` evaluates.
OPERATIONAL_KINDS = ("stale_source", "recheck_backlog", "held_batch", "erasure")
_ERASURE_GRACE_PERIOD = timedelta(days=1)
_PLATFORM_DELETION_DEADLINE = timedelta(days=30)


def get_source_freshness(
    store: Store, params: Params, report: Report, now: datetime
) -> list[SourceFreshness]:
    """Return the crawl status of each source in `params`."""
    outcomes, max_age = get_last_outcomes(store), timedelta(hours=params.monitoring.stale_hours)
    rows = []
    for source in params.sources:
        outcome = outcomes.get(source.name)
        succeeded_at = outcome.succeeded_at if outcome else None
        rows.append(
            SourceFreshness(
                source=source.name,
                platform=source.platform,
                succeeded_at=succeeded_at,
                added_at=_get_last_addition_time(store, source.name),
                error=outcome.error if outcome else None,
                is_stale=now - (succeeded_at or report.watched_since.get(source.name, now))
                > max_age,
            )
        )
    return rows


def check_operations(
    store: Store, params: Params, champion: Release | None, report: Report, now: datetime
) -> Iterator[AlertCondition]:
    """Yield the conditions of `OPERATIONAL_KINDS` that hold at `now`."""
    yield from _check_erasures(store, champion, timedelta(days=params.period_days), now)
    yield from _check_sources(store, params, report, now)
    yield from _check_held_batches(store)


def refresh_ingestion_alerts(workspace: Workspace) -> list[Alert]:
    """Open and resolve the `held_batch` and `inbox` alerts now, and return those opened.

    It writes only if an alert changes. A host without the inbox leaves `inbox` alerts as they are.
    """
    store, inbox = workspace.get_store(), Inbox(workspace.root)
    kinds, conditions = ["held_batch"], list(_check_held_batches(store))
    if inbox.directory.is_dir():
        kinds.append("inbox")
        conditions += [
            AlertCondition(kind="inbox", subject=path, message=f"{path} {problem}.", advice=advice)
            for path, problem, advice in inbox.list_problems()
        ]
    return update_alerts(store, conditions, datetime.now(UTC), lambda alert: alert.kind in kinds)


def _check_sources(
    store: Store, params: Params, report: Report, now: datetime
) -> Iterator[AlertCondition]:
    for row in get_source_freshness(store, params, report, now):
        if row.is_stale:
            since = f"since {row.succeeded_at:%Y-%m-%d %H:%M} UTC" if row.succeeded_at else "yet"
            yield AlertCondition(
                kind="stale_source",
                subject=row.source,
                message=f"No crawl of {row.source} has succeeded {since}.",
                advice=f"`tagcast crawl {row.source}` shows why.",
            )
    for backlog in list_recheck_backlogs(store, params.sources, now):
        yield AlertCondition(
            kind="recheck_backlog",
            subject=backlog.source,
            message=f"{backlog.overdue_count:,} posts of {backlog.source} await a recheck "
            f"(due since {backlog.oldest_due_at:%Y-%m-%d}), so deletions are found late.",
            advice=backlog.advice,
        )


def _check_held_batches(store: Store) -> Iterator[AlertCondition]:
    # The message omits the batch's source, because a file name is often an author's handle.
    for batch in list_batches(store, "held"):
        failed = ", ".join(check.name for check in batch.checks if check.outcome == "failed")
        yield AlertCondition(
            kind="held_batch",
            subject=str(batch.id),
            message=f"Batch {batch.id} is held ({failed}), with {batch.waiting:,} posts waiting.",
            advice="Accept or drop it on the dashboard's Data page, or with "
            f"`tagcast batches accept {batch.id}` or `drop {batch.id}`.",
        )


def _get_last_addition_time(store: Store, source: str) -> datetime | None:
    query = sa.select(batches.c.created_at).where(batches.c.source == source, batches.c.added > 0)
    with store.connect() as connection:
        return connection.scalar(query.order_by(batches.c.id.desc()).limit(1))


def _check_erasures(
    store: Store, champion: Release | None, period: timedelta, now: datetime
) -> Iterator[AlertCondition]:
    uncleared = list_uncleared_erasures(store)
    if uncleared and now - uncleared[0].created_at > _ERASURE_GRACE_PERIOD:
        yield AlertCondition(
            kind="erasure",
            subject="copies",
            severity="critical",
            message=f"Posts erased on {uncleared[0].created_at:%Y-%m-%d} still have copies.",
            advice="Run `tagcast monitor` on the workspace's host: it clears them or says why not.",
        )
    deadlines = {"request": period + _ERASURE_GRACE_PERIOD, "platform": _PLATFORM_DELETION_DEADLINE}
    overdue = [
        erasure
        for erasure in list_pending_erasures(store, champion)
        if now - erasure.created_at > deadlines[erasure.cause]
    ]
    if overdue:
        yield AlertCondition(
            kind="erasure",
            subject="weights",
            severity="critical",
            message=f"Posts erased on {overdue[0].created_at:%Y-%m-%d} still have a trace in the "
            "champion's weights.",
            advice="`tagcast run` trains without them; if the gate keeps refusing its candidate, "
            "use `tagcast promote --force --reason TEXT`.",
        )
