import re

import pytest
from cryptography.fernet import Fernet

from tests.orchestration import compose

needs_compose = pytest.mark.skipif(
    not compose.find_compose_command(),
    reason="Compose is not installed (conda-forge: docker-compose)",
)


@pytest.fixture
def env_file(tmp_path):
    compose.write_secrets(tmp_path / ".env")
    return tmp_path / ".env"


def test_secrets_are_generated_once_and_kept_private(tmp_path):
    file = tmp_path / ".env"
    file.write_text("AIRFLOW_PORT=9090")
    first, other = compose.write_secrets(file), compose.write_secrets(tmp_path / "other")

    assert compose.write_secrets(file) == first
    assert first["AIRFLOW_PORT"] == "9090"
    assert {name for name in first if first[name] == other[name]} == {"TAGCAST_PORT", "MLFLOW_PORT"}
    assert file.stat().st_mode & 0o777 == 0o600
    key = Fernet(first["AIRFLOW_FERNET_KEY"])
    assert key.decrypt(key.encrypt(b"token")) == b"token"


def test_the_image_gets_only_files_that_exist_and_that_dockerignore_allows():
    root, dockerfile = (
        compose.DOCKER_DIRECTORY.parent,
        (compose.DOCKER_DIRECTORY / "Dockerfile").read_text(),
    )
    copied = {
        name for line in re.findall(r"(?m)^COPY (.+) \S+$", dockerfile) for name in line.split()
    }

    assert copied == set(re.findall(r"(?m)^!(.+)$", (root / ".dockerignore").read_text()))
    assert all((root / name).exists() for name in copied)


@needs_compose
def test_every_service_has_a_health_check_and_none_is_published_beyond_loopback(env_file):
    services = compose.read_services(env_file)

    assert [name for name in services if "healthcheck" not in services[name]] == ["init"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {(port["host_ip"], port["published"]) for port in ports} == {
        ("127.0.0.1", published) for published in ("8000", "8080", "5001")
    }


@needs_compose
def test_no_secret_has_a_default(env_file):
    lines = env_file.read_text().splitlines()
    for secret in (line for line in lines if "_PORT=" not in line):
        env_file.write_text("\n".join(line for line in lines if line != secret))
        result = compose.run_config(env_file)
        assert result.returncode != 0
        assert secret.partition("=")[0] in result.stderr
