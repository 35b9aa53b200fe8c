import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tagcast.monitoring.webhook import WEBHOOK_URL_VARIABLE
from tests.monitoring.environment import COMMUNITY, MonitorEnvironment, build_state


@pytest.fixture(autouse=True)
def unset_webhook_url(monkeypatch):
    monkeypatch.delenv(WEBHOOK_URL_VARIABLE, raising=False)


@pytest.fixture(scope="session")
def template_directory(tmp_path_factory):
    environment = MonitorEnvironment(tmp_path_factory.mktemp("workspace"))
    environment.add_posts(COMMUNITY.generate_posts(0, 1), live=False)
    environment.promote()
    environment.workspace.close()
    return environment.workspace.root


@pytest.fixture
def environment(template_directory, tmp_path, monkeypatch):
    """Weeks 0 and 1, and release 1, which is not registered in MLflow."""
    for module in ("production", "tracking"):
        monkeypatch.setattr(f"tagcast.services.{module}.sync_aliases", lambda *_: None)
    monkeypatch.setattr(
        "tagcast.pipeline.state_cache.StateCache.build_state", staticmethod(build_state)
    )
    environment = MonitorEnvironment(shutil.copytree(template_directory, tmp_path / "workspace"))
    yield environment
    environment.store.close()


@pytest.fixture
def webhook(unset_webhook_url, monkeypatch):
    """A server that responds with `status`, and records the accepted requests in `payloads`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.payloads.append(body)
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.payloads = 200, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv(
            WEBHOOK_URL_VARIABLE, f"http://127.0.0.1:{server.server_port}/hooks/SECRET"
        )
        yield server
        server.shutdown()
