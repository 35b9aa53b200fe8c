"""Runs services in a child process, so that they block no request and import nothing here.

The function and its arguments are pickled, so the function must be importable by name.
`call_service` waits for the result. `start_job` does not: its `Job` is a file in `state/jobs`,
which every worker reads and which outlives the server.
"""

import fcntl
import io
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Thread
from typing import Any, Literal, Protocol, TypeVar

import psutil
from pydantic import BaseModel

from tagcast.errors import (
    ConflictError,
    TagcastError,
    TransientError,
    deserialize_error,
    serialize_error,
)
from tagcast.filesystem import create_private_directory, write_atomically
from tagcast.workspace.paths import Workspace

Result = TypeVar("Result")

_CHILD_COMMAND = [sys.executable, "-P", "-c", f"import {__name__} as jobs; jobs._execute_call()"]

logger = logging.getLogger(__name__)


class ProgressCallback(Protocol):
    """Receives a job's current step and, if it is known, the completed `fraction` in [0, 1]."""

    def __call__(self, message: str, fraction: float | None = None) -> None: ...


class Job(BaseModel):
    """The state of a background job.

    Attributes:
        message: The last progress message.
        fraction: The last reported progress in [0, 1], if there is one.
        result: The function's return value as JSON, once `status` is "succeeded".
        error: The error message, once `status` is "failed".
    """

    name: str
    status: Literal["running", "succeeded", "failed"] = "running"
    started_at: datetime
    finished_at: datetime | None = None
    message: str = ""
    fraction: float | None = None
    result: Any = None
    error: str | None = None


def call_service(
    function: Callable[..., Result],
    *args: Any,
    timeout_seconds: float | None = None,
    **kwargs: Any,
) -> Result:
    """Call `function(*args, **kwargs)` in a child process and return its result.

    Raises:
        TagcastError: The function's error, with the category that `serialize_error` keeps.
        TransientError: The child was killed, crashed, or ran for over `timeout_seconds`.
    """
    call = _pickle_call(function, args, kwargs)
    try:
        child = subprocess.run(
            _CHILD_COMMAND, input=call, stdout=subprocess.PIPE, timeout=timeout_seconds
        )
    except subprocess.TimeoutExpired:
        raise TransientError(f"the operation timed out after {timeout_seconds:g} s") from None
    if child.returncode != 0:
        cause = "was killed" if child.returncode < 0 else "crashed; see the server's log"
        raise TransientError(f"the operation's process {cause} (exit status {child.returncode})")
    result, error = pickle.loads(child.stdout)
    if error is not None:
        raise deserialize_error(error)
    return result


def start_job(
    workspace: Workspace, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Job:
    """Start `function(*args, report_progress=ProgressCallback, **kwargs)` in a child process.

    Args:
        name: The job's identifier, which is used as a file name. The job replaces a finished
            job of the same name.
        function: Its return value is stored as JSON, so it must not contain the text of posts.

    Raises:
        ConflictError: A job called `name` is running.
    """
    job, job_file = Job(name=name, started_at=datetime.now(UTC)), _get_job_file(workspace, name)
    call = _pickle_call(_execute_job, (job, job_file, function, args, kwargs), {})
    with workspace.lock("jobs"), job_file.with_suffix(".lock").open("a") as lock_file:
        _check_not_running(workspace, name)
        # The child inherits the lock, and the operating system releases it when the child exits.
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        _write_job(job, job_file)
        child = subprocess.Popen(
            _CHILD_COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[lock_file.fileno()],
        )
        lock_file.truncate(0)
        lock_file.write(str(child.pid))
    Thread(target=child.communicate, args=[call], name=f"job-{name}", daemon=True).start()
    return job


def get_job(workspace: Workspace, name: str) -> Job | None:
    """Return the latest job called `name`. A job whose process died is reported as failed."""
    job_file = _get_job_file(workspace, name)
    with job_file.with_suffix(".lock").open("a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            is_process_alive = False
        except BlockingIOError:
            is_process_alive = True
        try:
            job = Job.model_validate_json(job_file.read_bytes())
        except FileNotFoundError:
            return None
    if job.status == "running" and not is_process_alive:
        job.status, job.error = "failed", "the job's process was stopped before it finished"
    return job


def cancel_job(workspace: Workspace, name: str) -> None:
    """Kill the job `name` and its descendants, if it is running. It is then reported as failed."""
    with workspace.lock("jobs"), suppress(psutil.NoSuchProcess):
        job = get_job(workspace, name)
        if job is None or job.status != "running":
            return
        pid = int(_get_job_file(workspace, name).with_suffix(".lock").read_text())
        process = psutil.Process(pid)
        # The pid may be that of another container which shares the workspace.
        if process.cmdline()[1:] != _CHILD_COMMAND[1:]:
            raise ConflictError(f"the job {name!r} runs on another host; cancel it there")
        processes = [process, *process.children(recursive=True)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes[:1], timeout=10)


def delete_job(workspace: Workspace, name: str) -> None:
    """Delete the record of the finished job `name`. Raises `ConflictError` if it is running."""
    with workspace.lock("jobs"):
        _check_not_running(workspace, name)
        _get_job_file(workspace, name).unlink(missing_ok=True)


def _check_not_running(workspace: Workspace, name: str) -> None:
    job = get_job(workspace, name)
    if job and job.status == "running":
        raise ConflictError(f"the job {name!r} is still running; try again when it has finished")


def _get_job_file(workspace: Workspace, name: str) -> Path:
    return create_private_directory(workspace.state_directory / "jobs") / f"{name}.json"


def _write_job(job: Job, job_file: Path) -> None:
    write_atomically(job_file, job.model_dump_json(), private=True)


class _CallPickler(pickle.Pickler):
    """Pickles a `Workspace` by its root, without its database connections."""

    def reducer_override(self, value: object) -> Any:
        return (Workspace, (value.root,)) if isinstance(value, Workspace) else NotImplemented


def _pickle_call(function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> bytes:
    """Pickle this process's import path, followed by the call."""
    stream = io.BytesIO()
    for value in (sys.path, (function, args, kwargs)):
        _CallPickler(stream).dump(value)
    return stream.getvalue()


def _execute_call() -> None:
    """In the child: read a call from standard input, and write (result, error) to its output."""
    # Whatever the function or its own children print goes to the server's log.
    result_stream = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.path[:] = pickle.load(sys.stdin.buffer)
    function, args, kwargs = pickle.load(sys.stdin.buffer)
    with suppress(BrokenPipeError), result_stream:  # The server may have stopped meanwhile.
        try:
            pickle.dump((function(*args, **kwargs), None), result_stream)
        except (TagcastError, OSError) as error:
            pickle.dump((None, serialize_error(error)), result_stream)
        except KeyboardInterrupt:  # Ctrl-C reaches the server's whole process group.
            sys.exit(130)


def _execute_job(
    job: Job, job_file: Path, function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]
) -> None:
    def report_progress(message: str, fraction: float | None = None) -> None:
        job.message, job.fraction = message, fraction
        _write_job(job, job_file)

    try:
        job.result = function(*args, report_progress=report_progress, **kwargs)
        job.status = "succeeded"
    except (TagcastError, OSError) as error:
        job.status, job.error = "failed", str(error)
    except Exception as error:
        logger.exception("The job %r failed.", job.name)
        job.status, job.error = "failed", f"unexpected {type(error).__name__}; see the server's log"
    job.finished_at = datetime.now(UTC)
    _write_job(job, job_file)
