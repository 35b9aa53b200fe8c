import pytest

from tagcast.workspace.paths import Workspace
from tests.crawlers.servers import MastodonServer

pytest.register_assert_rewrite("tests.orchestration.scenario", "tests.orchestration.airflow_api")


@pytest.fixture
def platform():
    with MastodonServer() as server:
        yield server


@pytest.fixture
def noisy_platform():
    with MastodonServer() as server:
        yield server


@pytest.fixture
def empty_workspace(tmp_path):
    return Workspace.ensure(tmp_path / "empty")
