"""`make test-scale`: workspaces on Celery workers, with PostgreSQL, Redis and S3."""

import shutil
import threading
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import polars as pl
import psutil
import pytest

from tagcast.orchestration.supervisor import Supervisor
from tagcast.pipeline.outputs import Outputs
from tagcast.releases.decision_log import DecisionLog
from tagcast.storage.store import Store
from tagcast.workspace.inbox import Inbox
from tagcast.workspace.paths import DATABASE_URL, Workspace
from tests.orchestration import compose
from tests.orchestration.airflow_api import AirflowClient
from tests.orchestration.cluster import HOST, Cluster
from tests.orchestration.processes import get_listening_addresses, wait_until
from tests.orchestration.scenario import EndToEndScenario
from tests.workspaces import TINY_DATASET, TINY_PARAMS, set_params, write_posts


class WorkspaceSpec(NamedTuple):
    """One of the workspaces that share an Airflow. `marker` occurs in its posts only."""

    queue: str
    id_suffix: str
    root: Path
    artifact_prefix: str
    marker: str


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    missing = [name for name in ("redis-server", "weed") if not shutil.which(name)]
    if missing := missing + ([] if compose.find_compose_command() else ["docker-compose"]):
        pytest.fail(f"install {', '.join(missing)} first; see docs/scaling.md", pytrace=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    supervisor = Supervisor(tmp_path / "logs")
    cluster = Cluster(tmp_path, supervisor)
    with cluster.run_postgres(), supervisor:
        cluster.start_service("redis", "--bind", HOST, "--port", str(cluster.ports["redis"]))
        cluster.s3 = cluster.start_s3()
        supervisor.wait_for_exit(cluster.start_service("init"))
        monkeypatch.setenv(DATABASE_URL, cluster.build_environment("trainer")[DATABASE_URL])
        yield cluster


def start_airflow(cluster, *other_services):
    """Start MLflow, Airflow without workers, and `other_services`; return a client of Airflow."""
    services = ("mlflow", "airflow-api", "airflow-dags", "airflow-scheduler", *other_services)
    for service in services:
        cluster.start_service(service)
    for service in ("redis", *services):
        cluster.wait_until_healthy(service)
    return AirflowClient(cluster.get_url("airflow-api"), cluster.settings["AIRFLOW_PASSWORD"])


def test_the_scenario_survives_the_loss_of_workers(cluster, platform, noisy_platform):
    workspace = Workspace.open(cluster.directory / "volumes/workspace")
    scenario = EndToEndScenario(workspace, platform, noisy_platform)
    airflow = start_airflow(cluster, "server")
    trainer, crawler = (cluster.start_worker(name, name) for name in ("trainer", "crawler"))
    for service in ("trainer", "crawler"):
        cluster.wait_until_healthy(service)
    scenario.connect(airflow, cluster.get_url("server"), cluster.settings["MLFLOW_PASSWORD"])
    scenario.check_empty_store_is_skipped()

    # The crawler is killed in the middle of a source, and another replaces it.
    is_stalled, is_killed = threading.Event(), threading.Event()

    def stall_crawl(request):
        if len(platform.get_requests("/statuses")) == 30:
            wait_until(lambda: crawl.get_states().get("noisy") == "failed", "the other source")
            is_stalled.set()
            is_killed.wait()

    platform.intercept = stall_crawl
    set_params(workspace, crawl={"timeout_seconds": 900})
    crawl = scenario.start_crawl()
    wait_until(is_stalled.is_set, "the crawl to stall")
    cluster.kill_service(crawler)
    is_killed.set()
    cluster.start_worker("crawler", "second-crawler")
    scenario.check_only_the_flood_is_held(crawl)
    assert crawl.get_tasks()["community"]["try_number"] == 2
    assert not (cluster.directory / "containers/second-crawler/data/workspace/params.yaml").exists()

    # The workspace's host is killed in the middle of training, and restarts.
    first_run = scenario.wait_for_first_retraining()
    wait_until(lambda: first_run.get_states()["train_amen"] == "running", "training", 0.2)
    cluster.kill_service(trainer)
    cluster.start_worker("trainer", "trainer")
    scenario.check_first_candidate_is_promoted(first_run)
    assert first_run.get_tasks()["train_amen"]["try_number"] == 2
    scenario.check_second_retraining_is_skipped()
    scenario.check_worse_candidate_is_rejected(scenario.start_worse_retraining())
    scenario.check_rollback_restores_suggestions(cluster.run_tagcast)

    assert not list((cluster.directory / "volumes/artifacts").iterdir())
    assert not list(workspace.state_directory.glob("*.db"))
    addresses = get_listening_addresses(psutil.Process().children(recursive=True))
    assert {host for host, _ in addresses} == {HOST}


def test_two_workspaces_retrain_at_once_and_share_no_data(cluster):
    """They share PostgreSQL's server, the bucket and MLflow."""
    shared = cluster.build_environment("trainer")
    specs = [
        WorkspaceSpec(
            "workspace", "", cluster.directory / "volumes/workspace", "artifacts", "zqxfirst"
        ),
        WorkspaceSpec("de", "__de", cluster.directory / "de", "de", "zqxsecond"),
    ]
    database_urls = [shared[DATABASE_URL], f"{shared[DATABASE_URL]}_de"]
    cluster.extra_variables = {
        "TAGCAST_WORKSPACE__DE": str(specs[1].root),
        "TAGCAST_DATABASE_URL__DE": database_urls[1],
        "TAGCAST_ARTIFACT_ROOT__DE": "s3://tagcast/de",
        **{f"{name}__DE": shared[name] for name in shared if name.startswith("MLFLOW_TRACKING_")},
    }
    for spec in specs:
        prepare_workspace(spec)
    airflow = start_airflow(cluster)
    cluster.start_worker("trainer", "trainer")
    # Unlike `trainer`, this worker does not mount the unnamed workspace.
    cluster.start_worker("crawler", "de-trainer", "--queues", "de")
    wait_until(lambda: airflow.get_json("dags")["total_entries"] == 8, "the DAGs")

    for dag_id in ("tagcast_crawl", "tagcast_retrain"):
        runs = [airflow.trigger_dag(dag_id + spec.id_suffix) for spec in specs]
        task_lists = [run.wait_for_state().get_tasks() for run in runs]

    training_starts = [tasks["train_amen"]["start_date"] for tasks in task_lists]
    assert max(training_starts) < min(tasks["gate"]["start_date"] for tasks in task_lists)
    for spec, tasks, database_url in zip(specs, task_lists, database_urls, strict=True):
        assert tasks["promoted"]["state"] == "success"
        assert {task["queue"] for task in tasks.values()} == {spec.queue}
        with closing(Store(database_url)) as store:
            assert DecisionLog(store).get_champion().version == 1
            contents = {
                "database": store.read_posts().write_json(),
                "snapshot": pl.read_parquet(Outputs(spec.root).snapshot).write_json(),
                "artifacts": read_objects(cluster.s3, spec.artifact_prefix),
            }
        for location, text in contents.items():
            assert [other for other in specs if other.marker in text] == [spec], location


def prepare_workspace(spec):
    """Put posts in the inbox, with the spec's marker in every handle and tag."""
    workspace = Workspace.ensure(spec.root)
    schedules = dict.fromkeys(["crawl", "retrain", "monitor"], "manual")
    set_params(workspace, **TINY_PARAMS, schedules=schedules, releases={"name": spec.queue})
    posts = TINY_DATASET.generate_posts(0, 1).with_columns(
        user=spec.marker + pl.col("user"),
        text=pl.col("text").str.replace_all("#", f"#{spec.marker}"),
    )
    write_posts(posts, Inbox(spec.root).create() / "posts.parquet")


def read_objects(s3_client, prefix):
    """Return the concatenated objects under `prefix`, decoded as Latin-1."""
    listing = s3_client.list_objects_v2(Bucket="tagcast", Prefix=f"{prefix}/")["Contents"]
    responses = (s3_client.get_object(Bucket="tagcast", Key=item["Key"]) for item in listing)
    return b"".join(response["Body"].read() for response in responses).decode("latin-1")
