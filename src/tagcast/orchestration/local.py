"""`tagcast up`: runs Airflow, MLflow and the server for one workspace, on loopback."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeVar

import httpx

from tagcast.errors import TagcastError
from tagcast.orchestration import mlflow_server
from tagcast.orchestration.airflow_home import USERNAME, AirflowHome, get_dags_directory
from tagcast.orchestration.supervisor import Supervisor
from tagcast.services.tracking import open_registry
from tagcast.workspace.inbox import Inbox
from tagcast.workspace.paths import Workspace

T = TypeVar("T")

HOST = "127.0.0.1"
STARTUP_TIMEOUT_SECONDS = 600
# For Airflow's runs and task logs. The decision log is never pruned.
RETENTION = timedelta(days=90)

# -P keeps the working directory off the import path.
_PYTHON_MODULE = [sys.executable, "-P", "-m"]
_AIRFLOW = [*_PYTHON_MODULE, "airflow"]
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PORT_OPTIONS = {"server": "--port", "airflow": "--airflow-port", "mlflow": "--mlflow-port"}
_HEALTH_PATHS = {"server": "/healthz", "mlflow": "/health", "airflow": "/api/v2/monitor/health"}


class Ports(NamedTuple):
    """The TCP port of each service."""

    server: int
    airflow: int
    mlflow: int


class LocalServices:
    """The services of one workspace.

    Attributes:
        urls: The base URL of "server", "airflow" and "mlflow".
        paused_dag_ids: The DAGs that are paused; known once the services are ready.
    """

    def __init__(self, workspace: Workspace, ports: Ports) -> None:
        self._workspace, self._ports = workspace, ports._asdict()
        self.urls = {name: f"http://{HOST}:{port}" for name, port in self._ports.items()}
        if workspace.tracking_uri.startswith(("http://", "https://")):
            self.urls["mlflow"] = str(httpx.URL(workspace.tracking_uri).copy_with(userinfo=b""))
            del self._ports["mlflow"]
        self.airflow_home = AirflowHome(workspace)
        self.inbox_directory = Inbox(workspace.root).create()
        self.log_directory = self.airflow_home.path / "services"
        self.paused_dag_ids: list[str] = []
        self._supervisor = Supervisor(self.log_directory)
        self._started_at = datetime.now(UTC)

    @property
    def runs_mlflow(self) -> bool:
        """False if MLFLOW_TRACKING_URI names a server that is already running."""
        return "mlflow" in self._ports

    def run(self, on_ready: Callable[[], None], print_note: Callable[[str], None]) -> None:
        """Start the services, call `on_ready`, and supervise them until a stop signal arrives."""
        self._workspace.read_params()  # Reports invalid parameters before anything starts.
        with (
            self._lock_exclusively(),
            suppress(KeyboardInterrupt),
            self._supervisor,
            _handle_stop_signals(),
        ):
            self._check_ports()
            print_note("Starting Airflow, MLflow and the server. The first start takes longest.")
            self._start_services(self._build_environment())
            on_ready()
            self._supervise_forever(print_note)

    def fetch_mlflow_runs_url(self) -> str:
        """Return the URL of the workspace's runs in the MLflow started here, or else of MLflow."""
        url = self.urls["mlflow"]
        if self.runs_mlflow:
            with suppress(httpx.HTTPError):
                response = httpx.get(
                    f"{url}/api/2.0/mlflow/experiments/get-by-name",
                    params={"experiment_name": self._workspace.read_params().releases.name},
                    auth=(USERNAME, self.airflow_home.password),
                    trust_env=False,
                    timeout=30,
                )
                experiment = response.raise_for_status().json()["experiment"]
                return f"{url}/#/experiments/{experiment['experiment_id']}/runs"
        return url

    def delete_old_runs(self, cutoff: datetime) -> None:
        """Delete Airflow's runs and task logs from before `cutoff`."""
        for path in sorted((self.airflow_home.path / "logs").rglob("*"), reverse=True):
            if path.is_file() and path.stat().st_mtime < cutoff.timestamp():
                path.unlink()
                with suppress(OSError):
                    os.removedirs(path.parent)
        options = ["--yes", "--skip-archive", "--clean-before-timestamp", cutoff.isoformat()]
        command, environment = [*_AIRFLOW, "db", "clean", *options], self._build_environment()
        supervisor = self._supervisor
        supervisor.wait_for_exit(supervisor.start_service("airflow-clean", command, environment))

    @contextmanager
    def _lock_exclusively(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(self._workspace.lock("up", wait=False))
            except TagcastError:
                root = self._workspace.root
                raise TagcastError(f"`tagcast up` is already running for {root}") from None
            yield

    def _check_ports(self) -> None:
        if len(set(self._ports.values())) < len(self._ports):
            values = ", ".join(
                f"{_PORT_OPTIONS[name]} {port}" for name, port in self._ports.items()
            )
            raise TagcastError(f"each service needs a different port, but got {values}")
        for name, port in self._ports.items():
            try:
                socket.create_server((HOST, port)).close()
            except OSError as error:
                cause = os.strerror(error.errno or 0).lower()
                raise TagcastError(
                    f"cannot listen on port {port}: {cause}; choose another with "
                    f"{_PORT_OPTIONS[name]}"
                ) from None

    def _build_environment(self) -> dict[str, str]:
        environment = self.airflow_home.build_environment(HOST, self._ports["airflow"])
        # Tasks report to Airflow over HTTP, which must bypass a proxy.
        exempt_hosts = environment.get("no_proxy") or environment.get("NO_PROXY")
        no_proxy = ",".join(dict.fromkeys(filter(None, [HOST, exempt_hosts])))
        return environment | {
            "no_proxy": no_proxy,
            "NO_PROXY": no_proxy,
            "TAGCAST_WORKSPACE": str(self._workspace.root),
            **{f"TAGCAST_{name.upper()}_URL": url for name, url in self.urls.items()},
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "PYTHONUNBUFFERED": "1",
        }

    def _start_services(self, environment: dict[str, str]) -> None:
        start = self._supervisor.start_service
        self._workspace.get_store()  # Creates the schema before several processes open it.
        options = self._get_listen_options("server")
        start("server", [*_PYTHON_MODULE, "tagcast", "serve", *options], environment)
        migration = start("airflow-migrate", [*_AIRFLOW, "db", "migrate"], environment)
        if self.runs_mlflow:
            self._start_mlflow(environment)
        self._supervisor.wait_for_exit(migration)
        start("airflow-api", [*_AIRFLOW, "api-server"], environment)
        start("airflow-dags", [*_AIRFLOW, "dag-processor"], environment)
        dags = self._wait_until(self._fetch_parsed_dags)
        self.paused_dag_ids = [dag["dag_id"] for dag in dags if dag["is_paused"]]
        # Started earlier, the scheduler would use the old schedules, and its tasks would find no
        # API server. Its log server would listen on every interface.
        start("airflow-scheduler", [*_AIRFLOW, "scheduler", "--skip-serve-logs"], environment)
        self._wait_until(self._check_health)

    def _start_mlflow(self, environment: dict[str, str]) -> None:
        workspace = self._workspace
        if not workspace.mlflow_database.exists():
            with open_registry(workspace):  # Creates the schema before several processes open it.
                pass
        variables = {
            "MLFLOW_BACKEND_STORE_URI": workspace.tracking_uri,
            "MLFLOW_DEFAULT_ARTIFACT_ROOT": workspace.get_artifact_store().get_uri("runs"),
            "MLFLOW_TRACKING_USERNAME": USERNAME,
            "MLFLOW_TRACKING_PASSWORD": self.airflow_home.password,
        }
        arguments = [str(self.airflow_home.path), *self._get_listen_options("mlflow")]
        command = [*_PYTHON_MODULE, mlflow_server.__name__, *arguments]
        self._supervisor.start_service("mlflow", command, environment | variables)

    def _get_listen_options(self, name: str) -> list[str]:
        return ["--host", HOST, "--port", str(self._ports[name])]

    def _fetch_parsed_dags(self, client: httpx.Client) -> list[dict[str, Any]]:
        """Return Airflow's record of each DAG; empty until it has parsed all since the start."""
        url = self.urls["airflow"]
        login = {"username": USERNAME, "password": self.airflow_home.password}
        token = client.post(f"{url}/auth/token", json=login).raise_for_status().json()
        headers = {"Authorization": f"Bearer {token['access_token']}"}

        def fetch_recent_records(path: str, key: str, time_key: str) -> list[dict[str, Any]]:
            response = client.get(f"{url}/api/v2/{path}", headers=headers).raise_for_status()
            records = response.json()[key]
            return [r for r in records if datetime.fromisoformat(r[time_key]) > self._started_at]

        for error in fetch_recent_records("importErrors", "import_errors", "timestamp"):
            cause = error["stack_trace"].strip().splitlines()[-1]
            raise TagcastError(f"Airflow cannot load {error['filename']}: {cause}")
        dags = fetch_recent_records("dags", "dags", "last_parsed_time")
        expected_ids = {file.stem for file in get_dags_directory().glob("tagcast_*.py")}
        return dags if expected_ids <= {dag["dag_id"] for dag in dags} else []

    def _check_health(self, client: httpx.Client) -> bool:
        responses = {
            name: client.get(self.urls[name] + _HEALTH_PATHS[name]).raise_for_status()
            for name in self._ports
        }
        return responses["airflow"].json()["scheduler"]["status"] == "healthy"

    def _wait_until(self, probe: Callable[[httpx.Client], T]) -> T:
        """Return the first truthy result of `probe`, retrying after HTTP errors."""
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        with httpx.Client(trust_env=False, timeout=30) as client:
            while time.monotonic() < deadline:
                self._supervisor.restart_exited_services()
                with suppress(httpx.HTTPError):
                    if result := probe(client):
                        return result
                time.sleep(0.5)
        raise TagcastError(
            f"the services are not ready after {STARTUP_TIMEOUT_SECONDS} s; their logs are in "
            f"{self.log_directory}"
        )

    def _supervise_forever(self, print_note: Callable[[str], None]) -> None:
        next_cleanup_time = time.time() + 3600
        while True:
            time.sleep(2)
            for name in self._supervisor.restart_exited_services():
                print_note(f"warning: {name} exited and was restarted; see {self.log_directory}")
            if time.time() > next_cleanup_time:
                next_cleanup_time = time.time() + 24 * 3600
                try:
                    self.delete_old_runs(datetime.now(UTC) - RETENTION)
                except (TagcastError, OSError) as error:
                    print_note(f"warning: Airflow's old runs were not deleted: {error}")


def require_airflow() -> None:
    """Raise a `TagcastError` unless the packages of the `airflow` extra are installed."""
    if not all(map(find_spec, ("airflow", "flask_wtf"))):
        raise TagcastError(
            "`tagcast up` needs the `airflow` extra: run `pip install '.[airflow]'` in tagcast's "
            "source directory, or use `tagcast serve` and `tagcast run`, which do not"
        )


@contextmanager
def _handle_stop_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on a stop signal, and ignore further ones during the shutdown."""
    for number in _STOP_SIGNALS:
        is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
