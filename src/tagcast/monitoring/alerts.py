"""Stores alerts: each incident is opened once and resolved once."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tagcast.monitoring.records import Alert, AlertCondition
from tagcast.monitoring.tables import alerts_table
from tagcast.storage.store import Store

_OPEN_ALERTS = alerts_table.select().where(alerts_table.c.resolved_at.is_(None))
# A file name is often an author's handle, and alerts are never erased.
_RESOLVED_INBOX_ALERT = {
    "subject": "",
    "message": "An entry of the inbox needed attention, and is gone.",
    "advice": "",
}


def list_alerts(store: Store, only_open: bool = False, limit: int | None = None) -> list[Alert]:
    """Return at most `limit` alerts, newest first."""
    query = _OPEN_ALERTS if only_open else alerts_table.select()
    with store.connect() as connection:
        return _read_alerts(connection, query.order_by(alerts_table.c.id.desc()).limit(limit))


def update_alerts(
    store: Store,
    conditions: Iterable[AlertCondition],
    now: datetime,
    is_in_scope: Callable[[Alert], bool],
) -> list[Alert]:
    """Open an alert for each new condition, and resolve those whose condition is gone.

    Nothing is written if the open alerts already match `conditions`.

    Args:
        conditions: All conditions that hold within the scope.
        is_in_scope: Selects the open alerts that the caller has evaluated. Others stay open.

    Returns:
        The alerts that were opened.
    """
    pending = {_get_key(condition): condition.model_dump() for condition in conditions}
    stored = {
        _get_key(alert): alert.model_dump(include=set(AlertCondition.model_fields))
        for alert in filter(is_in_scope, list_alerts(store, only_open=True))
    }
    if stored == pending:
        return []
    with store.write() as connection:
        for alert in filter(is_in_scope, _read_alerts(connection, _OPEN_ALERTS)):
            redaction = _RESOLVED_INBOX_ALERT if alert.kind == "inbox" else {}
            values = pending.pop(_get_key(alert), {"resolved_at": now, **redaction})
            _update_alert(connection, alert, values)
        insert = alerts_table.insert().values(opened_at=now).returning(alerts_table)
        return [_read_alerts(connection, insert.values(values))[0] for values in pending.values()]


def mark_sent(store: Store, alert: Alert, now: datetime) -> None:
    """Record that the webhook accepted `alert`."""
    with store.write() as connection:
        _update_alert(connection, alert, {"sent_at": now})


def _get_key(condition: AlertCondition) -> tuple[str, str]:
    return condition.kind, condition.subject


def _read_alerts(connection: sa.Connection, query: sa.Executable) -> list[Alert]:
    return [Alert(**row) for row in connection.execute(query).mappings()]


def _update_alert(connection: sa.Connection, alert: Alert, values: dict[str, Any]) -> None:
    connection.execute(alerts_table.update().where(alerts_table.c.id == alert.id).values(values))
