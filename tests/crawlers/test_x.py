import pytest

from tagcast.ingestion.crawlers.history import list_gaps
from tagcast.ingestion.crawlers.tables import checkpoints
from tests.crawlers.helpers import add_posts, get_time_ago
from tests.crawlers.servers.base import Response
from tests.crawlers.servers.x import create_error, reject_parameter


def set_last_crawl_time(environment, when):
    with environment.store.write() as connection:
        (row,) = connection.execute(checkpoints.select())
        position = row.position | {"read_at": when.isoformat()}
        connection.execute(checkpoints.update().values(position=position))


@pytest.mark.parametrize("vocabulary", ["tweet", "post"])
@pytest.mark.parametrize("feed", [{"accounts": ["@Ana"]}, {"searches": ["fish"]}])
def test_long_posts_edits_and_escapes_under_either_vocabulary(environment, x, vocabulary, feed):
    x.vocabulary = vocabulary
    long_text = "fish & chips " * 25 + "#Friday"
    first_id = x.add_post("ana", "fish #Thursday")
    environment.write_params(x.create_source(**feed))
    dollars = environment.run_crawl().dollars
    x.edit_post(first_id, long_text)
    dollars += environment.run_crawl().dollars
    assert environment.store.read_posts()["id", "user", "text", "tags"].rows() == [
        (first_id, "ana", long_text, ["Friday"])
    ]
    assert dollars == pytest.approx(x.billed_millidollars / 1000)


def test_an_empty_middle_page_and_a_last_page_without_data(environment, x):
    texts = add_posts(x, 10)
    x.page_size = 5

    def intercept(request):
        token = request.query.get("pagination_token", "")
        if token == "last":
            return Response({"meta": {"result_count": 0}})
        if token.startswith("tt"):
            response = x.handle_request(request)
            response.body["meta"]["next_token"] = "last"
            return response
        return Response({"meta": {"result_count": 0, "next_token": f"t{token}"}}) if token else None

    x.intercept = intercept
    environment.write_params(x.create_source(accounts=["ana"]))
    assert environment.run_crawl().error is None
    assert environment.read_texts() == texts
    assert len(x.get_requests("/tweets")) == 4
    environment.run_crawl()
    assert x.requests[-1].query["since_id"] == max(x.posts)
    assert len(x.returned_ids) == 10


def test_pages_without_meta_do_not_end_pagination(environment, x):
    texts = add_posts(x, 12)
    x.page_size = 5
    x.intercept = lambda r: Response(
        {k: v for k, v in x.handle_request(r).body.items() if k != "meta"}
    )
    environment.write_params(x.create_source(accounts=["ana"]))
    environment.run_crawl()
    assert environment.read_texts() == texts


@pytest.mark.parametrize("feed", [{"accounts": ["ana"]}, {"searches": ["#water"]}])
def test_a_backfill_by_start_time_resumes_after_page_one(environment, x, feed):
    x.add_post("ana", "too early #water", at=get_time_ago(days=4))
    texts = add_posts(x, 25)
    x.page_size = 10
    environment.write_params(x.create_source(start_time=get_time_ago(days=3), **feed))
    x.inject_response(403, "<html>", after=1, path="/tweets")
    assert environment.run_crawl().batch.added == 10
    assert environment.run_crawl().error is None
    assert environment.read_texts() == texts
    assert len(x.returned_ids) == 25


def test_a_search_checkpoint_eight_days_old_recovers_and_reports_the_gap(environment, x):
    x.add_post("ana", "old #water", at=get_time_ago(days=9))
    environment.write_params(x.create_source(searches=["#water"]))
    week, x.search_window = x.search_window, x.search_window * 2
    environment.run_crawl()
    x.search_window = week
    set_last_crawl_time(environment, then := get_time_ago(days=8))
    x.add_post("ana", "lost #water", at=get_time_ago(days=7.5))
    x.add_post("ana", "new #water")
    report = environment.run_crawl()
    assert environment.read_texts() == ["old #water", "new #water"]
    (gap,) = report.gaps
    assert gap.starts_at == then
    assert get_time_ago(days=7) < gap.ends_at < get_time_ago(days=6.9)
    assert "last seven days" in report.format_summary()
    assert environment.run_crawl().gaps == []
    assert list_gaps(environment.store, "x") == [gap]


def test_an_unread_span_outside_the_search_window_is_a_gap(environment, x, monkeypatch):
    x.page_size = 10
    texts = add_posts(x, 15)
    environment.write_params(
        x.create_source(searches=["#water"], start_time=(start := get_time_ago(days=3)))
    )
    x.inject_response(403, "<html>", after=1)
    environment.run_crawl()
    x.search_window /= 7
    monkeypatch.setattr("tagcast.ingestion.crawlers.x.SEARCH_WINDOW", x.search_window)
    report = environment.run_crawl()
    (gap,) = report.gaps
    assert (report.error, environment.read_texts()) == (None, texts[5:])
    assert (gap.starts_at, gap.ends_at) == (
        start,
        environment.store.read_posts()["created_at"].min(),
    )
    assert environment.run_crawl().gaps == []


