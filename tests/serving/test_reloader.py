"""A server stays synchronized with the store and the decision log, and survives their failures."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import polars as pl
import pytest

from tagcast.releases.decision_log import create_next_decision
from tagcast.services import production
from tagcast.services.ingest import create_ingestor
from tagcast.serving import reloader
from tagcast.storage.credentials import create_token
from tagcast.storage.erasure import list_erasures
from tagcast.workspace.paths import Workspace
from tests.serving.servers import (
    AUTH_HEADERS,
    AUTHOR,
    LATER,
    create_post,
    run_test_server,
    wait_until,
)
from tests.workspaces import COMMUNITY, copy_workspace


@contextmanager
def generate_load(client):
    """Yield the set of releases in the responses. A failed request fails the block."""
    releases, stop = set(), Event()

    def request_tags():
        while not stop.wait(0.02):
            releases.add(client.suggest()["release"])

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(request_tags) for _ in range(3)]
        try:
            wait_until(lambda: releases)
            yield releases
        finally:
            stop.set()
    for future in futures:
        future.result()


def is_synchronized(client):
    return "tagcast_in_step 1.0" in client.get("/metrics", headers=AUTH_HEADERS).text


def test_promotion_and_rollback_fail_no_request(candidate_workspace, tmp_path):
    workspace = copy_workspace(candidate_workspace, tmp_path / "workspace")
    with run_test_server(workspace) as client, generate_load(client) as releases:
        client.send_posts(create_post("otters #OtterWatch"))
        production.promote(workspace, force_reason="a test")
        wait_until(lambda: 2 in releases)
        assert client.get_tags(prefix="otterw") == ["OtterWatch"]
        production.rollback(workspace)
        wait_until(lambda: client.suggest()["release"] == 1)
        assert client.get_tags(prefix="otterw") == ["OtterWatch"]


def test_replicas_agree_and_a_restart_loses_nothing(client, workspace_copy):
    def get_rankings(replica):
        return [replica.get_tags(model=model, k=10) for model in ("fusion", "amen", "pmhrec")]

    before = get_rankings(client)
    with run_test_server(Workspace(workspace_copy.root)) as other:
        create_ingestor(workspace_copy).add_live_posts(COMMUNITY.generate_posts(2).head(300))
        for number, replica in enumerate([client, other, client]):
            replica.send_posts(create_post(f"clean water #Fresh{number}", str(number)))
        for replica in (client, other):
            wait_until(lambda replica=replica: replica.get_tags(prefix="fresh2") == ["Fresh2"])
        assert get_rankings(other) == get_rankings(client) != before
    with run_test_server(Workspace(workspace_copy.root)) as restarted:
        assert get_rankings(restarted) == get_rankings(client)


def test_old_release_serves_while_the_new_one_fails_to_load(client, workspace_copy):
    log, before = workspace_copy.get_decision_log(), client.suggest()
    working = log.get_champion()
    broken = working.model_copy(
        update={"version": 2, "weights": "missing", "checkpoint": "missing"}
    )
    log.append(
        create_next_decision(
            log.get_latest(), "promoted", "a test", champion=broken, previous=working
        )
    )

    wait_until(lambda: not is_synchronized(client))
    assert client.suggest() == before
    assert "missing" in client.get("/").text
    client.send_posts(create_post("otters #OtterWatch"))
    wait_until(lambda: client.get_tags(prefix="otterw") == ["OtterWatch"])

    log.append(
        create_next_decision(
            log.get_latest(), "rolled_back", "a test", champion=working, previous=None
        )
    )
    wait_until(lambda: is_synchronized(client))


def test_suggestions_and_tokens_work_while_the_database_is_missing(client, workspace_copy):
    secret = create_token(workspace_copy.get_store(), "page", "suggest")[1]
    client.headers["Authorization"] = f"Bearer {secret}"
    before, moved_directory = client.suggest(), workspace_copy.root / "moved"
    moved_directory.mkdir()
    for file in workspace_copy.state_directory.glob("tagcast.db*"):
        file.rename(moved_directory / file.name)
    wait_until(lambda: not is_synchronized(client))

    assert (client.suggest(), client.get("/readyz").status_code) == (before, 200)
    assert client.send_posts(create_post("would be lost #Lost")).status_code == 503
    unknown_token = {"Authorization": f"Bearer {secret}x"}
    assert client.post("/v1/suggest", json={"text": ""}, headers=unknown_token).status_code == 503
    assert not (workspace_copy.state_directory / "tagcast.db").exists()

    for file in sorted(moved_directory.iterdir(), reverse=True):
        file.rename(workspace_copy.state_directory / file.name)
    wait_until(lambda: is_synchronized(client))
    assert client.send_posts(create_post("otters #OtterWatch")).status_code == 200


def test_invalid_params_file_rejects_no_post(client, workspace_copy):
    params = workspace_copy.root / "params.yaml"
    params.write_text("validation: {max_text_lenght: 1000}")
    wait_until(lambda: "max_text_lenght" in client.get("/").text)
    assert client.send_posts(create_post("long " * 300)).status_code == 200

    params.write_text("validation: {max_text_length: 1000}")
    wait_until(lambda: is_synchronized(client))
    assert client.send_posts(create_post("long " * 300, "2")).status_code == 422


@pytest.fixture
def marked_workspace(workspace_copy):
    """The champion's checkpoint contains two posts by "zqxmarker", with the tag #Zqxmarker."""
    posts = pl.DataFrame({"id": ["1", "2"], "text": "zqxmarker plans #Zqxmarker"})
    posts = posts.with_columns(user=pl.lit("zqxmarker"), created_at=LATER)
    create_ingestor(workspace_copy).add_live_posts(posts)
    production.refresh_checkpoints(workspace_copy)
    return workspace_copy


