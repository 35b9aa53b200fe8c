"""What Schemathesis does not generate: the dashboard's routes, and boundary values."""

import json

import pytest

from tagcast.limits import MAX_TAGS, MAX_TEXT_LENGTH
from tests.serving.servers import AUTH_HEADERS, create_post

TEXTS = ["", " ", "\0", "#", "%_\\", "-x", "👩‍👩‍👧", "İß\u202e", "9" * 30, "a" * 600]


def test_no_field_of_the_dashboard_causes_a_server_error(client):
    for text in TEXTS:
        responses = [
            client.get("/data", params={"batch": text, "done": text}),
            client.get("/releases", params={"before": text}),
            client.get("/models", params={"find": text}),
            client.get("/try/authors", params={"like": text}),
            client.get("/sign-in", params={"back": text}),
            client.get("/sign-in", params={"code": text}),
            client.post("/sign-in", data={"token": text, "back": text}),
            client.post("/models/author", data={"user": text, "text": text}),
            client.post("/models/author", data={"user": "demo_water1", "text": text}),
            client.post("/try/sheet", files={"sheet": (text or "x", b"text")}),
        ]
        for kind in ("block", "reserve", "campaign"):
            rule = {"tag": "a", "kind": kind, "authors": text, "keywords": text}
            for fields in (rule | {"last_day": "9999-12-30"}, rule | {"tag": text}):
                responses.append(client.post("/data/rules", data=fields, headers=AUTH_HEADERS))
        responses.append(client.post("/v1/suggest", json={"text": text, "prefix": text}))
        assert [response.url.path for response in responses if response.is_server_error] == [], text


@pytest.mark.parametrize("model", ["fusion", "amen", "pmhrec", "recent"])
def test_any_draft_within_the_limits_gets_suggestions(read_only_client, model):
    long_texts = [
        "water " * (MAX_TEXT_LENGTH // 6),
        "水" * MAX_TEXT_LENGTH,
        "#a" * 100,
        "#Coffee " * MAX_TAGS,
    ]
    many_tags = " ".join(f"#t{number}" for number in range(MAX_TAGS))
    drafts = [{"text": text, "user": text[:500]} for text in (*TEXTS, *long_texts, many_tags)]
    drafts += [{"text": "water", "at": at} for at in ("1971-01-01T00:00Z", "9998-12-31T00:00Z")]
    drafts = [draft | {"model": model} for draft in drafts]
    response = (
        read_only_client.post("/v1/suggest/batch", json={"drafts": drafts})
        .raise_for_status()
        .json()
    )
    for result in response["results"]:
        assert [0 <= suggestion["score"] <= 1 for suggestion in result["suggestions"]] == [True] * 5


def test_unusual_posts_are_stored_or_rejected_and_later_ones_observed(client):
    posts = [
        create_post(f"{text} #odd", text, text, tags=[text[:500]], shown=[text[:500]])
        for text in TEXTS
    ]
    stored = client.send_posts([*posts, create_post("#Last", 10**30)]).json()
    assert stored["added"] + stored["rejected"] == len(TEXTS) + 1
    assert "Last" in client.get_tags(prefix="last")

    headers = AUTH_HEADERS | {"Content-Type": "application/json"}
    for body in (
        create_post("\ud83d"),
        create_post("", shown=["\ud83d"]),
        create_post("", created_at=float("nan")),
    ):
        response = client.post("/v1/posts", content=json.dumps(body), headers=headers)
        assert response.status_code == 422
    assert client.post("/v1/posts", content="[" * 100_000, headers=headers).is_client_error