def test_a_bad_query_error_includes_the_message_from_x(environment, x):
    environment.write_params(x.create_source(searches=["has:hashtags"]))
    x.intercept = lambda request: reject_parameter("query")
    assert "in params.yaml: query is not valid" in environment.run_crawl().error


def test_an_inactive_search_that_is_crawled_often_has_no_gap(environment, x):
    x.add_post("ana", "old #water", at=get_time_ago(days=9))
    environment.write_params(x.create_source(searches=["#water"]))
    week, x.search_window = x.search_window, x.search_window * 2
    environment.run_crawl()
    x.search_window = week
    report = environment.run_crawl()
    assert (report.error, report.gaps) == (None, [])


def test_a_since_id_that_x_refuses_sooner_than_expected_is_dropped(environment, x):
    x.add_post("ana", "old #water", at=get_time_ago(days=5))
    environment.write_params(x.create_source(searches=["#water"]))
    environment.run_crawl()
    x.search_window /= 2
    x.add_post("ana", "new #water")
    report = environment.run_crawl()
    assert environment.read_texts() == ["old #water", "new #water"]
    assert (report.error, report.gaps) == (None, [])


def test_the_end_of_a_timeline_is_a_gap_even_when_reached_over_two_runs(
    environment, x, monkeypatch
):
    monkeypatch.setattr("tagcast.ingestion.crawlers.x.TIMELINE_DEPTH", 30)
    x.timeline_depth, x.page_size = 30, 10
    texts = add_posts(x, 40)
    environment.write_params(x.create_source(accounts=["ana"]))
    x.inject_response(403, "<html>", after=1, path="/tweets")
    environment.run_crawl()
    later = add_posts(x, 5)
    (gap,) = environment.run_crawl().gaps
    assert environment.read_texts() == texts[15:] + later
    assert (gap.starts_at, gap.ends_at) == (
        None,
        environment.store.read_posts()["created_at"].min(),
    )


@pytest.mark.parametrize(
    ("status", "body", "expected_message"),
    [
        (
            429,
            create_error("usage-capped", title="UsageCapExceeded", period="Monthly"),
            "usage cap",
        ),
        (402, {"title": "CreditsDepleted"}, "credit is used up"),
        (401, {"title": "Unauthorized"}, "X_BEARER_TOKEN"),
    ],
)
def test_permanent_errors_are_not_retried(
    environment, x, sleep_durations, status, body, expected_message
):
    environment.write_params(x.create_source(accounts=["ana", "bo"]))
    x.inject_response(status, body, times=99)
    report = environment.run_crawl()
    assert expected_message in report.error
    assert (report.transient, len(x.requests), sleep_durations, report.dollars) == (False, 1, [], 0)


def test_no_request_is_made_without_a_token(environment, x, monkeypatch):
    monkeypatch.delenv("X_BEARER_TOKEN")
    texts = add_posts(x, 1)
    environment.write_params(x.create_source(accounts=["ana"]))
    assert "X_BEARER_TOKEN" in environment.run_crawl().error
    assert x.requests == []
    environment.run_crawl(token=f"Bearer {x.token}\n")
    assert environment.read_texts() == texts


def test_a_suspended_account_is_an_error_and_not_nothing_new(environment, x):
    add_posts(x, 1)
    environment.write_params(x.create_source(accounts=["ana"]))
    environment.run_crawl()
    x.inactive_users.add("ana")
    assert "account ana: X says that it is deleted, suspended" in environment.run_crawl().error


@pytest.mark.parametrize("vocabulary", ["tweet", "post"])
def test_a_recheck_follows_an_edit_that_the_search_no_longer_matches(environment, x, vocabulary):
    x.vocabulary = vocabulary
    first = x.add_post("ana", "hello #water")
    environment.write_params(x.create_source(searches=["#water"]), x_recheck_days=0)
    environment.run_crawl()
    x.edit_post(first, "hello #wine")
    environment.run_crawl()
    assert environment.store.read_posts()["id", "user", "tags"].rows() == [(first, "ana", ["wine"])]


def test_only_errors_about_the_requested_post_remove_it(environment, x):
    texts = add_posts(x, 3)
    one, two, _ = x.posts
    environment.write_params(x.create_source(accounts=["ana"]), x_recheck_days=0)
    environment.run_crawl()
    errors = [
        create_error("resource-not-found", resource_type="user", resource_id=one),
        create_error("internal-error", resource_type="tweet", resource_id=two),
        create_error("resource-not-found", resource_type="tweet", resource_id="77"),
    ]
    x.inject_response(200, {"errors": errors}, path="/2/tweets")
    assert environment.run_crawl().rechecked == 3
    assert environment.read_texts() == texts


def test_a_timeline_that_reposts_truncate_is_a_gap(environment, x, monkeypatch):
    monkeypatch.setattr("tagcast.ingestion.crawlers.x.TIMELINE_DEPTH", 30)
    x.timeline_depth = 30
    texts = add_posts(x, 20)
    for _ in range(20):
        x.add_post("ana", "RT @ana: note", repost_of=min(x.posts))
    environment.write_params(x.create_source(accounts=["ana"]))
    assert len(environment.run_crawl().gaps) == 1
    assert environment.read_texts() == texts[10:]
    assert environment.run_crawl().gaps == []
