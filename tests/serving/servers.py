"""Real servers on free loopback ports, in the tests' own process."""

import time
from contextlib import contextmanager
from datetime import timedelta
from threading import Thread

import httpx
import uvicorn

from tagcast.ingestion.synthetic import START
from tagcast.serving.access import AccessPolicy
from tagcast.serving.app import create_app
from tagcast.serving.launcher import create_listener, get_listener_url
from tagcast.serving.server import Server

TOKEN = "the-token-of-the-tests"
AUTH_HEADERS = {"Authorization": f"Bearer {TOKEN}"}
AUTHOR = "demo_water1"
DRAFT = "clean drinking water for every family"
# After every post of the trained workspaces.
LATER = START + timedelta(weeks=3)


class Client(httpx.Client):
    def __init__(self, url, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=url, headers=headers, trust_env=False, timeout=120)
        self.url = url

    def suggest(self, text=DRAFT, user=AUTHOR, **fields):
        draft = {"text": text, "user": user, "at": LATER.isoformat(), **fields}
        return self.post("/v1/suggest", json=draft).raise_for_status().json()

    def get_tags(self, *args, **fields):
        return [suggestion["tag"] for suggestion in self.suggest(*args, **fields)["suggestions"]]

    def send_posts(self, body):
        return self.post("/v1/posts", json=body, headers=AUTH_HEADERS)


@contextmanager
def run_test_server(workspace, model="best", **policy_fields):
    """Yield a client. The socket is on loopback, whatever `listen_address` the policy has."""
    app = create_app(Server(workspace, AccessPolicy(TOKEN, **policy_fields), model))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
    with create_listener("127.0.0.1", 0) as listener:
        url = get_listener_url("127.0.0.1", listener)
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive(), timeout_seconds=600)
            with Client(url) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def wait_until(condition, timeout_seconds=60):
    """Return the first true result of `condition`. The timeout only ends a failing test."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is false after {timeout_seconds} s"
        time.sleep(0.05)
    return result


def create_post(text, id="1", user=AUTHOR, **fields):
    return {"id": id, "user": user, "created_at": LATER.isoformat(), "text": text, **fields}
