"""What the DAG files share: default arguments, the retry policy and the alert callbacks.

Airflow imports this module at every parse, so heavy imports stay inside the functions.
"""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any, cast

import psutil
from airflow.sdk import Asset, Connection, Context, RetryDecision, RetryPolicy, conf
from airflow.sdk.exceptions import AirflowNotFoundException

from tagcast.cpu import configure_threads
from tagcast.errors import TagcastError, is_transient
from tagcast.orchestration.workspace_config import WorkspaceConfig
from tagcast.workspace.paths import Workspace
from tagcast.workspace.schedules import ScheduleName


def get_posts_asset(config: WorkspaceConfig) -> Asset:
    """Return the asset that a crawl updates when it has changed the store."""
    return Asset(config.qualify_id("tagcast_posts"), group="tagcast")


def get_schedule(config: WorkspaceConfig, name: ScheduleName) -> timedelta | str | None:
    """Return the schedule that the workspace's `params.yaml` gives the DAG `name`."""
    return config.params.schedules.get_schedule(name, config.params.period_days)


def get_crawl_queue(config: WorkspaceConfig) -> str:
    """Return the queue of `crawl` tasks, which need the database but no workspace files."""
    if config.name and not config.is_remote:
        return _get_workspace_queue(config)
    return conf.get("operators", "default_queue")


def get_dag_arguments(config: WorkspaceConfig, dag_id: str, **task_defaults: Any) -> dict[str, Any]:
    """Return the arguments of `@dag` that all DAGs share. `task_defaults` override defaults."""
    settings, resolve_alert = config.params.schedules, partial(_resolve_task_alert, config)
    return {
        "dag_id": config.qualify_id(dag_id),
        "catchup": False,
        "max_active_runs": 1,
        # No backfill: a run uses the store's current state, whatever its logical date.
        "allowed_run_types": {"scheduled", "manual", "asset_triggered", "operator_triggered"},
        "tags": {"tagcast", config.name or "tagcast"},
        "default_args": {
            "owner": "tagcast",
            "show_return_value_in_logs": False,
            "queue": _get_workspace_queue(config),
            "retries": settings.retries,
            "retry_delay": timedelta(minutes=settings.retry_minutes),
            "retry_exponential_backoff": 2,
            "retry_policy": TransientErrorRetryPolicy(),
            "execution_timeout": timedelta(hours=settings.task_timeout_hours),
            "on_failure_callback": partial(_open_task_alert, config),
            "on_success_callback": resolve_alert,
            "on_skipped_callback": resolve_alert,
            **task_defaults,
        },
    }


@contextmanager
def open_task_workspace(config: WorkspaceConfig) -> Iterator[Workspace]:
    """Open the workspace for one task. Child processes are killed when the task ends."""
    # Airflow logs standard error at level ERROR, and tagcast writes its progress there.
    original_stderr = os.dup(2)
    os.dup2(1, 2)
    logging.getLogger("great_expectations").setLevel(logging.WARNING)
    configure_threads()
    gc.freeze()  # The process ends with the task, so collections need not scan Airflow's objects.
    existing_children = set(psutil.Process().children(recursive=True))
    try:
        with config.open_workspace() as workspace:
            yield workspace
    finally:
        for process in set(psutil.Process().children(recursive=True)) - existing_children:
            with suppress(psutil.Error):
                process.kill()
        sys.stderr.flush()
        os.dup2(original_stderr, 2)
        os.close(original_stderr)


def get_connection_token(config: WorkspaceConfig, source_name: str) -> str | None:
    """Return the password of the Airflow connection `tagcast_{source_name}`, if it exists."""
    try:
        return Connection.get(config.qualify_id(f"tagcast_{source_name}")).password
    except AirflowNotFoundException:
        return None


class TransientErrorRetryPolicy(RetryPolicy):
    """Fails at once on invalid data or settings, with the error message as the reason."""

    def evaluate(
        self,
        exception: BaseException,
        try_number: int,
        max_tries: int,
        context: Context | None = None,
    ) -> RetryDecision:
        if not isinstance(exception, TagcastError):
            return RetryDecision.default()
        if is_transient(exception):
            return RetryDecision.retry(reason=str(exception))
        return RetryDecision.fail(str(exception))


def _get_workspace_queue(config: WorkspaceConfig) -> str:
    return config.queue or conf.get("operators", "default_queue")


def _open_task_alert(config: WorkspaceConfig, context: Context) -> None:
    from tagcast.monitoring.task_alerts import report_task_failure

    task_name = _get_task_name(config, context)
    with config.open_workspace() as workspace:
        report_task_failure(workspace, task_name, context.get("exception"))


def _resolve_task_alert(config: WorkspaceConfig, context: Context) -> None:
    from tagcast.monitoring.task_alerts import resolve_task_alerts

    task_name = _get_task_name(config, context)
    with config.open_workspace() as workspace:
        resolve_task_alerts(workspace, lambda name: name == task_name)


def _get_task_name(config: WorkspaceConfig, context: Context) -> str:
    """Return `DAG_ID.TASK_ID`, followed by `.SOURCE` for a crawl."""
    instance = context["ti"]
    name = f"{instance.dag_id}.{instance.task_id}"
    index, sources = instance.map_index, config.params.sources
    # The DAG processor reports a task that was killed, and knows only its map index.
    source_name = cast(dict[str, Any], context).get("source")
    if source_name is None and index is not None and 0 <= index < len(sources):
        source_name = sources[index].name
    return f"{name}.{source_name}" if source_name else name
