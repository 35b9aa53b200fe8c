import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tagcast.ingestion.crawlers.budget import get_monthly_spend
from tagcast.ingestion.crawlers.history import get_last_outcomes, list_recheck_backlogs
from tagcast.services.crawl import crawl_source
from tagcast.workspace.paths import Workspace
from tests.crawlers.helpers import add_posts
from tests.crawlers.servers import XServer


def test_a_stopped_run_reads_fresh_posts_first_and_pays_for_each_once(environment, x):
    texts = add_posts(x, 50)
    environment.write_params(x.create_source(accounts=["ana"]), x_dollars_per_run=0.11)
    report = environment.run_crawl()
    assert (report.error, report.dollars, x.billed_millidollars) == (None, 0.11, 110)
    assert "x_dollars_per_run" in get_last_outcomes(environment.store)["x"].stopped
    assert environment.read_texts() == texts[30:]
    texts += add_posts(x, 12)
    environment.run_crawl()
    assert environment.read_texts() == texts[20:]
    environment.write_params(x.create_source(accounts=["ana"], name="renamed"))
    assert environment.run_crawl().stopped is None
    assert environment.read_texts() == texts
    assert len(x.returned_ids) == 62


@pytest.mark.parametrize("vocabulary", ["tweet", "post"])
def test_included_users_and_posts_cannot_exceed_the_budget(environment, x, vocabulary):
    x.vocabulary = vocabulary
    for n in range(60):
        x.edit_post(x.add_post(f"user{n}", f"{n} #watre"), f"{n} #water")
    environment.write_params(x.create_source(searches=["#water"]), x_dollars_per_run=0.5)
    assert 0.1 < environment.run_crawl().dollars == x.billed_millidollars / 1000 <= 0.5


def test_a_lost_response_counts_as_billed(environment, x):
    add_posts(x, 100)
    environment.write_params(x.create_source(accounts=["ana"]), x_dollars_per_run=0.6)

    def bill_and_disconnect(request):
        response = x.handle_request(request)
        response.status = None if "tweets" in request.path else 200
        return response

    x.intercept = bill_and_disconnect
    environment.run_crawl()
    assert get_monthly_spend(environment.store) == x.billed_millidollars / 1000 == 0.6


def test_rechecks_respect_their_share_and_rotate(environment, x):
    add_posts(x, 20)
    environment.write_params(
        x.create_source(accounts=["ana"]),
        x_dollars_per_run=0.2,
        x_recheck_days=0,
        x_recheck_share=0.25,
    )
    environment.run_crawl()
    assert [environment.run_crawl().rechecked for _ in range(2)] == [10, 10]
    asked = [key for r in x.get_requests("/2/tweets") for key in r.query["ids"].split(",")]
    assert sorted(asked) == list(x.posts)


def test_a_small_budget_serves_every_account_round_robin(environment, x):
    for user in ("ana", "bo", "cy"):
        add_posts(x, 40, user)
    environment.write_params(x.create_source(accounts=["ana", "bo", "cy"]), x_dollars_per_run=0.1)
    for _ in range(3):
        environment.run_crawl()
    assert set(environment.store.read_posts()["user"]) == {"ana", "bo", "cy"}


def test_concurrent_crawls_neither_overspend_nor_repeat(environment, x):
    add_posts(x, 100)
    with XServer() as other:
        other.add_post("nobody", "shifts the ids")
        add_posts(other, 100, "bo")
        x.page_size = other.page_size = 10
        sources = (
            x.create_source(accounts=["ana"]),
            other.create_source(name="other", accounts=["bo"]),
        )
        environment.write_params(
            *sources, x_dollars_per_month=0.8, x_dollars_per_run=0.4, x_recheck_share=0
        )

        def run_crawl(name):
            workspace = Workspace(environment.workspace.root)
            with workspace.get_store():
                return crawl_source(workspace, name)

        with ThreadPoolExecutor(6) as pool:
            reports = list(pool.map(run_crawl, ["x", "other"] * 3))
    assert [report.error for report in reports] == [None] * 6
    assert max(report.dollars for report in reports) <= 0.2
    assert (
        0.6
        <= get_monthly_spend(environment.store)
        == (x.billed_millidollars + other.billed_millidollars) / 1000
        <= 0.8
    )
    assert len(environment.read_texts()) == len(x.returned_ids) + len(other.returned_ids)


