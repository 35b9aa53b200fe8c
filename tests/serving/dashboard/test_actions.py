"""The dashboard's actions over HTTP, without a browser."""

import html
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tagcast.ingestion.validation.snapshot import get_snapshot_page_name, validate_snapshot
from tagcast.monitoring.report import read_report
from tagcast.services import uploads
from tagcast.services.ingest import create_ingestor
from tagcast.serving.dashboard.rendering import JOB_NAME, PAGE_TITLES
from tagcast.serving.jobs import get_job
from tagcast.storage.batches import list_batches
from tagcast.storage.erasure import list_erasures
from tagcast.storage.rules import TagRule
from tagcast.storage.tag_rules import set_rule
from tests.crawlers.servers import MastodonServer
from tests.serving.dashboard.helpers import PRIVATE_TEXT, create_x_archive
from tests.serving.servers import AUTH_HEADERS, AUTHOR, TOKEN, run_test_server, wait_until
from tests.storage.helpers import find_files_containing
from tests.workspaces import COMMUNITY, TINY_DATASET

BROWSER_HEADERS = {**AUTH_HEADERS, "Accept": "text/html"}


def submit_form(client, path, **fields):
    return client.post(path, data=fields, headers=BROWSER_HEADERS)


def get_page_text(client, path):
    response = client.get(path, headers=BROWSER_HEADERS, follow_redirects=True).raise_for_status()
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def upload_file(client, name, content):
    return client.put(
        "/import/uploads", params={"name": name}, content=content, headers=AUTH_HEADERS
    )


def upload_archive(client):
    archive = create_x_archive(TINY_DATASET.generate_posts(0).head(3), "ana")
    return upload_file(client, "twitter.zip", archive).raise_for_status().json()["url"]


def wait_for_job(workspace):
    wait_until(lambda: get_job(workspace, JOB_NAME).status != "running", 600)
    return get_job(workspace, JOB_NAME)


def kill_child_process(previous_children):
    """Kill the process that the server of this test starts next."""
    (child,) = wait_until(lambda: set(psutil.Process().children()) - previous_children)
    os.kill(child.pid, signal.SIGKILL)


def test_empty_workspace_links_to_import_without_command_advice(empty_client):
    assert empty_client.get("/").headers["location"] == "/import"
    for path in PAGE_TITLES:
        text = get_page_text(empty_client, path)
        assert "Import posts" in text or "Upload posts" in text
        assert "tagcast run" not in text


def test_every_action_requires_authentication(empty_client):
    assert empty_client.put("/import/uploads?name=a.csv", content=b"text").status_code == 401
    upload_url = upload_archive(empty_client)
    for path in (
        upload_url,
        f"{upload_url}/discard",
        *("/import/train", "/import/sources", "/import/sources/crawl", "/import/sources/remove"),
        *("/data/erasure", "/data/erasure/review", "/data/rules", "/data/rules/remove"),
        *("/data/batches/1/drop", "/releases/rollback", "/releases/pause", "/import/cancel"),
    ):
        assert empty_client.post(path).status_code == 401, path
    assert upload_url not in empty_client.get("/import").text
    empty_client.post("/sign-in", data={"token": TOKEN})
    assert upload_url in empty_client.get("/import").text


def test_rollback_from_stale_page_is_refused(client, workspace):
    response = submit_form(client, "/releases/rollback", to=1, expected_champion=3)
    assert response.status_code == 409
    assert workspace.get_decision_log().get_champion().version == 2


def test_each_snapshot_keeps_its_data_docs_page(empty_client, empty_workspace):
    create_ingestor(empty_workspace).ingest_chunks([TINY_DATASET.generate_posts(0)], "posts")
    posts = empty_workspace.get_store().read_posts()
    first_url = f"/data-docs/{get_snapshot_page_name(posts.head(100))}"
    validate_snapshot(posts.head(100), empty_workspace.data_docs)
    first_page = empty_client.get(first_url).raise_for_status().text
    validate_snapshot(posts, empty_workspace.data_docs)

    second_page = empty_client.get(f"/data-docs/{get_snapshot_page_name(posts)}").raise_for_status()
    assert empty_client.get(first_url).text == first_page != second_page.text
    assert empty_client.get("/data-docs/snapshot-0.html").status_code == 404


def test_removal_of_replaced_rule_is_refused(empty_client, empty_workspace):
    store = empty_workspace.get_store()
    submit_form(empty_client, "/data/rules", tag="spam", kind="block", last_day="2999-01-01")
    empty_client.post("/sign-in", data={"token": TOKEN})
    page_html = empty_client.get("/data", headers=BROWSER_HEADERS).text
    rule_hash = re.search(r'name="rule_hash" value="(\w+)"', page_html)[1]
    permanent_rule = set_rule(store, TagRule("spam", "block"))

    assert submit_form(empty_client, "/data/rules/remove", rule_hash=rule_hash).status_code == 409
    assert store.list_tag_rules() == [permanent_rule]


def test_killed_action_returns_503(empty_client, empty_workspace):
    children = set(psutil.Process().children())
    with empty_workspace.lock("production"), ThreadPoolExecutor() as executor:
        response = executor.submit(submit_form, empty_client, "/releases/pause")
        kill_child_process(children)
        assert response.result().status_code == 503


