"""Makes an earlier release the champion. Servers follow within seconds."""

import logging
from typing import Any

from airflow.sdk import DAG, Param, task

from tagcast.errors import TagcastError
from tagcast.orchestration import dag_defaults
from tagcast.orchestration.workspace_config import WorkspaceConfig, list_workspace_configs

logger = logging.getLogger("tagcast.dags")

FORM = {
    "version": Param(
        None,
        type=["null", "integer"],
        # Airflow's form silently raises a lower value to `minimum`, but ignores this keyword.
        exclusiveMinimum=0,
        title="Version",
        description="A release's version, from 1. Leave it empty for the previous release.",
    ),
    "reason": Param(
        None,
        type=["null", "string"],
        maxLength=500,
        title="Reason",
        description="For the decision log.",
    ),
}


def define_tasks(config: WorkspaceConfig) -> None:
    @task(task_id="rollback")
    def roll_back(params: Any = None) -> None:
        from tagcast.services import production
        from tagcast.services.status import format_decision

        if unknown_keys := sorted(set(params) - set(FORM)):
            raise TagcastError(
                f"the trigger form has no {unknown_keys[0]}, only version and reason"
            )
        with dag_defaults.open_task_workspace(config) as workspace:
            decision = production.rollback(workspace, params["version"], params["reason"] or "")
        logger.info(format_decision(decision))

    roll_back()


for config in list_workspace_configs():
    # No retries and no alert: the operator sees the failure, and expects no delayed rollback.
    task_defaults = {"retries": 0, "on_failure_callback": None, "priority_weight": 100}
    with DAG(
        description="Return to an earlier release",
        doc_md=__doc__,
        schedule=None,
        params=FORM,
        **dag_defaults.get_dag_arguments(config, "tagcast_rollback", **task_defaults),
    ):
        define_tasks(config)
