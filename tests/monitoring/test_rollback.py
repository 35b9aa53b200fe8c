import polars as pl
import pytest

from tagcast.monitoring.report import is_report_outdated, read_report
from tagcast.services import production
from tagcast.services.ingest import create_ingestor
from tagcast.services.monitor import refresh_live_metrics, run_monitor
from tests import workspaces
from tests.monitoring.environment import (
    COMMUNITY,
    DEGRADED_SETTINGS,
    EQUIVALENT_SETTINGS,
    LARGE_COMMUNITY,
)


@pytest.fixture
def regression(environment):
    """Release 2 is worse than release 1, and a week with many live posts has followed."""
    environment.promote(DEGRADED_SETTINGS)
    environment.add_posts(LARGE_COMMUNITY.generate_posts(2))
    return environment


def test_a_degraded_release_is_rolled_back_within_one_period(regression, webhook):
    result = regression.run_monitor()

    assert regression.decision_log.get_champion().version == 1
    assert result.quality.champion.estimate > result.quality.baseline.estimate
    assert result.rollback in regression.decision_log.get_latest().reason
    assert "Release 2 was rolled back" in result.health.cause

    regression.add_posts(3)
    assert regression.run_monitor().rollback is None
    assert [sent["alert"]["kind"] for sent in webhook.payloads] == ["rollback"]
    regression.promote()
    assert regression.run_monitor().health.verdict == "healthy"


def test_fifty_healthy_periods_cause_no_rollback_and_no_alert(environment):
    for week in range(2, 52):
        if week % 10 == 2:
            environment.promote(EQUIVALENT_SETTINGS if week % 20 == 2 else {})
        environment.add_posts(week)
        assert environment.run_monitor().rollback is None

    assert environment.list_alert_kinds() == []
    assert len(read_report(environment.store).periods) == 50
    assert environment.sum_column("previous_differs") > 100  # the releases do rank differently


def test_a_regression_is_only_an_alert_while_paused(regression):
    production.set_paused(regression.workspace, True)
    for _ in range(2):
        result = regression.run_monitor()
    assert (result.health.verdict, regression.decision_log.get_champion().version) == (
        "critical",
        2,
    )
    assert regression.list_alert_kinds() == ["regression"]

    production.set_paused(regression.workspace, False)
    assert regression.run_monitor().rollback
    assert regression.list_alert_kinds(only_open=True) == ["rollback"]


def test_an_operator_who_returns_to_the_release_is_not_overruled(regression):
    assert regression.run_monitor().rollback
    production.rollback(regression.workspace, to=2)
    assert regression.run_monitor().rollback is None
    assert regression.decision_log.get_champion().version == 2


def test_evidence_against_one_release_does_not_roll_back_the_next(regression):
    regression.promote()
    assert regression.run_monitor().rollback is None
    assert regression.decision_log.get_champion().version == 3


def test_a_fall_of_every_model_is_an_alert_only(environment):
    environment.promote(EQUIVALENT_SETTINGS)
    environment.add_posts(2)
    environment.run_monitor()
    posts = COMMUNITY.generate_posts(3)
    texts = [text.replace("#", f"#n{row}") for row, text in enumerate(posts["text"])]
    environment.add_posts(posts.with_columns(text=pl.Series(texts)))
    result = environment.run_monitor()

    assert result.rollback is None
    (fall,) = [alert for alert in result.opened if alert.kind == "fall"]
    assert "other models fell too" in fall.message
    environment.add_posts(4)
    environment.run_monitor()
    assert "fall" not in environment.list_alert_kinds(only_open=True)


def test_a_champion_below_the_baseline_is_an_alert(environment):
    for _ in range(2):
        environment.promote({"pmhrec": {"preset": "paper", "k": 1, "gamma": 0}})
    environment.add_posts(LARGE_COMMUNITY.generate_posts(2))
    assert [alert.kind for alert in environment.run_monitor().opened] == ["floor"]


def test_trained_releases_are_scored(retrained_workspace_copy):
    workspace = retrained_workspace_copy
    create_ingestor(workspace).ingest_chunks(
        [workspaces.COMMUNITY.generate_posts(3).head(200)], "feed", live=True
    )
    quality = run_monitor(workspace).quality
    assert quality.releases == [2]
    assert min(quality.champion.estimate, quality.previous.estimate) > quality.baseline.estimate


def test_a_refresh_reports_a_regression_and_leaves_production_unchanged(regression):
    refresh_live_metrics(regression.workspace)
    assert regression.decision_log.get_champion().version == 2
    assert regression.list_alert_kinds(only_open=True) == ["regression"]

    production.rollback(regression.workspace)
    assert is_report_outdated(regression.store)
    refresh_live_metrics(regression.workspace)
    assert regression.list_alert_kinds(only_open=True) == []


def test_one_author_with_thousands_of_new_tags_causes_no_alert(environment):
    environment.promote(EQUIVALENT_SETTINGS)
    environment.add_posts(2)
    environment.run_monitor()
    spam = (
        LARGE_COMMUNITY.generate_posts(3)
        .with_row_index()
        .with_columns(
            id=pl.format("spam-{}", "index"),
            user=pl.lit("spammer"),
            text=pl.format(
                "coin{} offer{} #c{}x #o{}x", *[pl.col("index") % 50] * 2, "index", "index"
            ),
        )
    )
    environment.add_posts(pl.concat([COMMUNITY.generate_posts(3), spam.drop("index")]))
    result = environment.run_monitor()

    assert result.quality.champion.estimate < 0.3
    assert (result.opened, result.retrain) == ([], None)