def test_training_waits_for_workspace_lock_and_can_be_canceled(empty_client, empty_workspace):
    with empty_workspace.lock():
        assert submit_form(empty_client, "/import/train").status_code == 303
        wait_until(lambda: "Waiting for another" in get_page_text(empty_client, "/import/progress"))
        assert "Show its progress" in get_page_text(empty_client, "/data")
        assert submit_form(empty_client, "/import/train").status_code == 409
        stale_cancel = submit_form(empty_client, "/import/cancel", started_at="2020-01-01T00:00Z")
        assert stale_cancel.status_code == 409
        started_at = get_job(empty_workspace, JOB_NAME).started_at.isoformat()
        submit_form(empty_client, "/import/cancel", started_at=started_at)
        assert wait_for_job(empty_workspace).status == "failed"
    assert "Failed" in get_page_text(empty_client, "/import/progress")


def test_accepting_batch_clears_its_alert(client, workspace):
    (batch,) = list_batches(workspace.get_store(), "held")
    assert submit_form(client, f"/data/batches/{batch.id}/accept").status_code == 303
    text = get_page_text(client, "/")
    assert "Review the batch" not in text
    assert re.search(rf"Batch {batch.id} is held.{{0,200}} Resolved", text)


def test_server_scores_live_posts_without_monitor(workspace_copy):
    store = workspace_copy.get_store()
    posts = COMMUNITY.generate_posts(2).head(3)
    create_ingestor(workspace_copy).ingest_chunks([posts], "crawl", live=True)
    with run_test_server(workspace_copy) as client:
        recent = wait_until(lambda: read_report(store).recent, 600)
        assert f"Too few to tell: {recent.pairs} hashtags" in get_page_text(client, "/")


def test_erasure_confirms_author_and_clears_copies(empty_client, empty_workspace):
    store = empty_workspace.get_store()
    create_ingestor(empty_workspace).ingest_chunks([TINY_DATASET.generate_posts(0)], "posts")
    post_count = store.read_posts()["user"].eq(AUTHOR).sum()
    upload_archive(empty_client)

    misspelled_review = submit_form(empty_client, "/data/erasure/review", user=f"{AUTHOR}x").text
    assert "No stored author" in misspelled_review and f">{AUTHOR}<" in misspelled_review
    review = submit_form(empty_client, "/data/erasure/review", user=f"@{AUTHOR.upper()}").text
    assert f"and {post_count} posts?" in review
    assert submit_form(empty_client, "/data/erasure", user=AUTHOR).status_code == 409
    assert list_erasures(store) == []

    submit_form(empty_client, "/data/erasure", user=AUTHOR, expected_author=AUTHOR)
    assert AUTHOR not in store.get_aliases()
    wait_until(lambda: list_erasures(store)[0].cleared_at, 600)
    assert uploads.list_uploads(empty_workspace) == {}


def test_source_is_added_crawled_and_removed(client, workspace):
    with MastodonServer() as mastodon:
        mastodon.add_post("ana", "Rivers need care #Water")
        client.post("/sign-in", data={"token": TOKEN})
        form = {"name": "fedi", "platform": "mastodon", "accounts": "@ana"}
        rejected = submit_form(client, "/import/sources", **form)
        assert (rejected.status_code, 'value="@ana"' in rejected.text) == (422, True)
        submit_form(client, "/import/sources", **form, server=mastodon.url)
        submit_form(client, "/import/sources/crawl", name="fedi")
        assert wait_for_job(workspace).error is None
    assert "1 post added" in get_page_text(client, "/import/progress")
    submit_form(client, "/import/sources/remove", name="fedi")
    assert workspace.read_params().sources == ()


def test_upload_larger_than_api_limit_is_accepted(empty_client, empty_workspace):
    assert upload_file(empty_client, "../large.csv", b"x" * 5 * 2**20).status_code == 201
    (file,) = uploads.list_uploads(empty_workspace).values()
    assert (file.name, file.stat().st_size) == ("large.csv", 5 * 2**20)


def test_upload_over_limit_is_refused(empty_client, empty_workspace, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 10)
    assert upload_file(empty_client, "large.csv", b"x" * 11).status_code == 413
    assert uploads.list_uploads(empty_workspace) == {}


@pytest.mark.parametrize("event", ["discard", "shutdown", "failed import"])
def test_upload_leaves_no_private_message(empty_workspace, event):
    with run_test_server(empty_workspace) as client:
        content = f"no table, only: {PRIVATE_TEXT}".encode()
        upload_url = upload_file(client, "notes.txt", content).json()["url"]
        assert find_files_containing(PRIVATE_TEXT, empty_workspace.root)
        if event == "discard":
            submit_form(client, f"{upload_url}/discard")
        elif event == "failed import":
            submit_form(client, upload_url)
            assert wait_for_job(empty_workspace).status == "failed"
        if event != "shutdown":
            assert client.get(upload_url).status_code == 404
    assert uploads.list_uploads(empty_workspace) == {}
    assert not find_files_containing(PRIVATE_TEXT, empty_workspace.root)
