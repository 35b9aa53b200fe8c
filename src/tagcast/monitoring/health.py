"""Computes the overall status of a workspace from a few small reads."""

from datetime import UTC, datetime, timedelta

from tagcast.monitoring.alerts import list_alerts
from tagcast.monitoring.operational_checks import OPERATIONAL_KINDS, check_operations
from tagcast.monitoring.records import AlertCondition, Health, Report
from tagcast.monitoring.report import has_unscored_posts
from tagcast.releases.decision_log import DecisionLog
from tagcast.storage.schema import batches
from tagcast.storage.store import Store
from tagcast.workspace.params import Params


def get_health(store: Store, params: Params, report: Report, now: datetime | None = None) -> Health:
    """Return the status at `now`: the open alerts, with the operational checks evaluated afresh."""
    now, latest = now or datetime.now(UTC), DecisionLog(store).get_latest()
    champion = latest.champion if latest else None
    open_alerts = list_alerts(store, only_open=True)
    conditions = [
        *(alert for alert in open_alerts if alert.kind not in OPERATIONAL_KINDS),
        *check_operations(store, params, champion, report, now),
    ]
    cutoff = now - timedelta(hours=params.monitoring.stale_hours)
    is_overdue = (report.checked_at or cutoff) <= cutoff
    if champion and is_overdue and has_unscored_posts(store, report, batches.c.created_at < cutoff):
        message = "Live posts are waiting for the monitor."
        advice = "Run `tagcast monitor`, or let `tagcast up` run it every hour."
        conditions.append(AlertCondition(kind="monitor", message=message, advice=advice))
    conditions.sort(key=lambda condition: condition.severity != "critical")

    if conditions:
        worst = conditions[0]
        return Health(
            verdict=worst.severity, cause=worst.message, advice=worst.advice, concerns=conditions
        )
    if champion is None:
        advice = "Train one with `tagcast run FILE`, or try `tagcast demo`."
        return Health(verdict="empty", cause="No model has been promoted yet.", advice=advice)
    cause = f"Release {champion.version} is in production, and no alert is open."
    if not any(period.pairs for period in report.periods):
        advice = "No live post has been scored yet: crawl a source, or send posts to the API."
        return Health(verdict="healthy", cause=cause, advice=advice)
    return Health(verdict="healthy", cause=cause)
