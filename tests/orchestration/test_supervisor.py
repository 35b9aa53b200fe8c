import os
import subprocess
import sys
import time

import psutil
import pytest

from tagcast.errors import TagcastError
from tagcast.orchestration import supervisor
from tagcast.orchestration.supervisor import Supervisor
from tests.orchestration.processes import is_alive, wait_until

SLEEP = ["sleep", "600"]
# The child leaves the process group, as an Airflow task does, and ignores SIGTERM.
SIGTERM_IGNORING_CHILD = """
import os, signal, time
if os.fork() == 0:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print(os.getpid(), flush=True)
time.sleep(600)
"""
SUPERVISOR_SCRIPT = """
import os, pathlib, sys
from tagcast.orchestration.supervisor import Supervisor
supervisor = Supervisor(pathlib.Path(sys.argv[1]))
print(supervisor.start_service("a", ["sleep", "600"], os.environ).process.pid)
sys.stdout.flush()
input()
"""


def test_stopping_kills_a_grandchild_that_ignores_sigterm(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_STOP_TIMEOUT_SECONDS", 0.2)
    with Supervisor(tmp_path) as services:
        service = services.start_service(
            "a", [sys.executable, "-c", SIGTERM_IGNORING_CHILD], os.environ
        )
        grandchild = psutil.Process(int(wait_until(service.log_file.read_text, "its id")))

    assert not is_alive(grandchild)


def test_services_do_not_outlive_a_killed_supervisor(tmp_path):
    command, pipe = [sys.executable, "-c", SUPERVISOR_SCRIPT, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as process:
        service = psutil.Process(int(process.stdout.readline()))
        assert is_alive(service)
        process.kill()

    deadline = time.monotonic() + 30
    while is_alive(service):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_long_running_service_that_exits_is_restarted(tmp_path):
    with Supervisor(tmp_path) as services:
        service = services.start_service("a", SLEEP, os.environ)
        service.start_time -= 3600
        service.process.kill()
        service.process.wait()

        assert services.restart_exited_services() == ["a"]
        assert service.process.poll() is None


def test_a_service_that_exits_at_once_reports_its_log(tmp_path):
    with Supervisor(tmp_path) as services:
        services.start_service(
            "a", ["sh", "-c", "echo no database; exit 3"], os.environ
        ).process.wait()

        with pytest.raises(TagcastError, match=r"a exited with status 3(.|\n)*no database"):
            services.restart_exited_services()


def test_a_long_log_is_truncated_to_its_tail(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_MAX_LOG_BYTES", 10)
    with Supervisor(tmp_path) as services:
        service = services.start_service("a", SLEEP, os.environ)
        service.log_file.write_text("0123456789abcdef")
        services.restart_exited_services()

    assert service.log_file.read_text() == "bcdef"
