"""Behaviour that all platforms share."""

import logging
import time
from datetime import UTC, datetime, timedelta

import pytest

from tagcast.ingestion.crawlers.erasure import erase_feeds
from tagcast.ingestion.crawlers.errors import CrawlError
from tagcast.ingestion.crawlers.history import get_last_outcomes
from tagcast.ingestion.crawlers.tables import checkpoints, crawled_posts
from tagcast.storage.erasure import erase_author
from tests.crawlers.helpers import ALWAYS_RECHECK, FEED_PATHS, LOOKUP_PATHS, add_posts, get_time_ago
from tests.crawlers.servers.base import Response


def test_each_crawl_is_one_batch_of_what_is_new(environment, server):
    server.page_size = 5
    server.add_post("ana", "before the start", at=get_time_ago(days=30))
    texts = add_posts(server, 12)
    environment.write_params(
        server.create_source(accounts=["ana"], start_time=get_time_ago(days=20).date())
    )
    first = environment.run_crawl().batch
    texts += add_posts(server, 7)
    second = environment.run_crawl().batch
    assert (first.added, first.live, second.added, second.live) == (12, False, 7, True)
    assert second.unchanged == 0
    assert environment.read_texts() == texts
    assert environment.run_crawl().format_summary() == f"{server.platform}: nothing new"


def test_page_one_is_kept_after_a_403_page_and_the_next_crawl_gets_the_rest(environment, server):
    server.page_size = 5
    texts = add_posts(server, 12)
    environment.write_params(server.create_source(accounts=["ana"]))
    server.inject_response(403, "<html>Forbidden</html>", after=1, path=FEED_PATHS[server.platform])
    report = environment.run_crawl()
    assert environment.read_texts() == texts[7:]
    assert "403 with a page that is not JSON; a proxy or firewall" in report.error
    with pytest.raises(CrawlError) as failure:
        report.raise_if_failed()
    assert not failure.value.transient
    failed = get_last_outcomes(environment.store)[server.platform]
    assert (failed.error, failed.succeeded_at) == (report.error, None)
    environment.run_crawl().raise_if_failed()
    assert environment.read_texts() == texts
    corrected = get_last_outcomes(environment.store)[server.platform]
    assert (corrected.error, corrected.succeeded_at) == (None, corrected.tried_at)


def test_a_missing_account_does_not_stop_other_feeds(environment, server):
    texts = add_posts(server, 2)
    environment.write_params(server.create_source(accounts=["gone", "ana"]))
    report = environment.run_crawl()
    assert report.error.startswith("account gone: ")
    assert "remove it in params.yaml" in report.error
    assert (environment.read_texts(), report.transient) == (texts, False)


def test_rechecks_follow_deletions_and_edits_but_never_a_failure(environment, server):
    texts = add_posts(server, 30)
    deleted, edited, *_ = server.posts
    environment.write_params(server.create_source(accounts=["ana"]), **ALWAYS_RECHECK)
    environment.run_crawl()
    for status, body in [(500, {}), (404, "<html>"), (200, "<html>"), (200, {}), (None, {})]:
        server.inject_response(status, body, times=99, path=LOOKUP_PATHS[server.platform])
        environment.run_crawl()
        assert environment.read_texts() == texts
    server.clear_interception()
    server.delete_post(deleted)
    server.edit_post(edited, "corrected #wine")
    report = environment.run_crawl()
    assert (report.deleted, report.batch.updated) == (1, 1)
    assert environment.read_texts() == ["corrected #wine", *texts[2:]]
    assert environment.run_crawl().batch is None


def test_posts_are_not_rechecked_before_they_are_due(environment, server):
    add_posts(server, 1)
    environment.write_params(server.create_source(accounts=["ana"]))
    environment.run_crawl()
    environment.run_crawl()
    assert server.get_requests(LOOKUP_PATHS[server.platform]) == []


