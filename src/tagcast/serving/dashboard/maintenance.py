"""The dashboard's periodic tasks: updating live figures, and deleting data that has expired."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI

from tagcast.monitoring.report import is_report_outdated
from tagcast.services.uploads import delete_idle_uploads
from tagcast.serving.dashboard.rendering import JOB_NAME, find_job
from tagcast.serving.jobs import call_service, delete_job
from tagcast.serving.periodic import PeriodicTask
from tagcast.serving.server import Server
from tagcast.storage.erasure import list_erasures
from tagcast.workspace.initialization import is_initialized
from tagcast.workspace.paths import Workspace

_CLEANUP_INTERVAL_SECONDS = 60
_METRICS_POLL_SECONDS = 15
# Under continuous traffic, a worker spends at most this fraction of its time on live metrics.
_MAX_METRICS_DUTY_CYCLE = 0.1


@asynccontextmanager
async def run_maintenance(app: FastAPI) -> AsyncIterator[None]:
    """Run the periodic tasks for the lifetime of `app`, then delete all unused uploads."""
    server: Server = app.state.server
    workspace = server.workspace
    metrics = PeriodicTask("live-metrics", _LiveMetricsUpdater(server), _METRICS_POLL_SECONDS)
    cleanup = PeriodicTask(
        "cleanup", partial(_delete_expired_data, workspace), _CLEANUP_INTERVAL_SECONDS
    )
    try:
        with cleanup.running(), metrics.running():
            yield
    finally:
        delete_idle_uploads(workspace, min_idle_seconds=0)


class _LiveMetricsUpdater:
    """Scores new live posts in a child process when called, unless it did so too recently."""

    def __init__(self, server: Server) -> None:
        self._server, self._earliest_next_run = server, 0.0

    def __call__(self) -> None:
        workspace, start = self._server.workspace, time.monotonic()
        # A replica without the workspace's files leaves this to the host that has them.
        if start < self._earliest_next_run or not is_initialized(workspace.root):
            return
        # The lock makes other workers wait, and then find the report current.
        if is_report_outdated(self._server.get_store()):
            with workspace.lock("live-metrics"):
                if is_report_outdated(self._server.get_store()):
                    try:
                        call_service(_refresh_live_metrics, workspace)
                    finally:
                        duration = time.monotonic() - start
                        self._earliest_next_run = start + duration / _MAX_METRICS_DUTY_CYCLE


def _refresh_live_metrics(workspace: Workspace) -> None:
    from tagcast.services.monitor import refresh_live_metrics  # Too heavy for the server process.

    refresh_live_metrics(workspace)


def _delete_expired_data(workspace: Workspace) -> None:
    """Delete idle uploads, and a failed job's error message, which may name an erased author."""
    delete_idle_uploads(workspace)
    job = find_job(workspace)
    if job and job.error:
        erasures = list_erasures(workspace.get_store())
        if any(row.cause == "request" and row.created_at > job.started_at for row in erasures):
            delete_job(workspace, JOB_NAME)
