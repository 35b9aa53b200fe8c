"""Stores the monitor's last report, so that reading it costs the same for any number of posts."""

import sqlalchemy as sa

from tagcast.monitoring.records import Report
from tagcast.monitoring.tables import progress_table
from tagcast.releases.decision_log import DecisionLog
from tagcast.storage.schema import batches, posts
from tagcast.storage.store import Store


def read_report(store: Store) -> Report:
    """Return the last report, or an empty one if the monitor has never run."""
    with store.connect() as connection:
        report_json = connection.scalar(sa.select(progress_table.c.report))
    return Report.model_validate_json(report_json) if report_json else Report()


def save_report(store: Store, report: Report) -> None:
    """Replace the stored report."""
    with store.write() as connection:
        connection.execute(progress_table.update().values(report=report.model_dump_json()))


def has_unscored_posts(store: Store, report: Report, *conditions: sa.ColumnElement[bool]) -> bool:
    """Return whether live posts were stored after `report`, in a batch that meets `conditions`."""
    query = sa.exists().where(
        posts.c.revision > report.revision,
        posts.c.batch_id == batches.c.id,
        batches.c.live,
        *conditions,
    )
    with store.connect() as connection:
        return bool(connection.scalar(query.select()))


def is_report_outdated(store: Store) -> bool:
    """Return whether `services.monitor.refresh_live_metrics` has work. Cheap enough to poll."""
    report = read_report(store)
    if report.periods and not report.recent:  # It was stored by an earlier version.
        return True
    latest = DecisionLog(store).get_latest()
    if latest and report.checked_at and latest.decided_at > report.checked_at:
        return True
    return has_unscored_posts(store, report)
