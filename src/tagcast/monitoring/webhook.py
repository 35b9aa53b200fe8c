"""Sends alerts to the URL in TAGCAST_WEBHOOK_URL, which is a secret and is never logged."""

import html
import logging
import os
from datetime import UTC, datetime

import httpx

from tagcast.errors import TagcastError
from tagcast.monitoring.alerts import list_alerts, mark_sent
from tagcast.monitoring.records import AlertCondition
from tagcast.workspace.paths import Workspace

WEBHOOK_URL_VARIABLE = "TAGCAST_WEBHOOK_URL"
_TIMEOUT_SECONDS = 10
_OUTAGE_MARKER = "outage_sent"


def send_alerts(workspace: Workspace) -> None:
    """Send the open alerts that the webhook has not accepted yet, oldest first."""
    if not (url := _get_webhook_url()):
        return
    store = workspace.get_store()
    with workspace.lock("webhook"):
        for alert in reversed(list_alerts(store, only_open=True)):
            if alert.sent_at is None:
                if failure := _post_alert(url, alert):
                    raise TagcastError(
                        f"alert {alert.id} was not sent: the URL in {WEBHOOK_URL_VARIABLE} "
                        f"{failure}; the monitor's next run retries"
                    )
                mark_sent(store, alert, datetime.now(UTC))


def send_outage_alert(workspace: Workspace) -> None:
    """Send the `database` alert once per outage. A marker file records that it was sent."""
    condition = AlertCondition(
        kind="database",
        severity="critical",
        message="The database is unavailable.",
        advice="`tagcast status` shows why. Servers continue to suggest meanwhile.",
    )
    with workspace.lock("webhook"):
        marker, url = workspace.state_directory / _OUTAGE_MARKER, _get_webhook_url()
        if url and not marker.exists() and _post_alert(url, condition) is None:
            marker.touch()


def clear_outage_marker(workspace: Workspace) -> None:
    """Record that the database is available, so that the next outage is sent again."""
    (workspace.state_directory / _OUTAGE_MARKER).unlink(missing_ok=True)


def _get_webhook_url() -> str:
    return os.environ.get(WEBHOOK_URL_VARIABLE, "").strip()


def _post_alert(url: str, alert: AlertCondition) -> str | None:
    """Return None on success, or else a description of the failure that omits `url`."""
    # Slack displays `text`, and parses &, < and > in it as markup.
    text = html.escape(f"tagcast, {alert.severity}: {alert.message} {alert.advice}", quote=False)
    body = {"text": text, "alert": alert.model_dump(mode="json", exclude={"sent_at"})}
    httpx_logger = logging.getLogger("httpx")  # It logs each request's URL.
    was_disabled, httpx_logger.disabled = httpx_logger.disabled, True
    try:
        with httpx.stream("POST", url, json=body, timeout=_TIMEOUT_SECONDS) as response:
            return None if response.is_success else f"returned HTTP {response.status_code}"
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
        return "is not an http:// or https:// URL"
    except httpx.HTTPError as error:
        return f"could not be reached ({type(error).__name__})"
    finally:
        httpx_logger.disabled = was_disabled
