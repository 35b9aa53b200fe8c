"""Fetches the new posts of each source in `params.yaml`, and imports the files in `inbox/`.

Great Expectations validates each batch. A batch that fails is held, and its task fails; accept or
drop it on the dashboard's Data page or with `tagcast batches`. On the demo, each trigger adds a
generated week.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from tagcast.orchestration import dag_defaults
from tagcast.orchestration.dag_defaults import open_task_workspace
from tagcast.orchestration.workspace_config import WorkspaceConfig, list_workspace_configs


def define_tasks(config: WorkspaceConfig) -> None:
    posts_asset = dag_defaults.get_posts_asset(config)

    @task(task_id="list_sources")
    def list_sources(dag_run: Any = None) -> list[Any]:
        from tagcast.orchestration.crawl_tasks import list_crawl_requests

        with open_task_workspace(config) as workspace:
            return list_crawl_requests(workspace, dag_run.dag_id, dag_run.run_type != "scheduled")

    @task(
        task_id="crawl",
        queue=dag_defaults.get_crawl_queue(config),
        execution_timeout=timedelta(hours=config.params.schedules.crawl_timeout_hours),
        map_index_template="{{ source }}",
    )
    def crawl_source(request: Any) -> None:
        from tagcast.orchestration.crawl_tasks import run_crawl

        context: Any = get_current_context()
        context["source"] = request["name"]
        token = dag_defaults.get_connection_token(config, request["name"])
        with open_task_workspace(config) as workspace:
            run_crawl(workspace, request, config, token)

    @task(task_id="inbox")
    def import_inbox() -> None:
        from tagcast.orchestration.inbox_task import process_inbox

        with open_task_workspace(config) as workspace:
            process_inbox(workspace)

    @task(task_id="publish", trigger_rule="all_done", outlets=[posts_asset])
    def publish_posts(outlet_events: Any = None) -> None:
        from tagcast.orchestration.crawl_tasks import publish_revision

        with open_task_workspace(config) as workspace:
            revision = publish_revision(workspace)
        if revision is None:
            raise AirflowSkipException("Skipped: the store is unchanged since the last crawl.")
        outlet_events[posts_asset].extra = {"revision": revision}

    # A run's state follows its leaf tasks, and `publish` also runs after a failure.
    all_arrived = EmptyOperator(
        task_id="all_arrived", trigger_rule="none_failed", on_success_callback=None
    )
    ingestion_tasks = [crawl_source.expand(request=list_sources()), import_inbox()]
    ingestion_tasks >> publish_posts()
    ingestion_tasks >> all_arrived


for config in list_workspace_configs():
    with DAG(
        description="Crawl the sources and the inbox, and validate the new posts",
        doc_md=__doc__,
        schedule=dag_defaults.get_schedule(config, "crawl"),
        **dag_defaults.get_dag_arguments(config, "tagcast_crawl"),
    ):
        define_tasks(config)
