"""docker/compose.yaml, as Compose itself resolves it."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

DOCKER_DIRECTORY = Path(__file__).parents[2] / "docker"


def find_compose_command():
    for command in (["docker-compose"], ["docker", "compose"]):
        with suppress(FileNotFoundError, subprocess.CalledProcessError):
            subprocess.run([*command, "version"], capture_output=True, check=True)
            return command
    return None


def write_secrets(file):
    subprocess.run([DOCKER_DIRECTORY / "secrets.sh", file], check=True)
    return dict(line.split("=", 1) for line in file.read_text().splitlines())


def run_config(env_file):
    """Run `compose config` with the values of `env_file`, ignoring `os.environ`."""
    options = ["--file", DOCKER_DIRECTORY / "compose.yaml", "--env-file", env_file]
    command = [*find_compose_command(), *options, "config", "--format", "json"]
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def read_services(env_file):
    result = run_config(env_file)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.replace("$$", "$"))["services"]
