"""The nginx recipes of the docs, and nginx's defaults, in front of a loopback server."""

import shutil
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from tagcast.storage.credentials import create_token, revoke_token
from tests.examples import CHECKOUT, list_code_blocks, read_example
from tests.serving.servers import AUTH_HEADERS, DRAFT, TOKEN, run_test_server, wait_until

HOSTNAME = "social.example"
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen unix:nginx.sock;
        location @mastodon {{ return 200 "from Mastodon"; }}
        {locations}
    }}
}}
"""


@pytest.fixture
def upstream(workspace_copy):
    with run_test_server(workspace_copy, "recent", allowed_hosts=frozenset({HOSTNAME})) as client:
        yield client


@pytest.fixture
def run_nginx(upstream, tmp_path, monkeypatch):
    """Returns a context manager that runs nginx with `locations`, and yields its client."""
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        pytest.skip("nginx is not installed")
    monkeypatch.chdir(tmp_path)  # An absolute path may be too long for a Unix socket.

    @contextmanager
    def run(locations):
        locations = locations.replace("http://127.0.0.1:8000", upstream.url)
        (tmp_path / "nginx.conf").write_text(NGINX_CONFIG.format(locations=locations))
        command = [nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        transport = httpx.HTTPTransport(uds="nginx.sock")
        with (
            subprocess.Popen(command) as process,
            httpx.Client(base_url=f"http://{HOSTNAME}", transport=transport, timeout=60) as client,
        ):
            try:
                wait_until((tmp_path / "nginx.pid").exists)
                yield client
            finally:
                process.terminate()

    return run


def test_default_nginx_settings_expose_nothing(run_nginx):
    with run_nginx("location / { proxy_pass http://127.0.0.1:8000; }") as client:
        assert client.get("/healthz").status_code == 200
        assert client.get("/data").status_code == 401
        assert client.post("/v1/suggest", json={"text": DRAFT}).status_code == 401


def test_proxy_recipe_serves_tokens_and_sessions(run_nginx):
    with run_nginx(read_example("docs/api.md", "Behind a proxy")) as client:
        draft = {"text": DRAFT}
        assert client.post("/v1/suggest", json=draft).status_code == 401
        assert client.post("/v1/suggest", json=draft, headers=AUTH_HEADERS).status_code == 200

        client.headers["Origin"] = f"http://{HOSTNAME}"
        assert client.post("/sign-in", data={"token": TOKEN}).status_code == 303
        assert client.post("/v1/suggest", json=draft).status_code == 200
        client.post("/sign-out")
        assert client.get("/data").status_code == 401


def test_mastodon_recipe_takes_only_hashtag_searches(run_nginx, workspace_copy):
    recipe = dict(list_code_blocks((CHECKOUT / "docs/compose.md").read_text()))["nginx"]
    secret = create_token(workspace_copy.get_store(), "mastodon", "suggest")[1]
    # The request of Mastodon's web client.
    url = "/api/v2/search?type=hashtags&q=cleanw&resolve=false&limit=4&exclude_unreviewed=true"
    headers = {"Authorization": "Bearer a-mastodon-token", "Origin": "https://client.example"}
    with run_nginx(recipe.replace("TOKEN", secret)) as client:
        response = client.get(url, headers=headers)
        assert response.headers["access-control-allow-origin"] == "*"
        assert response.json()["hashtags"][0] == {
            "id": "cleanwater",
            "name": "CleanWater",
            "url": f"http://{HOSTNAME}/tags/cleanwater",
            "history": [],
        }
        assert client.options(url).text == "from Mastodon"
        assert client.get("/api/v2/search?q=cleanw").text == "from Mastodon"
        revoke_token(workspace_copy.get_store(), "mastodon")
        wait_until(lambda: client.get(url).text == "from Mastodon")