def is_marker_suggested(client):
    return any(
        "Zqxmarker" in client.get_tags("plans", model=model, k=100, prefix=prefix)
        for model in ("fusion", "amen", "pmhrec", "recent")
        for prefix in (None, "zqx")
    )


def test_author_erased_during_training_leaves_every_server_and_then_every_file(marked_workspace):
    def find_files_with_marker():
        files = (file for file in marked_workspace.root.rglob("*") if file.is_file())
        return [file for file in files if b"zqxmarker" in file.read_bytes().lower()]

    def is_cleared():
        return list_erasures(marked_workspace.get_store())[0].cleared_at is not None

    with (
        run_test_server(marked_workspace) as client,
        run_test_server(Workspace(marked_workspace.root)) as replica,
    ):
        assert find_files_with_marker()
        assert is_marker_suggested(client) and is_marker_suggested(replica)
        assert client.suggest(user="zqxmarker")["author_known"]
        with marked_workspace.lock():  # Training holds this lock.
            response = client.delete("/v1/users/@ZqxMarker", headers=AUTH_HEADERS)
            assert (response.status_code, response.json()["posts"]) == (202, 2)
            assert not is_marker_suggested(client)
            assert not client.suggest(user="zqxmarker")["author_known"]
            wait_until(lambda: not is_marker_suggested(replica))
            assert client.send_posts(create_post("#Back", "3", "zqxmarker")).status_code == 422
            with run_test_server(Workspace(marked_workspace.root)) as restarted:
                assert not is_marker_suggested(restarted)
            assert not is_cleared()

        wait_until(is_cleared, timeout_seconds=300)
        assert find_files_with_marker() == []
        erased, unknown, known = (
            client.suggest(user=user, model="recent") for user in ("zqxmarker", "stranger", AUTHOR)
        )
        assert erased == unknown
        assert known["suggestions"] != unknown["suggestions"]


def test_removed_tag_is_hidden_at_once_and_a_slow_rebuild_blocks_nothing(
    marked_workspace, monkeypatch
):
    load_champion, has_loaded, may_return = reloader.load_champion, Event(), Event()

    def load_slowly(*args, **kwargs):
        recommender = load_champion(*args, **kwargs)
        has_loaded.set()
        may_return.wait(120)
        return recommender

    def get_author_tags():
        return client.get_tags("plans", "zqxmarker", model="recent", k=100)

    with run_test_server(marked_workspace) as client, generate_load(client):
        client.send_posts(create_post("otters #OtterWatch", "otters"))
        monkeypatch.setattr(reloader, "load_champion", load_slowly)
        try:
            edits = [create_post("plans #Replaced", id, "zqxmarker") for id in "12"]
            assert client.send_posts(edits).json()["updated"] == 2
            wait_until(lambda: not is_marker_suggested(client))

            # The replacement has been read from the store, and these changes come after it.
            assert has_loaded.wait(120)
            rule = {"kind": "block"}
            client.put("/v1/tag-rules/CleanWater", json=rule, headers=AUTH_HEADERS)
            client.send_posts([create_post("otters", "otters"), create_post("#Beavers", "beavers")])
            wait_until(lambda: client.get_tags(prefix="beavers") == ["Beavers"])
            assert "CleanWater" not in client.get_tags()
            assert client.get_tags(prefix="otterw") == []
            assert "Replaced" not in get_author_tags()
        finally:
            may_return.set()

        wait_until(lambda: "Replaced" in get_author_tags())
        assert client.get_tags(prefix="beavers") == ["Beavers"]
        assert "CleanWater" not in client.get_tags()
        assert client.get_tags(prefix="otterw") == []
        assert not is_marker_suggested(client)


def test_retired_release_is_unloaded(client, workspace_copy):
    log = workspace_copy.get_decision_log()
    log.append(
        create_next_decision(log.get_latest(), "refreshed", "a test", champion=None, previous=None)
    )
    wait_until(lambda: client.get("/readyz").status_code == 503)
    assert client.post("/v1/suggest", json={"text": ""}).status_code == 503


@pytest.mark.parametrize("user", ["%20", "@", "a%00b"])
def test_erasure_rejects_an_invalid_handle(read_only_client, user):
    response = read_only_client.delete(f"/v1/users/{user}", headers=AUTH_HEADERS)
    assert (response.status_code, "author" in response.json()["detail"]) == (422, True)
