"""The DAG files, parsed in a subprocess because importing Airflow reconfigures logging."""

import json
import os
import subprocess
import sys
from datetime import timedelta

import pytest
from pydantic import ValidationError

from tagcast.workspace.paths import Workspace
from tagcast.workspace.schedules import ScheduleSettings
from tests.workspaces import run_cli, set_params

DAG_IDS = ("tagcast_crawl", "tagcast_retrain", "tagcast_monitor", "tagcast_rollback")
PARSE_SCRIPT = """
import json, runpy, sys
from pathlib import Path
from airflow.sdk.definitions._internal.contextmanager import DagContext
from tagcast.errors import TagcastError, TransientError

DagContext.current_autoregister_module_name = "__main__"
for file in Path(sys.argv[1]).glob("*.py"):
    runpy.run_path(str(file))
dags = {dag.dag_id: dag for dag, _ in DagContext.autoregistered_dags}
policy = dags["tagcast_retrain"].get_task("gate").retry_policy
errors = [TagcastError(), TransientError(), OSError()]
print(json.dumps({
    "modules": list(sys.modules),
    "schedules": {name: str(dag.schedule) for name, dag in dags.items()},
    "backfilled": [name for name in dags if "backfill" in dags[name].allowed_run_types],
    "queues": {f"{name}.{task.task_id}": task.queue for name in dags for task in dags[name].tasks},
    "retry_actions": [policy.evaluate(error, 1, 3).action.value for error in errors],
    "asset": dags["tagcast_crawl__de"].get_task("publish").outlets[0].name,
    "version_schema": dags["tagcast_rollback"].params.get_param("version").schema,
    "triggered": dags["tagcast_monitor__de"].get_task("start_retrain").trigger_dag_id,
}))
"""


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    """The DAGs of an unnamed workspace, and of the workspace `de` with an invalid params.yaml."""
    workspace, named_workspace = (Workspace.ensure(tmp_path_factory.mktemp("dags")) for _ in "ab")
    set_params(workspace, schedules={"crawl": "15 * * * *", "monitor": "manual"})
    file = workspace.root / "params.yaml"
    file.write_text(file.read_text().replace("period_days: 7", "period_days: 3"))
    (named_workspace.root / "params.yaml").write_text("gate: [")
    variables = {
        "AIRFLOW_HOME": str(workspace.state_directory / "airflow"),
        "TAGCAST_WORKSPACE": str(workspace.root),
        "TAGCAST_WORKSPACE_QUEUE": "gpu",
        "TAGCAST_WORKSPACE__DE": str(named_workspace.root),
    }
    command = [sys.executable, "-c", PARSE_SCRIPT, run_cli(workspace, "dags")["folder"]]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_parsing_imports_no_heavy_library(parsed):
    heavy = {"torch", "numba", "polars", "mlflow", "dvc", "great_expectations"}
    assert not heavy & set(parsed["modules"])


def test_params_set_the_schedules(parsed):
    schedules = [parsed["schedules"][dag_id] for dag_id in DAG_IDS]
    assert schedules == ["15 * * * *", "3 days, 0:00:00", "None", "None"]


def test_invalid_params_give_the_default_schedules(parsed):
    assert parsed["schedules"]["tagcast_retrain__de"] == "7 days, 0:00:00"


def test_a_named_workspace_has_its_own_dags_and_asset(parsed):
    assert set(parsed["schedules"]) == {*DAG_IDS, *(f"{dag_id}__de" for dag_id in DAG_IDS)}
    assert (parsed["asset"], parsed["triggered"]) == ("tagcast_posts__de", "tagcast_retrain__de")


def test_only_crawls_leave_the_workspace_queue(parsed):
    exceptions = {
        name: queue
        for name, queue in parsed["queues"].items()
        if queue != ("de" if "__de." in name else "gpu")
    }
    assert exceptions == {"tagcast_crawl.crawl": "default"}


def test_the_rollback_form_does_not_clamp_the_version(parsed):
    """Airflow's number field replaces a value below `minimum`, instead of refusing it."""
    assert "minimum" not in parsed["version_schema"]
    assert parsed["version_schema"]["exclusiveMinimum"] == 0


def test_no_dag_allows_a_backfill(parsed):
    assert parsed["backfilled"] == []


def test_only_a_permanent_error_is_not_retried(parsed):
    assert parsed["retry_actions"] == ["fail", "retry", "default"]


@pytest.mark.parametrize(
    ("text", "schedule"),
    [
        ("30m", timedelta(minutes=30)),
        ("2d", timedelta(days=2)),
        ("period", timedelta(hours=12)),
        ("@daily", "@daily"),
        ("0 3 * * MON", "0 3 * * MON"),
        ("manual", None),
    ],
)
def test_schedules_are_parsed(text, schedule):
    assert ScheduleSettings(crawl=text).get_schedule("crawl", period_days=0.5) == schedule


@pytest.mark.parametrize("text", ["0m", 60, None, "every hour of the day", "1 h"])
def test_an_ambiguous_schedule_is_refused(text):
    with pytest.raises(ValidationError, match="write an interval"):
        ScheduleSettings(crawl=text)
