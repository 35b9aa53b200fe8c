"""The API's routes, with the admin token or none."""

import asyncio
import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

import tagcast
from tagcast.limits import MAX_BATCH, MAX_BODY_BYTES, MAX_K, MAX_TAGS, MAX_TEXT_LENGTH
from tagcast.serving.batcher import DraftBatcher
from tagcast.serving.reloader import ModelReloader
from tagcast.serving.schemas import SuggestRequest
from tagcast.storage.batches import list_quarantined_rows
from tagcast.workspace.paths import Workspace
from tests.serving.servers import (
    AUTH_HEADERS,
    AUTHOR,
    DRAFT,
    LATER,
    create_post,
    run_test_server,
    wait_until,
)

DRAFTS = [
    {"text": DRAFT, "user": AUTHOR},
    {"text": "bread from the oven #Baking", "user": "demo_food1"},
    {"text": "", "user": "nobody"},
    {"text": "a new python package"},
    {"text": DRAFT, "k": 2, "model": "recent"},
    {"text": DRAFT, "prefix": "#wa"},
    {"text": DRAFT, "user": AUTHOR, "model": "fusion", "min_score": 0.25},
    {"text": DRAFT, "user": AUTHOR, "model": "fusion"},
    {"text": f"{DRAFT} " * 200, "user": AUTHOR},
]


def extract_tags(response):
    return [suggestion["tag"] for suggestion in response["suggestions"]]


@pytest.mark.parametrize("model", ["best", "fusion", "amen", "pmhrec", "recent"])
def test_http_suggestions_equal_those_of_python(read_only_client, trained_workspace, model):
    expected = tagcast.load(trained_workspace.root, model).suggest(DRAFT, AUTHOR, at=LATER)
    response = read_only_client.suggest(model=model)
    assert response["suggestions"] == [suggestion._asdict() for suggestion in expected]
    assert response["release"] == 1
    best = trained_workspace.get_decision_log().get_champion().best
    is_fusion = (best if model == "best" else model) == "fusion"
    assert response["weak_below"] == (0.25 if is_fusion else None)
    assert len(expected) == 5


def test_batched_and_concurrent_drafts_equal_single_requests(read_only_client):
    drafts = [draft | {"at": LATER.isoformat()} for draft in DRAFTS] * 8

    def request_tags(draft):
        return extract_tags(read_only_client.post("/v1/suggest", json=draft).json())

    single_results = list(map(request_tags, drafts))
    batch = read_only_client.post("/v1/suggest/batch", json={"drafts": drafts}).json()["results"]
    with ThreadPoolExecutor(12) as clients:
        assert (
            list(clients.map(request_tags, drafts))
            == list(map(extract_tags, batch))
            == single_results
        )
    assert "Baking" not in single_results[1]
    assert 0 < len(single_results[6]) < len(single_results[7])
    assert single_results[5]
    assert all(tag.lower().startswith("wa") for tag in single_results[5])


@pytest.mark.parametrize(
    ("body", "field_name"),
    [
        ({}, "text"),
        ({"text": "x" * (MAX_TEXT_LENGTH + 1)}, "text"),
        ({"text": "half a pair \ud83d"}, "text"),
        ({"text": "", "k": 0}, "k"),
        ({"text": "", "k": MAX_K + 1}, "k"),
        ({"text": "", "min_score": 1.5}, "min_score"),
        ({"text": "", "model": "gpt"}, "model"),
        ({"text": "", "at": "soon"}, "at"),
        ({"text": "", "at": "1900-01-01T00:00:00"}, "at"),
        ({"text": "", "author": "ana"}, "author"),
    ],
)
def test_invalid_draft_error_names_the_field(read_only_client, body, field_name):
    headers = {"Content-Type": "application/json"}
    response = read_only_client.post("/v1/suggest", content=json.dumps(body), headers=headers)
    assert response.status_code == 422
    assert response.json()["detail"].startswith(field_name)


def test_malformed_or_oversized_body_is_rejected_with_its_cause(read_only_client):
    json_headers = {"Content-Type": "application/json"}
    form = read_only_client.post("/v1/suggest", data={"text": DRAFT})
    assert (form.status_code, "Content-Type" in form.json()["detail"]) == (422, True)
    truncated = read_only_client.post("/v1/suggest", content=b'{"text": ', headers=json_headers)
    assert (truncated.status_code, "JSON" in truncated.json()["detail"]) == (422, True)
    for body in (b" " * (MAX_BODY_BYTES + 1), iter([b" " * MAX_BODY_BYTES, b"{}"])):
        assert (
            read_only_client.post("/v1/suggest", content=body, headers=json_headers).status_code
            == 413
        )
    oversized_batch = read_only_client.post(
        "/v1/suggest/batch", json={"drafts": [{"text": ""}] * (MAX_BATCH + 1)}
    )
    assert (oversized_batch.status_code, str(MAX_BATCH) in oversized_batch.json()["detail"]) == (
        422,
        True,
    )


