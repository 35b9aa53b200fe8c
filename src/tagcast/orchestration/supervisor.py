"""Runs services as child processes, restarts those that exit, and stops all their descendants."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from tagcast.errors import TagcastError

# Each service has its own session, so that Ctrl-C reaches only the supervisor. This shell stops
# the service when its standard input closes, which happens even if the supervisor is killed.
_WATCHDOG = ["/bin/sh", "-c", 'exec 3<&0; (read _ <&3; kill 0) & exec "$@" </dev/null 3<&-', "sh"]
# A service that exits sooner is not restarted, which prevents a crash loop.
_MIN_UPTIME_SECONDS = 60
_STOP_TIMEOUT_SECONDS = 8
_MAX_LOG_BYTES = 10_000_000


class Service:
    """A command that runs in its own session and appends its output to `log_file`."""

    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], log_file: Path
    ) -> None:
        self.name, self.log_file = name, log_file
        self._command, self._environment = command, environment
        self.start()

    def start(self) -> None:
        """Start a new process."""
        with self.log_file.open("ab") as log_stream:
            self.process = subprocess.Popen(
                [*_WATCHDOG, *self._command],
                stdin=subprocess.PIPE,
                stdout=log_stream,
                stderr=log_stream,
                env=self._environment,
                start_new_session=True,
            )
        self.start_time = time.monotonic()

    def list_processes(self) -> list[psutil.Process]:
        """Return the session's live processes. Airflow's tasks leave the process group."""
        processes = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_in_session = os.getsid(process.pid) == self.process.pid
                if is_in_session and process.status() != psutil.STATUS_ZOMBIE:
                    processes.append(process)
        return processes

    def create_exit_error(self) -> TagcastError:
        """Return an error with the exit status and the last lines of the log."""
        lines = self.log_file.read_text("utf-8", errors="replace").splitlines()[-8:]
        status = f"{self.name} exited with status {self.process.returncode}"
        return TagcastError("\n  ".join([f"{status}. {self.log_file} ends:", *lines]))


class Supervisor:
    """A context manager that stops its services on exit. Their logs go to `log_directory`."""

    def __init__(self, log_directory: Path) -> None:
        log_directory.mkdir(parents=True, exist_ok=True)
        self._log_directory = log_directory
        self._services: list[Service] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _stop_services(self._services)

    def start_service(
        self, name: str, command: Sequence[str], environment: Mapping[str, str]
    ) -> Service:
        """Start `command`, with its output in `{name}.log`."""
        service = Service(name, command, environment, self._log_directory / f"{name}.log")
        self._services.append(service)
        return service

    def wait_for_exit(self, service: Service) -> None:
        """Wait for a one-off command, and raise a `TagcastError` if its status is nonzero."""
        service.process.wait()
        _stop_services([service])
        self._services.remove(service)
        if service.process.returncode:
            raise service.create_exit_error()

    def restart_exited_services(self) -> list[str]:
        """Restart the services that have exited, return their names, and truncate long logs.

        Raises:
            TagcastError: A service exited within a minute of its start.
        """
        restarted_names = []
        for service in self._services:
            if service.process.poll() is not None:
                if time.monotonic() - service.start_time < _MIN_UPTIME_SECONDS:
                    raise service.create_exit_error()
                _stop_services([service])
                service.start()
                restarted_names.append(service.name)
            with suppress(FileNotFoundError):
                if (log_file := service.log_file).stat().st_size > _MAX_LOG_BYTES:
                    log_file.write_bytes(log_file.read_bytes()[-_MAX_LOG_BYTES // 2 :])
        return restarted_names


def _stop_services(services: list[Service]) -> None:
    def list_processes() -> list[psutil.Process]:
        return [process for service in services for process in service.list_processes()]

    for process in list_processes():
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    while list_processes() and time.monotonic() < deadline:
        time.sleep(0.1)
    while remaining := list_processes():
        for process in remaining:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)
    for service in services:
        service.process.communicate()
