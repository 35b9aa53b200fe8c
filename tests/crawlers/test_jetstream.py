from datetime import timedelta

import pytest

from tagcast.ingestion.crawlers import jetstream
from tests.crawlers.helpers import add_posts


@pytest.fixture
def source(bluesky):
    return bluesky.create_source(jetstream_url=bluesky.jetstream_url)


@pytest.mark.parametrize(
    ("settings", "expected_tags"),
    [
        ({}, ["Water", "COVID-19", "wine"]),
        ({"tags": ["#water", "covid-19"]}, ["Water", "COVID-19"]),
    ],
)
def test_only_matching_posts_are_stored(environment, bluesky, source, settings, expected_tags):
    for text in ("a #Water", "b #COVID-19", "c #wine", "no tag"):
        bluesky.add_post("ana", text)
    add_posts(bluesky, 1, "hidden")
    bluesky.authors["hidden"]["labels"] = [{"val": "!no-unauthenticated"}]
    for commit in (None, {"collection": "app.bsky.feed.post", "operation": "create", "rkey": "a"}):
        bluesky.emit_event("did:plc:malformed", "commit", commit)
    environment.write_params(source | settings)
    report = environment.run_crawl()
    assert (report.error, report.withheld, bluesky.get_requests("searchPosts")) == (None, 1, [])
    assert environment.store.read_posts()["user", "tags"].rows() == [
        ("ana", [tag]) for tag in expected_tags
    ]
    assert environment.run_crawl().batches == []


def test_max_pages_bounds_a_run_and_the_next_resumes(
    environment, bluesky, source, clock, monkeypatch
):
    monkeypatch.setattr(jetstream, "MAX_EVENTS_PER_BATCH", 3)
    texts = []
    for _ in range(45):
        texts += add_posts(bluesky, 1)
        clock.shift(10)
    environment.write_params(source, max_pages=20)
    assert "crawl.max_pages" in environment.run_crawl().stopped
    assert 0 < len(environment.read_texts()) < 45
    report = environment.run_crawl()
    assert (report.stopped, report.batch.unchanged, environment.read_texts()) == (None, 0, texts)


def test_a_dropped_connection_is_resumed(environment, bluesky, source):
    bluesky.messages_per_connection = 3
    texts = add_posts(bluesky, 8)
    environment.write_params(source)
    assert (environment.run_crawl().error, environment.read_texts()) == (None, texts)


def test_a_server_that_always_disconnects_is_a_transient_error(environment, bluesky, source):
    bluesky.messages_per_connection = 0
    environment.write_params(source)
    report = environment.run_crawl()
    assert (report.transient, "the connection to ws://" in report.error) == (True, True)


def test_events_apply_before_a_recheck_is_due(environment, bluesky, source):
    texts = add_posts(bluesky, 4) + add_posts(bluesky, 1, "bo")
    deleted_uri, edited_uri, recreated_uri, *_ = bluesky.posts
    environment.write_params(source)
    environment.run_crawl()
    bluesky.delete_post(deleted_uri)
    bluesky.edit_post(edited_uri, "the tag is removed")
    bluesky.emit_commit("delete", recreated_uri)
    bluesky.emit_commit("create", recreated_uri)
    bluesky.inactive_users.add("bo")
    bluesky.emit_event(bluesky.authors["bo"]["did"], "account", {"active": False})
    report = environment.run_crawl()
    assert (report.deleted, report.withdrawn) == (2, 1)
    assert environment.read_texts() == ["the tag is removed", *texts[2:4]]
    bluesky.inactive_users.clear()
    bluesky.emit_event(bluesky.authors["bo"]["did"], "account", {"active": True})
    assert environment.run_crawl().restored == 1


def test_a_post_that_is_indexed_after_its_event_is_not_lost(environment, bluesky, source, clock):
    texts = add_posts(bluesky, 2)
    bluesky.hidden_uris.add(max(bluesky.posts))
    clock.shift(60)
    environment.write_params(source)
    environment.run_crawl()
    bluesky.hidden_uris.clear()
    clock.shift(timedelta(hours=25))
    environment.run_crawl()
    assert environment.read_texts() == texts


def test_a_cursor_older_than_the_retention_is_a_gap(environment, bluesky, source, clock):
    environment.write_params(source)
    environment.run_crawl()
    clock.shift(timedelta(hours=1))
    add_posts(bluesky, 1)
    clock.shift(timedelta(days=2))
    texts = add_posts(bluesky, 1)
    (gap,) = environment.run_crawl().gaps
    assert timedelta(hours=49) < gap.ends_at - gap.starts_at < timedelta(hours=50)
    assert (environment.read_texts(), environment.run_crawl().gaps) == (texts, [])
