"""Runs MLflow's server behind its basic authentication, for `tagcast up` and for Compose.

Usage: `python -m tagcast.orchestration.mlflow_server DIRECTORY [options of mlflow server]`. The
login is MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, as for MLflow's clients.
"""

import os
import secrets
import sys
from pathlib import Path

from tagcast.filesystem import create_private_directory, write_atomically

# Without the cache, MLflow computes a slow password hash for each request.
_AUTH_CONFIG = """\
[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:///{database_file}
auth_cache_ttl_seconds = 300
"""


def exec_mlflow_server(directory: Path, options: list[str]) -> None:
    """Replace this process with `mlflow server`, whose user database is created in `directory`."""
    config_file = create_private_directory(directory) / "mlflow_auth.ini"
    database_file = directory.absolute() / "mlflow_auth.db"
    # MLflow sets the password only in an empty database, and a changed one must take effect.
    database_file.unlink(missing_ok=True)
    # configparser interpolates percent signs.
    escaped_path = str(database_file).replace("%", "%%")
    write_atomically(config_file, _AUTH_CONFIG.format(database_file=escaped_path))
    environment = os.environ | {
        "MLFLOW_AUTH_CONFIG_PATH": str(config_file),
        "MLFLOW_AUTH_ADMIN_USERNAME": os.environ["MLFLOW_TRACKING_USERNAME"],
        "MLFLOW_AUTH_ADMIN_PASSWORD": os.environ["MLFLOW_TRACKING_PASSWORD"],
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(32),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    fixed_options = ["--app-name=basic-auth", "--workers=1", "--no-serve-artifacts"]
    command = [sys.executable, "-P", "-m", "mlflow", "server", *fixed_options, *options]
    os.execve(sys.executable, command, environment)


if __name__ == "__main__":
    exec_mlflow_server(Path(sys.argv[1]), sys.argv[2:])
