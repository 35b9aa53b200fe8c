"""Requests without a scoped token: the admin token, sessions, Host, Origin and proxies."""

import socket
import stat
from datetime import timedelta

import pytest

from tagcast.errors import TagcastError
from tagcast.serving import sessions
from tagcast.serving.access import create_access_policy, get_admin_token
from tagcast.workspace.paths import Workspace
from tests.serving.servers import AUTH_HEADERS, TOKEN, Client, run_test_server

ALLOWED_ORIGIN = "https://app.example"
PUBLIC_PATHS = ["/healthz", "/readyz", "/sign-in", "/widget.js"]
READ_PATHS = [
    "/",
    "/data",
    "/metrics",
    "/openapi.json",
    "/docs",
    "/static/page.js",
    "/try/authors",
    "/v1/tag-rules",
    "/api/v2/search?q=wa",
]


@pytest.fixture(scope="module")
def local_client(trained_workspace):
    origins = frozenset({ALLOWED_ORIGIN})
    with run_test_server(trained_workspace, "recent", allowed_origins=origins) as client:
        yield client


@pytest.fixture(scope="module")
def public_client(trained_workspace):
    policy_fields = {"listen_address": "0.0.0.0", "allowed_hosts": frozenset({"tags.example"})}
    with run_test_server(trained_workspace, "recent", **policy_fields) as client:
        yield client


def test_beyond_loopback_every_read_needs_a_token(local_client, public_client):
    for path in READ_PATHS:
        assert local_client.get(path).status_code == 200, path
        assert public_client.get(path).status_code == 401, path
        assert public_client.get(path, headers=AUTH_HEADERS).status_code == 200, path
    assert public_client.post("/v1/suggest", json={"text": ""}).status_code == 401
    assert {public_client.get(path).status_code for path in PUBLIC_PATHS} == {200}


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded", "X-Real-IP"])
def test_proxied_request_to_loopback_needs_a_token(local_client, header):
    assert local_client.get("/metrics", headers={header: "someone"}).status_code == 401


def test_http_1_0_request_counts_as_proxied(local_client):
    with socket.create_connection(("127.0.0.1", local_client.base_url.port)) as connection:
        connection.sendall(b"GET /metrics HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": f"{ALLOWED_ORIGIN}.other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_unlisted_host_or_origin_is_refused_even_with_the_token(
    local_client, public_client, headers
):
    for client in (local_client, public_client):
        response = client.post("/v1/suggest", json={"text": ""}, headers=AUTH_HEADERS | headers)
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers


def test_listed_host_is_allowed(public_client):
    headers = AUTH_HEADERS | {"Host": "Tags.example:443", "Origin": "https://tags.example:443"}
    assert public_client.get("/metrics", headers=headers).status_code == 200


def test_listed_origin_gets_suggestions_but_neither_pages_nor_the_session(local_client):
    with Client(local_client.url) as browser:
        browser.post("/sign-in", data={"token": TOKEN})
        browser.headers["Origin"] = ALLOWED_ORIGIN
        preflight_headers = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization,content-type",
        }
        responses = [
            browser.options("/v1/posts", headers=preflight_headers),
            browser.post("/v1/suggest", json={"text": ""}),
            browser.get("/v1/tag-rules"),
            browser.get("/v1/tag-rules", headers=AUTH_HEADERS),
            browser.get("/data"),
            browser.post("/releases/pause"),
        ]
    assert [response.status_code for response in responses] == [200, 200, 401, 200, 403, 403]
    for response in responses[:4]:
        assert response.headers["access-control-allow-origin"] == ALLOWED_ORIGIN
        assert "access-control-allow-credentials" not in response.headers


def test_session_opens_the_dashboard_but_not_the_api_writes(public_client):
    with Client(public_client.url) as browser:
        assert browser.post("/sign-in", data={"token": "wrong"}).status_code == 401
        response = browser.post("/sign-in", data={"token": TOKEN, "back": "//other.example"})
        assert response.headers["location"] == "/"
        assert TOKEN not in response.headers["set-cookie"]
        assert browser.get("/data").status_code == 200
        assert browser.delete("/v1/users/ana").status_code == 401


