import re
from datetime import timedelta

import polars as pl
import pytest
from playwright.sync_api import expect

from tagcast.services.ingest import create_ingestor
from tagcast.services.monitor import run_monitor
from tagcast.workspace.paths import Workspace
from tests.serving.dashboard.helpers import INJECTED_HTML
from tests.serving.servers import LATER, run_test_server
from tests.workspaces import COMMUNITY, build_once, copy_workspace

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def live_workspace(retrained_workspace, tmp_path_factory):
    """Read-only. Has live posts, a held batch and a rejected row, with HTML in every user field."""

    def build_workspace(directory):
        workspace = copy_workspace(retrained_workspace, directory)
        ingestor, posts = create_ingestor(workspace), COMMUNITY.generate_posts(3).head(400)
        html_posts = posts.tail(60).with_columns(
            id="m" + pl.col("id"),
            user=pl.lit(INJECTED_HTML),
            text=pl.col("text") + f" {INJECTED_HTML} #Otters",
        )
        future_post = html_posts.head(1).with_columns(
            text=pl.lit(INJECTED_HTML), created_at=LATER + timedelta(10**5)
        )
        ingestor.ingest_chunks([posts, html_posts, future_post], INJECTED_HTML, live=True)
        untagged_posts = COMMUNITY.generate_posts(4).with_columns(
            pl.col("text").str.replace_all("#", "")
        )
        assert ingestor.ingest_chunks([untagged_posts], INJECTED_HTML).held
        run_monitor(workspace)
        workspace.close()

    return Workspace.open(build_once(tmp_path_factory, "live", build_workspace))


@pytest.fixture(scope="module")
def shared_client(live_workspace):
    """A client of a server whose workspace must not be changed."""
    with run_test_server(live_workspace) as client:
        yield client


@pytest.fixture
def workspace(live_workspace, tmp_path):
    return copy_workspace(live_workspace, tmp_path / "workspace")


@pytest.fixture
def client(workspace):
    with run_test_server(workspace) as client:
        yield client


@pytest.fixture
def empty_workspace(tmp_path):
    return Workspace.ensure(tmp_path / "empty")


@pytest.fixture
def empty_client(empty_workspace):
    with run_test_server(empty_workspace) as client:
        yield client


@pytest.fixture(scope="module")
def browser_context(browser):
    """Shared by a module's tests, so that Plotly is compiled once."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(60_000)
        yield context


@pytest.fixture
def page(browser_context, request):
    """A page on which a script error, a dialog or an external request fails the test."""
    # The server is set up first, so that it stops only after the page has closed.
    for name in {"client", "empty_client"}.intersection(request.fixturenames):
        request.getfixturevalue(name)
    browser_context.clear_cookies()
    errors, requested_urls = [], []

    def record_console_message(message):
        # Chromium also logs an error for the status of a page that rejects a form.
        if message.type == "error" and not re.search(r"status of (409|422)", message.text):
            errors.append(message.text)

    with browser_context.new_page() as page:
        page.on("console", record_console_message)
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requested_urls.append(request.url))
        yield page
    assert errors == []
    local_url_pattern = re.compile(r"(blob:)?http://127\.0\.0\.1:\d+/(?!injected)|data:")
    assert [url for url in requested_urls if not local_url_pattern.match(url)] == []
