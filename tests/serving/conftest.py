import shutil

import pytest

from tagcast.serving.server import Server
from tests.serving.servers import run_test_server


@pytest.fixture(scope="module")
def read_only_client(trained_workspace):
    """A client of a server whose workspace must not be changed."""
    with run_test_server(trained_workspace) as client:
        yield client


@pytest.fixture
def client(workspace_copy):
    with run_test_server(workspace_copy) as client:
        yield client


@pytest.fixture(scope="module")
def erasure_task_disabled():
    """Erasures stay pending, as they do while training holds the workspace's lock."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Server, "_finish_erasures", lambda _: None)
        yield


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
