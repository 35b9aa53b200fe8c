"""The body of the `monitor` task of `tagcast_monitor`."""

import logging

from tagcast.services.monitor import run_monitor
from tagcast.workspace.paths import Workspace

logger = logging.getLogger(__name__)


def run_monitor_task(workspace: Workspace) -> str | None:
    """Run the monitor, and return the run id of a retraining that must start now, if any.

    One cause always gives the same id, and Airflow starts no second run with that id.
    """
    result = run_monitor(workspace)
    logger.info(result.format_summary())
    cause = result.retrain or _get_untrained_posts_cause(workspace)
    if cause and workspace.read_params().schedules.retrain != "manual":
        # A failed step has its own alert, and the retraining may fix it.
        return f"{cause}-{workspace.get_store().get_state().store_id[:8]}"
    result.raise_if_failed()
    return None


def _get_untrained_posts_cause(workspace: Workspace) -> str | None:
    """Identify posts that must not wait for the schedule: the first ones, or the demo's."""
    store, history = workspace.get_store(), workspace.get_decision_log().list_decisions()
    revision = store.get_revision()
    if not store.get_counts().posts or (history and history[-1].paused):
        return None
    if not (history and history[-1].champion):
        return f"first-release-{revision}"
    gated_revision = max((row.candidate.revision for row in history if row.candidate), default=0)
    return f"demo-period-{revision}" if store.is_demo() and revision > gated_revision else None
