"""Runs each stale stage of `dvc.yaml`, and then the gate.

The gate evaluates the candidate and commits its decision. The run then ends in `promoted` or in
`keep_champion`; both are successes, and both link to the MLflow run and to Data Docs.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from tagcast.orchestration import dag_defaults
from tagcast.orchestration.decision_operator import DecisionOperator
from tagcast.orchestration.stage_graph import get_stage_ancestors, select_terminal_stages
from tagcast.orchestration.workspace_config import WorkspaceConfig, list_workspace_configs

logger = logging.getLogger("tagcast.dags")

FORM = {
    "as_of": Param(
        None,
        type=["null", "string"],
        format="date",
        title="As of",
        description="Use only the posts before this day (UTC). Such a run never promotes.",
    ),
    "cold_start": Param(
        False, type="boolean", title="Cold start", description="Do not start from the champion."
    ),
    "do_not_promote": Param(
        False,
        type="boolean",
        title="Do not promote",
        description="Show the gate's checks and verdict, and change nothing.",
    ),
}


@contextmanager
def open_run(config: WorkspaceConfig) -> Iterator[Any]:
    from tagcast.orchestration.retrain_tasks import RetrainingRun

    context = get_current_context()
    with dag_defaults.open_task_workspace(config) as workspace:
        yield RetrainingRun(workspace, context["run_id"], dict(context["params"]))


def define_tasks(config: WorkspaceConfig) -> None:
    @task
    def run_first_stage(dag_run: Any = None) -> None:
        from tagcast.monitoring.task_alerts import resolve_task_alerts

        with open_run(config) as run:
            if skip_reason := run.run_first_stage():
                # Airflow's UI collapses the part of the log that has the exception's message.
                logger.info(skip_reason)
                # The later tasks do not run, so they cannot resolve their own alerts.
                resolve_task_alerts(run.workspace, lambda name: name.startswith(dag_run.dag_id))
                raise AirflowSkipException(skip_reason)

    @task
    def run_stage(name: str) -> None:
        with open_run(config) as run:
            run.run_stage(name)

    @task.branch(task_id="gate")
    def run_gate(dag_run: Any = None, ti: Any = None) -> str:
        with open_run(config) as run:
            summary = run.run_gate(dag_run.start_date)
        logger.info(summary["text"])
        ti.xcom_push("decision", summary)
        return "promoted" if summary["is_promoted"] else "keep_champion"

    stages: dict[str, Any] = {}
    for name, ancestors in get_stage_ancestors().items():
        if ancestors:
            stages[name] = run_stage.override(task_id=name)(name)
            [stages[parent] for parent in select_terminal_stages(ancestors)] >> stages[name]
        else:
            stages[name] = run_first_stage.override(task_id=name)()
    gate: Any = run_gate()
    [stages[name] for name in select_terminal_stages(list(stages))] >> gate
    for task_id in ("promoted", "keep_champion"):
        DecisionOperator(task_id=task_id, decision=gate["decision"])


for config in list_workspace_configs():
    with DAG(
        description="Retrain, and promote the candidate if it passes the gate",
        doc_md=__doc__,
        schedule=dag_defaults.get_schedule(config, "retrain"),
        params=FORM,
        max_active_tasks=1,  # DVC runs one stage at a time.
        **dag_defaults.get_dag_arguments(config, "tagcast_retrain"),
    ):
        define_tasks(config)