def test_signing_out_invalidates_that_cookie_on_every_replica(tmp_path):
    with (
        run_test_server(Workspace.ensure(tmp_path), listen_address="0.0.0.0") as first,
        run_test_server(Workspace(tmp_path), listen_address="0.0.0.0") as second,
    ):
        cookies = []
        for _ in range(2):
            response = first.post("/sign-in", data={"token": TOKEN})
            cookies.append({"Cookie": response.headers["set-cookie"].partition(";")[0]})
            first.cookies.clear()
        signed_out, other = cookies
        assert second.get("/metrics", headers=signed_out).status_code == 200

        assert first.post("/sign-out", headers=signed_out).status_code == 303

        for replica in (second, first):
            assert replica.get("/metrics", headers=signed_out).status_code == 401
            assert replica.post("/releases/pause", headers=signed_out).status_code == 401
            assert replica.get("/metrics", headers=other).status_code == 200


def test_sign_in_link_starts_a_session_until_it_expires(public_client, monkeypatch):
    signer = sessions.SessionSigner(TOKEN)
    path = signer.create_sign_in_path()
    with Client(public_client.url) as browser:
        foreign_path = sessions.SessionSigner("the-token-of-another-server").create_sign_in_path()
        for invalid_path in (foreign_path, "/sign-in?code=", "/sign-in?code=%00.é.é"):
            assert browser.get(invalid_path).status_code == 401
        code_as_cookie = {"Cookie": f"{signer.cookie_name}={path.partition('=')[2]}"}
        assert browser.get("/metrics", headers=code_as_cookie).status_code == 401

        response = browser.get(path, headers={"X-Forwarded-Proto": "https"})
        assert "Secure" in response.headers["set-cookie"]
        browser.cookies.clear()
        assert browser.get(path).headers["location"] == "/"
        assert browser.get("/metrics").status_code == 200

        browser.cookies.clear()
        monkeypatch.setattr(sessions, "SIGN_IN_LINK_LIFETIME", timedelta(seconds=-1))
        assert "expired" in browser.get(path).text
        assert browser.get("/metrics").status_code == 401


def test_admin_token_is_generated_once_and_is_private(tmp_path, monkeypatch):
    monkeypatch.delenv("TAGCAST_TOKEN", raising=False)
    workspace = Workspace(tmp_path)
    token = get_admin_token(workspace)
    assert get_admin_token(workspace) == token != get_admin_token(Workspace(tmp_path / "other"))
    assert stat.S_IMODE((workspace.state_directory / "token").stat().st_mode) == 0o600

    monkeypatch.setenv("TAGCAST_TOKEN", "short")
    with pytest.raises(TagcastError, match="at least 16"):
        get_admin_token(workspace)


def test_policy_is_read_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TAGCAST_TOKEN", TOKEN)
    monkeypatch.setenv("TAGCAST_ALLOWED_HOSTS", "A.example, b.example:8443,")
    monkeypatch.setenv("TAGCAST_ALLOWED_ORIGINS", "https://App.example:443/, http://[::1]:3000,")
    policy = create_access_policy(Workspace(tmp_path), "127.0.0.1")
    assert (policy.admin_token, policy.allowed_hosts) == (TOKEN, {"a.example", "b.example"})
    assert policy.allowed_origins == {"https://app.example", "http://[::1]:3000"}

    for origin in ("*", "null", "app.example", "https://*.example", "https://app.example/compose"):
        monkeypatch.setenv("TAGCAST_ALLOWED_ORIGINS", origin)
        with pytest.raises(TagcastError, match="TAGCAST_ALLOWED_ORIGINS must list origins"):
            create_access_policy(Workspace(tmp_path), "127.0.0.1")
