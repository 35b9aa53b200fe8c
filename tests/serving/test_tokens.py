"""Scoped tokens: each scope against each route, author binding, revocation and rate limits."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pytest
from fastapi.routing import iter_route_contexts

from tagcast.errors import ConflictError, NotFoundError, TagcastError, TransientError
from tagcast.serving import credential_cache
from tagcast.serving.access import PUBLIC_PATHS, AccessPolicy, is_read_request
from tagcast.serving.app import create_app
from tagcast.serving.rate_limiter import RateLimiter
from tagcast.serving.server import Server
from tagcast.storage.credentials import create_token, read_tokens, revoke_token
from tests.serving.servers import (
    AUTH_HEADERS,
    AUTHOR,
    DRAFT,
    TOKEN,
    Client,
    create_post,
    run_test_server,
    wait_until,
)
from tests.workspaces import copy_workspace, run_cli

SCOPES = ["suggest", "write", "admin"]
# (method, path template): (least scope, URL, JSON body, status when allowed)
API_ROUTES = {
    ("POST", "/v1/suggest"): ("suggest", "/v1/suggest", {"text": DRAFT}, 200),
    ("POST", "/v1/suggest/batch"): ("suggest", "/v1/suggest/batch", {"drafts": []}, 200),
    ("GET", "/api/v2/search"): ("suggest", "/api/v2/search?q=wa", None, 200),
    ("POST", "/v1/posts"): ("write", "/v1/posts", create_post("otters #OtterWatch"), 200),
    ("DELETE", "/v1/posts"): ("write", "/v1/posts?user=nobody&id=1", None, 202),
    ("DELETE", "/v1/users/{user}"): ("admin", "/v1/users/nobody", None, 202),
    ("GET", "/v1/tag-rules"): ("admin", "/v1/tag-rules", None, 200),
    ("PUT", "/v1/tag-rules/{tag}"): ("admin", "/v1/tag-rules/Spam", {"kind": "block"}, 200),
    ("DELETE", "/v1/tag-rules/{tag}"): ("admin", "/v1/tag-rules/Spam", None, 200),
    ("GET", "/metrics"): ("admin", "/metrics", None, 200),
}


@pytest.fixture(scope="module")
def workspace(trained_workspace, tmp_path_factory):
    return copy_workspace(trained_workspace, tmp_path_factory.mktemp("tokens") / "workspace")


@pytest.fixture(scope="module")
def local_client(workspace, erasure_task_disabled):
    with run_test_server(workspace, "recent") as client:
        yield client


@pytest.fixture(scope="module")
def create_client(workspace, local_client):
    """Returns a function that creates a token, and a client that sends it."""
    names = (f"token{number}" for number in count())
    clients = []

    def create(scope, **options):
        secret = create_token(workspace.get_store(), next(names), scope, **options)[1]
        clients.append(Client(local_client.url, secret))
        return clients[-1]

    yield create
    for client in clients:
        client.close()


@pytest.mark.parametrize("scope", SCOPES)
def test_each_scope_against_each_api_route(create_client, scope):
    client = create_client(scope)
    for (method, _), (least_scope, url, body, allowed_status) in API_ROUTES.items():
        expected = allowed_status if SCOPES.index(scope) >= SCOPES.index(least_scope) else 403
        assert client.request(method, url, json=body).status_code == expected, (method, url)


def test_every_other_route_needs_admin_and_every_write_needs_a_token(
    workspace, local_client, create_client
):
    app = create_app(Server(workspace, AccessPolicy(TOKEN)))
    routes = {
        (method, route.path_format)
        for route in iter_route_contexts(app.routes)
        for method in route.methods or ()
        if route.path_format not in PUBLIC_PATHS
    }
    assert {route for route in routes if route[1].startswith(("/v1", "/api"))} < set(API_ROUTES)
    assert {("GET", "/data"), ("POST", "/releases/rollback"), *API_ROUTES} <= routes
    scoped_clients = [create_client("suggest"), create_client("write")]
    for method, template in routes:
        path = re.sub(r"\{\w+\}", "1", template)
        if (method, template) not in API_ROUTES:
            assert {client.request(method, path).status_code for client in scoped_clients} == {403}
        if not is_read_request(method, path):
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": "a=b"}):
                assert local_client.request(method, path, headers=headers).status_code == 401, path


def test_bound_token_reads_only_its_author(local_client, create_client):
    client = create_client("suggest", author=f"@{AUTHOR.upper()}")
    expected = local_client.get_tags(user=AUTHOR)
    assert expected != local_client.get_tags(user=None)
    assert client.get_tags(user=None) == client.get_tags(user=AUTHOR.title()) == expected

    for other in ("demo_food1", "nobody", " "):
        draft = {"text": DRAFT, "user": other}
        assert client.post("/v1/suggest", json=draft).status_code == 403
        batch = {"drafts": [{"text": DRAFT}, draft]}
        assert client.post("/v1/suggest/batch", json=batch).status_code == 403


def test_erasing_an_author_deletes_their_tokens(workspace, local_client, create_client):
    local_client.send_posts(create_post("leaving #Goodbye", user="leaver")).raise_for_status()
    client = create_client("suggest", author="leaver")
    local_client.delete("/v1/users/leaver", headers=AUTH_HEADERS).raise_for_status()
    assert "leaver" not in {token.author for token in read_tokens(workspace.get_store()).values()}
    assert client.post("/v1/suggest", json={"text": ""}).status_code == 401


def test_token_is_shown_once_stored_hashed_and_revocable(workspace, local_client):
    created = run_cli(workspace, "tokens", "create", "composer", "--scope", "write")
    secret = created.pop("token")
    assert created in run_cli(workspace, "tokens", "list")
    files = workspace.state_directory.glob("tagcast.db*")
    assert not any(secret.encode() in file.read_bytes() for file in files)
    with pytest.raises(ConflictError, match="'composer' exists"):
        run_cli(workspace, "tokens", "create", "composer")

    with Client(local_client.url, secret) as client:
        assert client.get_tags()
        assert client.post("/sign-in", data={"token": secret}).status_code == 401
        run_cli(workspace, "tokens", "revoke", "composer")
        wait_until(lambda: client.post("/v1/suggest", json={"text": ""}).status_code == 401)
    with pytest.raises(NotFoundError, match="no token named 'composer'"):
        run_cli(workspace, "tokens", "revoke", "composer")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "name must have 1 to 500"),
        (["a", "--user", "@"], "handle must have 1 to 500"),
        (["a", "--scope", "write", "--user", "ana"], "only a suggest token"),
    ],
)
def test_invalid_token_is_refused(workspace, arguments, message):
    with pytest.raises(TagcastError, match=message):
        run_cli(workspace, "tokens", "create", *arguments)


def test_rate_limit_applies_to_one_token_and_counts_each_draft(create_client):
    limited, other = create_client("suggest", rate_limit=2), create_client("suggest", rate_limit=2)
    responses = [limited.post("/v1/suggest", json={"text": ""}) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert 1 <= int(responses[-1].headers["retry-after"]) <= 30

    assert other.post("/v1/suggest/batch", json={"drafts": [{"text": ""}] * 10}).status_code == 200
    assert int(other.post("/v1/suggest", json={"text": ""}).headers["retry-after"]) > 200


def test_rate_limiters_share_a_bucket_that_refills(workspace, tmp_path, monkeypatch):
    token = create_token(workspace.get_store(), "refilled", "suggest", rate_limit=7)[0]
    shared_file, now = tmp_path / "limits", 1000.0
    shared_file.touch()
    monkeypatch.setattr("tagcast.serving.rate_limiter.monotonic", lambda: now)
    limiters = [RateLimiter(shared_file), RateLimiter(shared_file)]

    waits = [limiters[number % 2].acquire(token) for number in range(8)]
    assert waits == [0] * 7 + [pytest.approx(60 / 7, abs=0.01)]
    now += 9
    assert [limiter.acquire(token) > 0 for limiter in limiters] == [False, True]
    now += 3600
    assert sum(limiters[0].acquire(token) == 0 for _ in range(20)) == 7


def test_token_outlasts_an_unresponsive_database_and_is_then_rechecked(workspace, monkeypatch):
    token, secret = create_token(workspace.get_store(), "outage", "suggest")
    is_responsive = Event()

    def get_store():
        is_responsive.wait(60)
        return workspace.get_store()

    async def check_outage():
        cache = credential_cache.CredentialCache(get_store)
        is_responsive.set()
        assert await cache.find_token(secret) == token

        is_responsive.clear()
        monkeypatch.setattr(credential_cache, "_REFRESH_TIMEOUT_SECONDS", 0.01)
        with pytest.raises(TransientError, match="cannot be verified"):
            await cache.find_token(f"{secret}x")
        assert await cache.find_token(secret) == token

        revoke_token(workspace.get_store(), "outage")
        monkeypatch.undo()
        is_responsive.set()
        async with asyncio.timeout(60):
            while await cache.find_token(secret):
                await asyncio.sleep(0.05)

    with ThreadPoolExecutor(1) as pool:  # Playwright may own this thread's event loop.
        pool.submit(asyncio.run, check_outage()).result()