def test_the_monthly_limit_persists_across_runs_and_resets(environment, x, clock):
    clock.move_to(datetime(2027, 3, 10, tzinfo=UTC))
    add_posts(x, 100)
    limits = {"x_dollars_per_run": 0.1, "x_dollars_per_month": 0.15, "x_recheck_share": 0}
    environment.write_params(x.create_source(accounts=["ana"]), **limits)
    reports = [environment.run_crawl() for _ in range(3)]
    assert get_monthly_spend(environment.store) == x.billed_millidollars / 1000 == 0.15
    assert "x_dollars_per_month" in reports[-1].format_summary()
    clock.move_to(datetime(2027, 4, 1, tzinfo=UTC))
    assert environment.run_crawl().dollars == 0.1


@pytest.mark.parametrize("feed", [{"accounts": ["ana"]}, {"searches": ["fish"]}])
def test_reposts_are_not_billed_and_untagged_posts_are_not_rechecked(environment, x, feed):
    tagged_id, untagged_id = x.add_post("ana", "fish #Friday"), x.add_post("ana", "fish")
    x.add_post("ana", "RT @bo: fish #Friday", repost_of=x.add_post("bo", "original"))
    environment.write_params(x.create_source(**feed), x_recheck_days=0)
    environment.run_crawl()
    assert x.returned_ids == ([untagged_id, tagged_id] if "accounts" in feed else [tagged_id])
    assert environment.run_crawl().rechecked == 1
    assert [r.query["ids"] for r in x.requests if r.path == "/2/tweets"] == [tagged_id]
    next_year = datetime.now(UTC) + timedelta(days=365)
    assert list_backlogs(environment, next_year)[0].overdue_count == 1


def list_backlogs(environment, now):
    sources = environment.workspace.read_params().sources
    return list_recheck_backlogs(environment.store, sources, now)


def simulate_saturated_budget(environment, x, clock, monthly_dollars, day_count, step_days):
    """Offer more tagged posts than the budget buys, and delete 5% of them on the next step.

    Yields:
        The report of each crawl.
    """
    rng = random.Random(0)
    # One step stands for many hourly runs, so the limit per run does not bind.
    limits = {"x_dollars_per_month": monthly_dollars, "x_dollars_per_run": monthly_dollars}
    environment.write_params(x.create_source(accounts=["ana"]), **limits)
    post_count = round(monthly_dollars / 0.005 / 30 * step_days)
    for _ in range(0, day_count, step_days):
        now = datetime.now(UTC)
        ids = [x.add_post("ana", f"{rng.random()} #water", at=now) for _ in range(post_count)]
        yield environment.run_crawl()
        for post_id in ids:
            if rng.random() < 0.05:
                x.delete_post(post_id)
        clock.shift(timedelta(days=step_days))


def test_rechecks_keep_up_when_new_posts_exhaust_the_budget(environment, x, clock):
    clock.move_to(datetime(2027, 1, 20, tzinfo=UTC))
    deleted_count = 0
    for report in simulate_saturated_budget(environment, x, clock, 2.5, 80, step_days=2):
        assert list_backlogs(environment, datetime.now(UTC)) == []
        assert get_monthly_spend(environment.store) <= 2.5
        deleted_count += report.deleted
    assert len(environment.read_texts()) > 350
    assert deleted_count > 10


def test_a_small_workspace_is_rechecked_at_doubling_ages_and_then_monthly(environment, x, clock):
    x.add_post("ana", "#water", at=datetime.now(UTC))
    environment.write_params(x.create_source(accounts=["ana"]))
    environment.run_crawl()
    age_days = 0
    for _ in range(8):
        interval_days = min(max(age_days, 1), 30)
        clock.shift(timedelta(days=interval_days - 0.1))
        assert environment.run_crawl().rechecked == 0
        clock.shift(timedelta(days=0.2))
        assert environment.run_crawl().rechecked == 1
        age_days += interval_days + 0.1


def test_a_backlog_is_reported_until_the_rechecks_catch_up(environment, x, clock):
    add_posts(x, 10)
    environment.write_params(x.create_source(accounts=["ana"]), x_recheck_share=0, x_recheck_days=1)
    environment.run_crawl()
    clock.shift(timedelta(days=5))
    assert "allows no more rechecks" in environment.run_crawl().stopped
    (backlog,) = list_backlogs(environment, datetime.now(UTC))
    assert (backlog.source, backlog.overdue_count) == ("x", 10)
    assert "x_dollars_per_month" in backlog.advice
    environment.write_params(x.create_source(accounts=["ana"]))
    environment.run_crawl()
    assert list_backlogs(environment, datetime.now(UTC)) == []
