import json
import shutil
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import time_machine

from tagcast.ingestion.crawlers import client
from tagcast.services.crawl import crawl_source
from tagcast.workspace.paths import Workspace
from tests.crawlers.servers import BlueskyServer, MastodonServer, XServer


class CrawlEnvironment:
    """A workspace whose sources are all mock servers."""

    def __init__(self, root):
        self.workspace = Workspace(root)
        self.store = self.workspace.get_store()

    def write_params(self, *sources, **limits):
        assert all(source["base_url"].startswith("http://127.0.0.1:") for source in sources)
        stream_urls = filter(None, (source.get("jetstream_url") for source in sources))
        assert all(url.startswith("ws://127.0.0.1:") for url in stream_urls)
        self.default_source = sources[0]["name"]
        params = json.dumps({"sources": sources, "crawl": limits}, default=str)
        (self.workspace.root / "params.yaml").write_text(params)

    def run_crawl(self, name=None, **options):
        return crawl_source(self.workspace, name or self.default_source, **options)

    def read_texts(self):
        return self.store.read_posts()["text"].to_list()


@pytest.fixture(scope="session")
def empty_workspace(tmp_path_factory):
    """A workspace with a migrated database, which is faster to copy than to create."""
    workspace = Workspace(tmp_path_factory.mktemp("empty-workspace"))
    workspace.get_store().close()
    return workspace


@pytest.fixture
def create_environment(tmp_path, empty_workspace):
    environments = []

    def create():
        root = shutil.copytree(empty_workspace.root, tmp_path / f"workspace-{len(environments)}")
        environments.append(CrawlEnvironment(root))
        return environments[-1]

    yield create
    for environment in environments:
        environment.store.close()


@pytest.fixture
def environment(create_environment):
    return create_environment()


@pytest.fixture(autouse=True)
def sleep_durations(monkeypatch):
    """Record the client's retry delays, in seconds, instead of sleeping."""
    sleep_durations = []
    clock = SimpleNamespace(sleep=sleep_durations.append, time=time.time, monotonic=time.monotonic)
    monkeypatch.setattr(client, "time", clock)
    return sleep_durations


@pytest.fixture(autouse=True)
def skip_batch_checks(monkeypatch):
    """Skip the batch checks, which are slower than the crawls. The CLI's tests run them."""
    monkeypatch.setattr("tagcast.ingestion.ingestor.check_batch", lambda *_: [])


@pytest.fixture
def x(monkeypatch):
    with XServer() as server:
        monkeypatch.setenv("X_BEARER_TOKEN", server.token)
        yield server


@pytest.fixture
def mastodon():
    with MastodonServer() as server:
        yield server


@pytest.fixture
def bluesky():
    with BlueskyServer() as server:
        yield server


@pytest.fixture(params=["x", "mastodon", "bluesky"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def clock():
    """A running clock that `clock.shift` and `clock.move_to` set, for the mock servers too."""
    with time_machine.travel(datetime.now(UTC)) as traveller:
        yield traveller
