"""Scores the new posts against production, opens alerts, and rolls back a worse release.

It starts `tagcast_retrain` ahead of its schedule on drift, for an overdue erasure, while there is
no champion, and for each new week of the demo.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, AssetOrTimeSchedule, CronTriggerTimetable, DeltaTriggerTimetable, task

from tagcast.orchestration import dag_defaults
from tagcast.orchestration.workspace_config import WorkspaceConfig, list_workspace_configs


def create_schedule(config: WorkspaceConfig) -> AssetOrTimeSchedule | None:
    if (schedule := dag_defaults.get_schedule(config, "monitor")) is None:
        return None
    timetable = (
        DeltaTriggerTimetable(schedule)
        if isinstance(schedule, timedelta)
        else CronTriggerTimetable(schedule, timezone="UTC")
    )
    asset = dag_defaults.get_posts_asset(config)
    return AssetOrTimeSchedule(timetable=timetable, assets=asset, batch_asset_events=True)


def define_tasks(config: WorkspaceConfig) -> None:
    @task.short_circuit(task_id="monitor")
    def run_monitor() -> str | None:
        from tagcast.orchestration.monitor_tasks import run_monitor_task

        with dag_defaults.open_task_workspace(config) as workspace:
            return run_monitor_task(workspace)

    run_id: Any = run_monitor()
    TriggerDagRunOperator(
        task_id="start_retrain",
        trigger_dag_id=config.qualify_id("tagcast_retrain"),
        trigger_run_id=run_id,
        logical_date=None,
        skip_when_already_exists=True,
    )


for config in list_workspace_configs():
    with DAG(
        description="Measure live quality and drift; alert, retrain or roll back",
        doc_md=__doc__,
        schedule=create_schedule(config),
        **dag_defaults.get_dag_arguments(config, "tagcast_monitor"),
    ):
        define_tasks(config)