def test_a_draft_is_never_logged_stored_or_repeated(client, workspace_copy, caplog):
    caplog.set_level(logging.DEBUG)
    client.suggest("zqxsecret plans", user="zqxsecret")
    refusal = client.post("/v1/suggest", json={"text": "zqxsecret", "k": 0})
    assert "zqxsecret" not in refusal.text + caplog.text + client.get("/metrics").text
    files = (file for file in workspace_copy.root.rglob("*") if file.is_file())
    assert not any(b"zqxsecret" in file.read_bytes() for file in files)


def test_acknowledged_post_is_stored_and_observed(client, workspace_copy):
    post = create_post("otters are back in the river #OtterWatch", shown=["CleanWater"])
    assert client.send_posts(post).json()["added"] == 1

    assert "OtterWatch" in client.get_tags("otters in the river")
    recommender = tagcast.load(workspace_copy.root)
    assert recommender.suggest("otters", prefix="otterw")[0].tag == "OtterWatch"
    assert workspace_copy.get_store().read_live_posts()["shown"].to_list() == [["CleanWater"]]
    assert client.send_posts([post]).json()["unchanged"] == 1


def test_invalid_posts_are_quarantined_and_valid_ones_stored(client, workspace_copy):
    posts = [
        create_post("good #One"),
        create_post("whose?", "2", " "),
        create_post("", "3", created_at="2999-01-01"),
    ]
    stored = client.send_posts({"posts": posts}).json()
    reasons = ["no author", "impossible time: in the future"]
    assert (stored["added"], stored["rejected"]) == (1, 2)
    assert stored["rejections"] == [
        {"index": index, "reason": reason} for index, reason in enumerate(reasons, 1)
    ]
    assert [row["reason"] for row in list_quarantined_rows(workspace_copy.get_store())] == reasons

    single_results = client.send_posts(posts[1])
    assert (single_results.status_code, single_results.json()["detail"]) == (422, "no author")
    assert client.send_posts([]).json()["added"] == 0


def test_metrics_count_by_route_and_status(client):
    client.suggest()
    client.post("/v1/suggest", json={})
    client.delete("/v1/users/ana")
    samples = [
        sample
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    ]
    counts = {
        tuple(sample.labels.values()): sample.value
        for sample in samples
        if sample.name == "tagcast_requests_total"
    }
    assert counts == {("/v1/suggest", "200"): 1, ("/v1/suggest", "422"): 1, ("other", "401"): 1}
    gauges = {sample.name: sample.value for sample in samples if not sample.labels}
    assert gauges["tagcast_release"] == gauges["tagcast_in_step"] == 1


def test_server_without_a_release_is_live_and_stores_posts(tmp_path):
    with run_test_server(Workspace.ensure(tmp_path)) as client:
        assert (client.get("/healthz").status_code, client.get("/readyz").status_code) == (200, 503)
        response = client.post("/v1/suggest", json={"text": DRAFT})
        assert (response.status_code, "no model" in response.json()["detail"]) == (503, True)
        assert client.send_posts(create_post("the first #post")).json()["added"] == 1


def test_a_server_for_one_model_refuses_the_others(trained_workspace):
    with run_test_server(trained_workspace, "recent") as client:
        assert client.get_tags() == client.get_tags(model="recent")
        response = client.post(
            "/v1/suggest", json={"text": "", "model": "amen"}, headers=AUTH_HEADERS
        )
        assert (response.status_code, "not loaded" in response.json()["detail"]) == (422, True)


def test_response_says_whether_the_author_is_known(read_only_client):
    users = [AUTHOR, f"@{AUTHOR.upper()}", "nobody", "", None]
    known = [read_only_client.suggest(user=user)["author_known"] for user in users]
    assert known == [True, True, False, False, False]


