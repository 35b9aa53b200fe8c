"""Alerts for Airflow's tasks. A task that fails repeatedly is one incident."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from tagcast.errors import TagcastError, is_transient
from tagcast.monitoring.alerts import update_alerts
from tagcast.monitoring.operational_checks import refresh_ingestion_alerts
from tagcast.monitoring.records import AlertCondition
from tagcast.monitoring.webhook import clear_outage_marker, send_alerts, send_outage_alert
from tagcast.workspace.paths import Workspace


class IngestionAlertError(TagcastError):
    """A task failed for a held batch or an inbox entry, which has an alert of its own."""


def report_task_failure(
    workspace: Workspace, task_name: str, error: BaseException | str | None = None
) -> None:
    """Open the alert for the failure of `task_name`, and send it to the webhook.

    The alert omits `error`, because it may name an author and alerts are never erased.
    """
    with _suppress_alerting_errors(workspace):
        if isinstance(error, IngestionAlertError):
            resolve_task_alerts(workspace, lambda name: name == task_name)
            refresh_ingestion_alerts(workspace)
        else:
            condition = AlertCondition(
                kind="task",
                subject=task_name,
                message=f"The task {task_name} failed.",
                advice="See its log in Airflow.",
            )
            update_alerts(
                workspace.get_store(),
                [condition],
                datetime.now(UTC),
                lambda alert: (alert.kind, alert.subject) == ("task", task_name),
            )
            clear_outage_marker(workspace)
        send_alerts(workspace)


def resolve_task_alerts(workspace: Workspace, is_resolved: Callable[[str], bool]) -> None:
    """Resolve the open alert of each task whose name satisfies `is_resolved`."""
    update_alerts(
        workspace.get_store(),
        [],
        datetime.now(UTC),
        lambda alert: alert.kind == "task" and is_resolved(alert.subject),
    )
    clear_outage_marker(workspace)


@contextmanager
def _suppress_alerting_errors(workspace: Workspace) -> Iterator[None]:
    """Log a failure to alert, which must not replace the task's own error."""
    try:
        yield
    except TagcastError as error:
        print(f"warning: {error}", file=sys.stderr)
        if is_transient(error):
            send_outage_alert(workspace)
