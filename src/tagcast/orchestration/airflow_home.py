"""The home directory, secrets and configuration of the Airflow that `tagcast up` runs."""

import base64
import json
import os
import secrets
from pathlib import Path

from tagcast.filesystem import create_private_directory, write_atomically
from tagcast.orchestration.workspace_config import NAMED_WORKSPACE_PREFIX
from tagcast.workspace.paths import Workspace

USERNAME = "admin"
AIRFLOW_DATABASE_URL_VARIABLE = "TAGCAST_AIRFLOW_DATABASE_URL"

# These keep the idle load low. The user's environment may override them.
_TUNING: dict[str, dict[str, object]] = {
    "core": {
        # Three concurrent crawls leave a slot for each other DAG, so a rollback never waits.
        "parallelism": 6,
        "max_active_tasks_per_dag": 3,
        # The default needs a DNS lookup, which is slow on a machine that is offline.
        "hostname_callable": "socket.gethostname",
    },
    "api": {"instance_name": "tagcast", "enable_swagger_ui": False},
    "dag_processor": {
        "parsing_processes": 1,
        "min_file_process_interval": 120,
        "print_stats_interval": 0,
    },
    # A task that was interrupted by Ctrl-C or a suspend is retried within two minutes.
    "scheduler": {"task_instance_heartbeat_timeout": 120, "orphaned_tasks_check_interval": 60},
    "logging": {"colored_console_log": False, "namespace_levels": "http.access=WARNING"},
    # Training may use every core, which slows the API server.
    "workers": {"execution_api_timeout": 30},
}


def get_dags_directory() -> Path:
    """Return the directory of the DAG files: in the installed package, or else in the checkout."""
    package = Path(__file__).parent
    return package / "dags" if (package / "dags").is_dir() else package.parents[2] / "dags"


class AirflowHome:
    """`state/airflow/`. Constructing it creates the directory and any missing secret.

    Attributes:
        password: The password of `USERNAME`.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.path = create_private_directory(workspace.state_directory / "airflow")
        # Airflow would generate a missing file with absolute paths, and a workspace may move.
        (self.path / "airflow.cfg").touch()
        self._passwords_file = self.path / "passwords.json"
        passwords = _load_or_store(self._passwords_file, {USERNAME: secrets.token_hex(10)})
        self.password = passwords[USERNAME]
        keys = {
            "fernet": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "session": secrets.token_hex(32),
            "jwt": secrets.token_hex(64),
        }
        self._keys = _load_or_store(self.path / "keys.json", keys)

    def build_environment(self, host: str, port: int) -> dict[str, str]:
        """Return `os.environ` with this Airflow's settings, and without those of another one."""
        default_database_url = f"sqlite:///{self.path}/airflow.db?timeout=60"
        database_url = os.environ.get(AIRFLOW_DATABASE_URL_VARIABLE) or default_database_url
        required: dict[str, dict[str, object]] = {
            "core": {
                "dags_folder": get_dags_directory(),
                "load_examples": False,
                "dags_are_paused_at_creation": False,
                "fernet_key": self._keys["fernet"],
                "simple_auth_manager_passwords_file": self._passwords_file,
            },
            "database": {"sql_alchemy_conn": database_url},
            "api": {
                "host": host,
                "port": port,
                "base_url": f"http://{host}:{port}",
                "secret_key": self._keys["session"],
            },
            "api_auth": {"jwt_secret": self._keys["jwt"]},
        }
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name.startswith("AIRFLOW_CONN_")
            or not name.startswith(("AIRFLOW_", NAMED_WORKSPACE_PREFIX))
        }
        tuning = {
            name: os.environ.get(name, value)
            for name, value in _convert_to_variables(_TUNING).items()
        }
        return (
            inherited | tuning | _convert_to_variables(required) | {"AIRFLOW_HOME": str(self.path)}
        )


def _convert_to_variables(configuration: dict[str, dict[str, object]]) -> dict[str, str]:
    return {
        f"AIRFLOW__{section}__{option}".upper(): str(value)
        for section, options in configuration.items()
        for option, value in options.items()
    }


def _load_or_store(file: Path, initial_secrets: dict[str, str]) -> dict[str, str]:
    if not file.exists():
        write_atomically(file, json.dumps(initial_secrets), private=True)
    return json.loads(file.read_bytes())