def test_an_erased_author_is_not_crawled_again(environment, server):
    add_posts(server, 2)
    environment.write_params(server.create_source(accounts=["ana"]))
    environment.run_crawl()
    erase_author(environment.store, environment.store.read_posts()["user"][0])
    erase_feeds(environment.store)
    add_posts(server, 2)
    server.requests.clear()
    environment.run_crawl()
    assert (environment.read_texts(), server.requests) == ([], [])
    with environment.store.read() as connection:
        assert [connection.execute(t.select()).all() for t in (crawled_posts, checkpoints)] == [
            [],
            [],
        ]


def test_the_page_limit_defers_remaining_pages_to_later_runs(environment, bluesky):
    bluesky.page_size = 1
    texts = add_posts(bluesky, 35)
    environment.write_params(bluesky.create_source(accounts=["ana"]), max_pages=20)
    assert "crawl.max_pages" in environment.run_crawl().stopped
    assert 0 < len(environment.read_texts()) <= 20
    environment.run_crawl()
    assert environment.run_crawl().stopped is None
    assert environment.read_texts() == texts


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {"x-rate-limit-reset": int(time.time()) + 60},
        lambda: {"X-RateLimit-Reset": (datetime.now(UTC) + timedelta(seconds=60)).isoformat()},
        lambda: {"RateLimit-Reset": int(time.time()) + 60},
        lambda: {"Retry-After": 60},
    ],
)
def test_a_rate_limit_delays_the_retry_until_its_reset(
    environment, bluesky, sleep_durations, headers
):
    add_posts(bluesky, 1)
    environment.write_params(bluesky.create_source(accounts=["ana"]))
    bluesky.inject_response(429, headers=headers())
    assert environment.run_crawl().batch.added == 1
    assert sleep_durations == [pytest.approx(60, abs=5)]


def test_total_retry_delay_stays_within_max_wait_seconds(environment, bluesky, sleep_durations):
    environment.write_params(bluesky.create_source(accounts=["ana", "bo"]), max_wait_seconds=100)
    bluesky.inject_response(429, headers={"Retry-After": 39}, times=99)
    report = environment.run_crawl()
    assert (sleep_durations, report.transient) == ([40, 40], True)
    assert "crawl.max_wait_seconds" in report.error


@pytest.mark.parametrize("status", [429, 503, None])
def test_transient_errors_are_retried_up_to_the_attempt_limit(
    environment, bluesky, sleep_durations, status
):
    environment.write_params(bluesky.create_source(accounts=["ana"]))
    bluesky.inject_response(status, "<html>", times=99)
    assert environment.run_crawl().transient
    assert len(bluesky.requests) == 5
    assert all(1 <= wait <= 30 for wait in sleep_durations)


@pytest.mark.parametrize(
    "body", [[1], {"data": 1, "feed": 1}, {"data": [{}], "meta": 1}, "[" * 9999]
)
def test_an_invalid_response_is_an_error_that_moves_no_checkpoint(environment, server, body):
    texts = add_posts(server, 2)
    environment.write_params(server.create_source(accounts=["ana"]))
    server.inject_response(200, body, times=5, path=FEED_PATHS[server.platform])
    assert "check base_url" in environment.run_crawl().error
    server.clear_interception()
    environment.run_crawl()
    assert environment.read_texts() == texts


def test_a_redirect_is_not_followed(environment, x, mastodon):
    environment.write_params(x.create_source(accounts=["ana"]))
    x.inject_response(302, headers={"Location": mastodon.url})
    assert "redirects are not followed" in environment.run_crawl().error
    assert mastodon.requests == []


def test_the_token_is_absent_from_reports_logs_files_and_urls(environment, x, caplog):
    caplog.set_level(logging.DEBUG)
    add_posts(x, 1)
    environment.write_params(x.create_source(accounts=["ana"]))
    reports = [environment.run_crawl(), environment.run_crawl(token=f"{x.token}\n{x.token}")]
    x.intercept = lambda r: Response({"detail": f"\x1b[2J{r.headers['Authorization']} is bad"}, 401)
    reports.append(environment.run_crawl())
    assert "invalid character" in reports[1].error
    assert "( [2JBearer [token] is bad)" in reports[2].error
    files = [file.read_bytes() for file in environment.workspace.root.rglob("*") if file.is_file()]
    assert "secret-of-the-mock" not in repr(
        [reports, files, caplog.text, [r.target for r in x.requests]]
    )
