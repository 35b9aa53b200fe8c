"""Services that run in a child process: their results, errors, progress and sudden death."""

import os
import signal
import time

import pytest

from tagcast.errors import ConflictError, NotFoundError, TransientError
from tagcast.serving.jobs import call_service, cancel_job, delete_job, get_job, start_job
from tagcast.workspace.paths import Workspace


def print_and_get_root(workspace, suffix):
    print("error: this line is only output")
    return workspace.root / suffix


def raise_error(error, report_progress=None):
    raise error


def kill_own_process(report_progress=None):
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for_file(file, report_progress):
    report_progress("Training", 0.5)
    while not file.exists():
        time.sleep(0.02)
    return {"release": 2}


def wait_for_job(workspace, condition=lambda job: job.status != "running"):
    deadline = time.monotonic() + 120
    while not condition(job := get_job(workspace, "training")):
        assert time.monotonic() < deadline, job
        time.sleep(0.05)
    return job


def test_call_returns_the_result_whatever_the_service_prints(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.get_store()
    assert call_service(print_and_get_root, workspace, suffix="a") == tmp_path / "a"


def test_call_raises_the_typed_error():
    with pytest.raises(NotFoundError, match=r"^there is no batch 7$"):
        call_service(raise_error, NotFoundError("there is no batch 7"))


def test_killed_or_timed_out_call_is_transient():
    with pytest.raises(TransientError, match="was killed"):
        call_service(kill_own_process)
    with pytest.raises(TransientError, match=r"timed out after 0\.1 s"):
        call_service(time.sleep, 60, timeout_seconds=0.1)


def test_job_reports_progress_and_runs_once_at_a_time(tmp_path):
    workspace, finish_file = Workspace(tmp_path), tmp_path / "finish"
    assert get_job(workspace, "training") is None
    start_job(workspace, "training", wait_for_file, finish_file)
    try:
        job = wait_for_job(Workspace(tmp_path), lambda job: job.message)
        assert (job.status, job.message, job.fraction) == ("running", "Training", 0.5)
        with pytest.raises(ConflictError, match="still running"):
            start_job(workspace, "training", wait_for_file, finish_file)
        with pytest.raises(ConflictError, match="still running"):
            delete_job(workspace, "training")
    finally:
        finish_file.touch()

    job = wait_for_job(workspace)
    assert (job.status, job.result) == ("succeeded", {"release": 2})
    delete_job(workspace, "training")
    assert get_job(workspace, "training") is None


def test_killed_or_cancelled_job_is_failed_and_can_be_started_again(tmp_path):
    workspace = Workspace(tmp_path)
    start_job(workspace, "training", kill_own_process)
    assert "stopped before it finished" in wait_for_job(workspace).error

    start_job(workspace, "training", wait_for_file, tmp_path / "missing")
    cancel_job(workspace, "training")
    assert get_job(workspace, "training").status == "failed"

    start_job(workspace, "training", raise_error, NotFoundError("there are no posts"))
    job = wait_for_job(workspace)
    assert (job.status, job.error) == ("failed", "there are no posts")
