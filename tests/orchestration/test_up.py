import json
import os
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial

import psutil

from tagcast.orchestration.local import LocalServices, Ports
from tagcast.workspace.paths import Workspace
from tests.orchestration.airflow_api import AirflowClient
from tests.orchestration.processes import find_free_ports, get_listening_addresses, is_alive
from tests.orchestration.scenario import CONNECTION, SECRET, SPAM, EndToEndScenario, send_request
from tests.workspaces import TAGCAST, run_cli_subprocess


def format_port_options(ports):
    options = ("--port", "--airflow-port", "--mlflow-port")
    return [f"{option}={port}" for option, port in zip(options, ports, strict=True)]


@contextmanager
def run_up(workspace, ports, variables):
    """Yield the process of `tagcast up`, and the JSON that it prints when it is ready."""
    command = [TAGCAST, "up", "--json", "--workspace", workspace.root, *format_port_options(ports)]
    environment = {**os.environ, "PATH": os.defpath, **variables}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.terminate()


def test_up_crawls_promotes_keeps_the_champion_and_rolls_back(tmp_path, platform, noisy_platform):
    workspace, ports = Workspace.ensure(tmp_path / "my workspace"), find_free_ports(3)
    scenario = EndToEndScenario(workspace, platform, noisy_platform)
    run_tagcast = partial(run_cli_subprocess, cwd=workspace.root)
    foreign_database = tmp_path / "foreign.db"
    variables_of_another_airflow = {
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{foreign_database}",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
    }

    with run_up(workspace, ports, CONNECTION | variables_of_another_airflow) as (process, output):
        airflow = AirflowClient(output["airflow"], output["password"])
        scenario.connect(airflow, output["server"], output["password"])
        scenario.check_empty_store_is_skipped()
        scenario.check_only_the_flood_is_held(scenario.start_crawl())
        first_run = scenario.wait_for_first_retraining()
        scenario.check_first_candidate_is_promoted(first_run)
        assert send_request("GET", first_run.get_links("promoted")["Data Docs"]).status_code == 200
        scenario.check_second_retraining_is_skipped()
        scenario.check_worse_candidate_is_rejected(scenario.start_worse_retraining())
        scenario.check_rollback_restores_suggestions(run_tagcast)

        assert "already running" in run_tagcast("up").stderr
        assert send_request("GET", f"{output['airflow']}/auth/token").status_code == 403
        assert not foreign_database.exists()
        children = psutil.Process(process.pid).children(recursive=True)
        assert get_listening_addresses(children) == {("127.0.0.1", port) for port in ports}
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert not [child for child in children if is_alive(child)]

    services = LocalServices(workspace, Ports(*ports))
    home = services.airflow_home.path
    stored_bytes = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    for private_text in (SECRET, SPAM, scenario.posts["text"][0]):
        assert private_text.encode() not in stored_bytes
    # A workspace that was moved must not write to its old path.
    assert str(tmp_path) not in (home / "airflow.cfg").read_text()
    check_old_runs_are_deleted(services)


def check_old_runs_are_deleted(services):
    home = services.airflow_home.path

    def list_manual_runs():
        with closing(sqlite3.connect(home / "airflow.db")) as database:
            return database.execute("select 1 from dag_run where run_type = 'manual'").fetchall()

    assert list_manual_runs()
    services.delete_old_runs(datetime.now(UTC))
    assert not list_manual_runs()
    assert not list(home.glob("logs/dag_id=*"))


def test_a_port_in_use_is_a_clear_error(empty_workspace):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        used_port, (server_port, mlflow_port) = listener.getsockname()[1], find_free_ports(2)
        options = format_port_options([server_port, used_port, mlflow_port])
        result = run_cli_subprocess("up", *options, cwd=empty_workspace.root)

    assert result.returncode == 1
    assert result.stderr == (
        f"error: cannot listen on port {used_port}: address already in use; "
        "choose another with --airflow-port\n"
    )
