"""The services of docker/compose.yaml, run natively on loopback, with S3.

Each has its own directory instead of a container, and shares only the volumes that it mounts.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import psutil
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from tagcast.errors import TagcastError
from tagcast.orchestration.airflow_home import get_dags_directory
from tests.orchestration import compose
from tests.orchestration.processes import find_free_ports, wait_until
from tests.orchestration.scenario import CONNECTION

HOST = "127.0.0.1"
INNER_PORTS = {"postgres": 5432, "redis": 6379, "mlflow": 5000, "airflow-api": 8080, "server": 8000}
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    **{name: os.environ[name] for name in ("HOME", "PYTHONPATH") if name in os.environ},
    **CONNECTION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    # The services share one machine's cores, and a dead worker should be detected soon.
    "OMP_NUM_THREADS": "1",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "45",
}


class Cluster:
    def __init__(self, directory, supervisor):
        self.directory, self._supervisor = directory, supervisor
        self.extra_variables = {}
        *ports, s3_port = find_free_ports(len(INNER_PORTS) + 1)
        self.ports = dict(zip(INNER_PORTS, ports, strict=True)) | {"s3": s3_port}
        settings = {
            "TAGCAST_PORT": self.ports["server"],
            "AIRFLOW_PORT": self.ports["airflow-api"],
            "MLFLOW_PORT": self.ports["mlflow"],
            "TAGCAST_ARTIFACT_ROOT": "s3://tagcast/artifacts",
            "AWS_ENDPOINT_URL": self.get_url("s3"),
            "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        env_file = directory / ".env"
        env_file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self.settings = compose.write_secrets(env_file)
        self.services = compose.read_services(env_file)
        # It must answer from the database and the artifact root alone.
        self.services["server"]["volumes"] = []

    def get_url(self, service):
        return f"http://{HOST}:{self.ports[service]}"

    def build_environment(self, service, name=None):
        configured = self.services[service]["environment"].items()
        variables = {
            key: self._translate_to_host(value, name or service)
            for key, value in configured
            if value
        }
        return variables | ENVIRONMENT | self.extra_variables

    def start_service(self, service, *options, name=None):
        name = name or service
        root = self.directory / "containers" / name
        for mount in self.services[service].get("volumes", []):
            volume, target = (
                self.directory / "volumes" / mount["source"],
                root / mount["target"][1:],
            )
            volume.mkdir(parents=True, exist_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.exists():
                target.symlink_to(volume)
        (root / "data/airflow").mkdir(parents=True, exist_ok=True)
        command = [
            self._translate_to_host(argument, name)
            for argument in self.services[service]["command"]
        ]
        return self._supervisor.start_service(
            name, [*command, *options], self.build_environment(service, name)
        )

    def start_worker(self, service, name, *options):
        """Start a Celery worker with a unique host name, as it has in a container."""
        return self.start_service(service, "--celery-hostname", name, *options, name=name)

    def wait_until_healthy(self, service, name=None):
        kind, *arguments = self.services[service]["healthcheck"]["test"]
        arguments = [self._translate_to_host(argument, name or service) for argument in arguments]
        command = ["sh", "-c", *arguments] if kind == "CMD-SHELL" else arguments
        environment = self.build_environment(service, name)

        def is_healthy():
            self._supervisor.restart_exited_services()
            return subprocess.run(command, env=environment, capture_output=True).returncode == 0

        wait_until(is_healthy, f"{name or service} to be healthy")

    def kill_service(self, service):
        """Kill all its processes at once, as a power failure would."""
        processes = service.list_processes()
        for stop in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    stop(process)
        with pytest.raises(TagcastError, match="status -9"):
            self._supervisor.wait_for_exit(service)

    def run_tagcast(self, *arguments):
        environment = self.build_environment("trainer")
        return subprocess.run(["tagcast", *arguments], env=environment, capture_output=True)

    def start_s3(self):
        key, secret = self.settings["AWS_ACCESS_KEY_ID"], self.settings["AWS_SECRET_ACCESS_KEY"]
        directory, keys = self.directory / "s3", [{"accessKey": key, "secretKey": secret}]
        directory.mkdir()
        identity = {"name": "tagcast", "credentials": keys, "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        options = dict(zip([*parts, "s3.port.grpc"], find_free_ports(7), strict=True)) | {
            "dir": directory,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "s3": "true",
            "volume.max": 64,
            "s3.config": directory / "s3.json",
            "s3.port": self.ports["s3"],
            "s3.port.iceberg": 0,
        }
        flags = [f"-{name}={value}" for name, value in options.items()]
        self._supervisor.start_service("s3", ["weed", "server", *flags], ENVIRONMENT)
        client = boto3.client(
            "s3",
            region_name="us-east-1",
            endpoint_url=self.get_url("s3"),
            aws_access_key_id=key,
            aws_secret_access_key=secret,
        )

        def create_bucket():
            self._supervisor.restart_exited_services()
            with suppress(BotoCoreError, ClientError):
                return client.create_bucket(Bucket="tagcast")

        wait_until(create_bucket, "S3")
        return client

    @contextmanager
    def run_postgres(self):
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path())
        # PostgreSQL refuses to run as root.
        owner = "postgres" if os.geteuid() == 0 else None
        password, port = self.settings["POSTGRES_PASSWORD"], self.ports["postgres"]

        def run_program(program, *arguments, **options):
            command = [programs / program, *arguments]
            subprocess.run(command, user=owner, cwd="/", check=True, text=True, **options)

        with tempfile.TemporaryDirectory(prefix="tagcast-postgres-") as directory:
            data, password_file = f"{directory}/data", Path(directory, "password")
            password_file.write_text(password)
            if owner:
                shutil.chown(directory, owner)
            login = ["-U", "tagcast", "--auth=scram-sha-256", f"--pwfile={password_file}"]
            run_program("initdb", "-D", data, "-E", "UTF8", "--no-sync", *login)
            listen = f"-h {HOST} -p {port} -k {directory}"
            run_program("pg_ctl", "start", "-w", "-D", data, "-l", f"{directory}/log", "-o", listen)
            try:
                script = (
                    "CREATE DATABASE tagcast;\nCREATE DATABASE tagcast_de;\n"
                    + (compose.DOCKER_DIRECTORY / "databases.sql").read_text()
                )
                run_program(
                    "psql", f"postgresql://tagcast:{password}@{HOST}:{port}/postgres", input=script
                )
                yield
            finally:
                run_program("pg_ctl", "stop", "-D", data, "-m", "immediate")

    def _translate_to_host(self, text, name):
        """Replace the paths and URLs of the container `name` by those on this host."""
        for service, inner in INNER_PORTS.items():
            port = self.ports[service]
            if text == str(inner):
                return str(port)
            for host in (service, HOST):
                text = text.replace(f"{host}:{inner}/", f"{HOST}:{port}/")
            text = text.replace(f"{service}:{inner}", f"{HOST}:{port}")
            text = text.replace(f"--port {inner}", f"--port {port}")
        return (
            text.replace("0.0.0.0", HOST)
            .replace("$(hostname)", name)
            .replace("redis-cli", f"redis-cli -p {self.ports['redis']}")
            .replace("/data/", f"{self.directory}/containers/{name}/data/")
            .replace("/opt/tagcast/dags", str(get_dags_directory()))
        )
