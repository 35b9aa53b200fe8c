"""A crawl that is killed at any point loses nothing and repeats nothing."""

import itertools
import os
import random
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from tagcast.ingestion.crawlers import jetstream
from tagcast.ingestion.crawlers.budget import get_monthly_spend
from tagcast.storage.batches import list_batches
from tagcast.workspace.initialization import STAGE_COMMAND
from tests.crawlers.helpers import ALWAYS_RECHECK, add_posts, get_time_ago
from tests.crawlers.servers.base import Response

FEEDS = [
    ("x", "accounts"),
    ("mastodon", "accounts"),
    ("mastodon", "local_timeline"),
    ("bluesky", "accounts"),
    ("bluesky", "tags"),
    ("bluesky", "jetstream_url"),
]


class SimulatedKill(BaseException):
    pass


@contextmanager
def kill_before_commit(store, commit):
    """Simulate a kill: the commit with the index `commit`, and all later ones, roll back."""
    commits = itertools.count()

    def raise_kill(connection):
        if next(commits) >= commit:
            connection.connection.rollback()
            raise SimulatedKill

    sa.event.listen(store.engine, "commit", raise_kill)
    try:
        yield
    finally:
        sa.event.remove(store.engine, "commit", raise_kill)


def run_crawl_until_commit(environment, commit):
    """Return whether the crawl completed before the kill."""
    try:
        with kill_before_commit(environment.store, commit):
            assert environment.run_crawl().error is None
    except SimulatedKill:
        return False
    return True


def assert_stored_exactly_once(environment, texts):
    assert sorted(environment.read_texts()) == sorted(texts)
    assert {(b.status, b.unchanged) for b in list_batches(environment.store)} == {("accepted", 0)}


@pytest.fixture(params=FEEDS, ids="-".join)
def feed(request):
    """A mock server, and a source that reads one kind of feed from it."""
    platform, key = request.param
    server = request.getfixturevalue(platform)
    server.page_size = 5
    if key == "jetstream_url":
        request.getfixturevalue("monkeypatch").setattr(jetstream, "MAX_EVENTS_PER_BATCH", 5)
        return server, server.create_source(jetstream_url=server.jetstream_url)
    values = {"accounts": ["ana"], "tags": ["water"], "local_timeline": True}
    return server, server.create_source(**{key: values[key]})


def test_a_kill_before_each_commit_of_a_backfill(create_environment, feed):
    server, source = feed
    texts = add_posts(server, 8)
    for commit in itertools.count():
        environment = create_environment()
        environment.write_params(source)
        if run_crawl_until_commit(environment, commit):
            break
        environment.run_crawl()
        assert_stored_exactly_once(environment, texts)
    assert commit >= 4


def test_kills_among_new_posts_edits_and_deletions(environment, feed):
    server, source = feed
    rng = random.Random(0)
    environment.write_params(source, **ALWAYS_RECHECK, x_dollars_per_month=1000)
    expected_texts, kill_count = {}, 0
    new_texts = (f"word{index} #water" for index in itertools.count())
    for _ in range(8):
        for text in itertools.islice(new_texts, rng.randint(3, 8)):
            expected_texts[server.add_post("ana", text)] = text
        edited_id, deleted_id = rng.sample(list(expected_texts), 2)
        expected_texts[edited_id] = next(new_texts)
        server.edit_post(edited_id, expected_texts[edited_id])
        server.delete_post(deleted_id)
        del expected_texts[deleted_id]
        kill_count += not run_crawl_until_commit(environment, rng.randint(1, 12))
    # A post is rechecked only once it is stored, which takes the first of these crawls.
    environment.run_crawl()
    environment.run_crawl()
    assert kill_count >= 3
    assert sorted(environment.read_texts()) == sorted(expected_texts.values())
    if server.platform == "x":
        assert get_monthly_spend(environment.store) >= server.billed_millidollars / 1000


def test_a_kill_before_each_commit_of_a_withdrawal_and_a_restoration(environment, bluesky):
    texts = add_posts(bluesky, 2)
    environment.write_params(bluesky.create_source(tags=["water"]), **ALWAYS_RECHECK)
    environment.run_crawl()
    for commit in itertools.count():
        completions = []
        for inactive_users, expected_texts in [({"ana"}, []), (set(), texts)]:
            bluesky.inactive_users = inactive_users
            completions.append(run_crawl_until_commit(environment, commit))
            environment.run_crawl()
            assert environment.read_texts() == expected_texts
        if all(completions):
            break
    assert commit >= 5


def test_a_kill_before_each_commit_loses_no_delete_event(environment, bluesky, clock):
    environment.write_params(bluesky.create_source(jetstream_url=bluesky.jetstream_url))
    for commit in itertools.count():
        uri = bluesky.add_post("ana", f"note {commit} #water")
        assert environment.run_crawl().batch.added == 1
        bluesky.delete_post(uri)
        clock.shift(60)  # Past the overlap, so the event is replayed only if the cursor allows.
        is_complete = run_crawl_until_commit(environment, commit)
        environment.run_crawl()
        assert environment.read_texts() == []
        if is_complete:
            break
    assert commit >= 4


def test_a_backfill_by_start_time_survives_sigkill_after_page_one(environment, x):
    x.page_size = 10
    texts = add_posts(x, 25)
    environment.write_params(x.create_source(searches=["#water"], start_time=get_time_ago(days=3)))
    (environment.workspace.root / "dvc.yaml").write_text(f"# {STAGE_COMMAND}")

    def kill_on_page_two(request):
        if "pagination_token" in request.query:
            os.kill(process.pid, signal.SIGKILL)
            return Response({}, None)
        return None

    x.intercept = kill_on_page_two
    command = [sys.executable, "-m", "tagcast", "crawl", "--workspace", environment.workspace.root]
    with subprocess.Popen(command) as process:
        assert process.wait(120) == -signal.SIGKILL
    x.clear_interception()
    assert environment.run_crawl().error is None
    assert_stored_exactly_once(environment, texts)
    assert len(x.returned_ids) == 25