def test_too_many_hashtags_fail_only_that_request(client):
    def create_text(tag_count):
        return " ".join(f"#t{number}" for number in range(tag_count))

    result = client.send_posts([create_post(create_text(5_000)), create_post("#Valid", "2")]).json()
    assert (result["added"], result["rejections"][0]["index"]) == (1, 0)
    assert client.get_tags(prefix="t49") == []

    drafts = [{"text": DRAFT}] + [{"text": create_text(13_000)}] * 40
    response = client.post("/v1/suggest/batch", json={"drafts": drafts})
    assert response.status_code == 413
    assert re.match(rf"drafts\.1: .*13,000 hashtags.* {MAX_TAGS}", response.json()["detail"])

    def get_status(tag_count):
        return client.post("/v1/suggest", json={"text": create_text(tag_count)}).status_code

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(get_status, [MAX_TAGS, MAX_TAGS + 1] * 8)) == [200, 413] * 8


def test_short_draft_overtakes_queued_long_drafts(trained_workspace):
    reloader = ModelReloader(trained_workspace, "recent")
    reloader.synchronize()
    batcher = DraftBatcher(reloader)

    async def count_long_drafts_scored_first():
        futures = [batcher.submit(SuggestRequest(text="water " * 10_000)) for _ in range(10)]
        await futures[0]
        await batcher.submit(SuggestRequest(text=DRAFT))
        scored_count = sum(future.done() for future in futures)
        await asyncio.gather(*futures)
        return scored_count

    with ThreadPoolExecutor(1) as pool:  # Playwright may own this thread's event loop.
        assert pool.submit(asyncio.run, count_long_drafts_scored_first()).result() <= 3


def test_retry_of_an_older_version_does_not_revert_an_edit(client, workspace_copy):
    original, edit = create_post("otters #Mistake"), create_post("otters #OtterWatch")
    results = [client.send_posts(post).json() for post in (original, edit, original)]
    assert (results[0]["added"], results[1]["updated"], results[2]["unchanged"]) == (1, 1, 1)
    assert workspace_copy.get_store().read_live_posts()["text"].to_list() == [edit["text"]]
    wait_until(lambda: client.get_tags(prefix="otterw") == ["OtterWatch"])
    assert client.get_tags(prefix="mistake") == []


def test_deleted_post_is_erased_for_its_author_only(client, workspace_copy, monkeypatch):
    monkeypatch.setattr("tagcast.serving.server.call_service", lambda *_: None)
    post_id = "at://did:plc:a/app.bsky.feed.post/1?&"
    post = create_post("otters #OtterWatch", post_id)
    client.send_posts([post, create_post("#Beavers", post_id, "demo_food1")])
    parameters = {"user": AUTHOR, "id": post_id}
    response = client.delete("/v1/posts", params=parameters, headers=AUTH_HEADERS)

    assert (response.status_code, response.json()["posts"]) == (202, 1)
    assert client.get_tags(prefix="otterw") == []
    assert workspace_copy.get_store().read_live_posts()["user"].to_list() == ["demo_food1"]
    assert client.send_posts(post).status_code == 422
    assert (
        client.delete("/v1/posts", params={"id": post_id}, headers=AUTH_HEADERS).status_code == 422
    )


def test_tag_rules_are_set_listed_and_deleted(client):
    client.headers.update(AUTH_HEADERS)
    url = "/v1/tag-rules/%23cleanwater"
    stored = client.put(url, json={"kind": "block", "authors": [f"@{AUTHOR}"]}).json()
    assert (stored["tag"], stored["authors"]) == ("cleanwater", [AUTHOR])
    assert client.get("/v1/tag-rules").json() == [stored]
    wait_until(lambda: "CleanWater" not in client.get_tags())
    assert "CleanWater" in client.get_tags(user="demo_water2")

    for invalid_rule in ({"kind": "reserve", "authors": ["nobody"]}, {"kind": "campaign"}):
        assert client.put(url, json=invalid_rule).status_code == 422
    assert client.delete(url, params={"kind": "campaign"}).status_code == 404
    assert client.delete(url, params={"user": "demo_water2"}).status_code == 404
    assert client.delete(url, params={"user": AUTHOR}).json() == {"removed": 1}
    wait_until(lambda: "CleanWater" in client.get_tags())


def test_mastodon_search_pages_through_the_completions(read_only_client):
    def search_names(**parameters):
        result = read_only_client.get("/api/v2/search", params=parameters).json()
        assert (result["accounts"], result["statuses"]) == ([], [])
        return [tag["name"] for tag in result["hashtags"]]

    names = search_names(q="#C", type="hashtags")
    assert names == read_only_client.get_tags("", None, prefix="c", k=20, at=None)
    assert search_names(q="c", limit=2, offset=1) == names[1:3] != []
    assert len(search_names(q="", limit=500)) == 40
    assert search_names(q="zqx") == search_names(q="c", offset=500) == []
    assert read_only_client.get("/api/v2/search?q=c&type=accounts").status_code == 422
