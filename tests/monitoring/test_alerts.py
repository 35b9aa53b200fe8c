import json
import logging
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from tagcast.ingestion.crawlers.history import record_outcome
from tagcast.monitoring.alert_rules import AlertRules
from tagcast.monitoring.alerts import list_alerts
from tagcast.monitoring.operational_checks import get_source_freshness, refresh_ingestion_alerts
from tagcast.monitoring.records import Drift
from tagcast.monitoring.report import read_report
from tagcast.monitoring.task_alerts import (
    IngestionAlertError,
    report_task_failure,
    resolve_task_alerts,
)
from tagcast.monitoring.webhook import WEBHOOK_URL_VARIABLE
from tagcast.services import production
from tagcast.services.crawl import crawl_source
from tagcast.services.erasure import RemoteNotClearedError
from tagcast.services.monitor import refresh_live_metrics
from tagcast.storage.erasure import erase_author, mark_erasures_cleared
from tagcast.workspace.monitoring_settings import MonitoringSettings
from tests.crawlers.servers import XServer
from tests.monitoring.environment import COMMUNITY


def get_time_from_now(**offset):
    return datetime.now(UTC) + timedelta(**offset)


def create_held_batch(environment):
    untagged = COMMUNITY.generate_posts(2).with_columns(pl.col("text").str.replace_all("#", ""))
    batch = environment.ingestor.ingest_chunks([untagged], "ana <!channel>.csv")
    assert batch.held
    return batch


def create_drifted_posts(week):
    return COMMUNITY.generate_posts(week).with_columns(
        pl.col("text").str.replace_all(r"(\w+)", "x$1")
    )


def test_an_incident_is_sent_once_and_the_next_one_again(environment, webhook):
    batch = create_held_batch(environment)
    assert environment.get_health().verdict == "warning"  # before the monitor has run
    assert [len(environment.run_monitor().opened) for _ in range(2)] == [1, 0]
    (payload,) = webhook.payloads
    assert f"tagcast batches accept {batch.id}" in payload["text"]
    assert "channel" not in str(payload)

    environment.ingestor.drop_batch(batch.id)
    assert environment.get_health().verdict == "healthy"
    environment.run_monitor()
    assert list_alerts(environment.store)[0].resolved_at
    create_held_batch(environment)
    environment.run_monitor()
    assert [payload["alert"]["id"] for payload in webhook.payloads] == [1, 2]


def test_a_refused_alert_is_sent_later_and_the_url_is_never_shown(environment, webhook, caplog):
    caplog.set_level(logging.DEBUG)
    create_held_batch(environment)
    webhook.status = 503
    result = environment.run_monitor()
    assert "returned HTTP 503" in result.errors[0]

    webhook.status = 200
    assert environment.run_monitor().errors == environment.run_monitor().errors == []
    assert len(webhook.payloads) == 1
    assert "SECRET" not in result.model_dump_json() + caplog.text


@pytest.mark.parametrize("url", ["SECRET", "http://127.0.0.1:SECRET", "http://"])
def test_a_mistyped_url_is_an_error_that_does_not_quote_it(environment, monkeypatch, url):
    monkeypatch.setenv(WEBHOOK_URL_VARIABLE, url)
    create_held_batch(environment)
    (error,) = environment.run_monitor().errors
    assert "is not an http:// or https:// URL" in error
    assert "SECRET" not in error


def test_without_a_crawl_source_nothing_goes_stale(environment):
    environment.add_posts(2)
    environment.run_monitor()
    assert environment.run_monitor(get_time_from_now(days=400)).health.verdict == "healthy"


def test_a_source_that_is_not_crawled_goes_stale(environment):
    sources = "sources: [{name: feed, platform: bluesky, accounts: [a.example]}]"
    (environment.workspace.root / "params.yaml").write_text(sources)
    assert environment.run_monitor(get_time_from_now(hours=-49)).opened == []
    assert environment.run_monitor().health.cause == "No crawl of feed has succeeded yet."

    record_outcome(environment.store, "feed", None, None)
    record_outcome(environment.store, "feed", "the server is down", None)
    assert environment.run_monitor().health.verdict == "healthy"
    assert [
        alert.kind for alert in environment.run_monitor(get_time_from_now(hours=49)).opened
    ] == ["stale_source"]
    (row,) = get_source_freshness(
        environment.store,
        environment.workspace.read_params(),
        read_report(environment.store),
        get_time_from_now(),
    )
    assert row.error == "the server is down"
    assert row.added_at < row.succeeded_at


def test_overdue_rechecks_of_x_are_an_alert(environment):
    with XServer() as server:
        server.add_post("ana", "Fish today #Friday")
        params = {"sources": [server.create_source(accounts=["ana"])]}
        (environment.workspace.root / "params.yaml").write_text(json.dumps(params))
        assert crawl_source(environment.workspace, "x", server.token).error is None
    assert environment.get_health().verdict == "healthy"

    conditions = environment.get_health(get_time_from_now(days=365)).concerns
    (backlog,) = [condition for condition in conditions if condition.kind == "recheck_backlog"]
    assert backlog.subject == "x"
    assert "x_dollars_per_month" in backlog.advice


def test_a_monitor_that_has_stopped_shows_in_the_verdict(environment):
    environment.add_posts(2)
    assert environment.get_health().verdict == "healthy"
    assert (
        environment.get_health(get_time_from_now(hours=49)).cause
        == "Live posts are waiting for the monitor."
    )
    environment.run_monitor()
    assert environment.get_health(get_time_from_now(hours=49)).verdict == "healthy"


@pytest.mark.parametrize(("cause", "days"), [("request", 8), ("platform", 30)])
def test_an_erasure_is_overdue_until_weights_without_it_are_promoted(environment, cause, days):
    erasure = erase_author(environment.store, "demo_water1", cause)
    assert "still have copies" in environment.get_health(get_time_from_now(days=1, hours=1)).cause
    mark_erasures_cleared(environment.store, erasure.revision)

    assert environment.run_monitor(get_time_from_now(days=days, hours=-1)).opened == []
    (alert,) = environment.run_monitor(get_time_from_now(days=days, hours=1)).opened
    assert (alert.kind, alert.severity) == ("erasure", "critical")
    assert environment.run_monitor(get_time_from_now(days=days, hours=1)).retrain
    environment.promote()
    assert (
        environment.run_monitor(get_time_from_now(days=days, hours=2)).health.verdict == "healthy"
    )


def test_an_erasure_that_cannot_finish_is_an_alert_with_its_cause(
    environment, webhook, monkeypatch
):
    def raise_remote_error(workspace):
        raise RemoteNotClearedError("the remote backup is not mounted")

    environment.add_posts(2)
    with monkeypatch.context() as patch:
        patch.setattr("tagcast.services.monitor.clear_erased_copies", raise_remote_error)
        assert environment.run_monitor().scored > 0
    (payload,) = webhook.payloads
    assert "could not finish an erasure: the remote backup is not mounted" in payload["text"]

    refresh_live_metrics(environment.workspace)
    assert environment.get_health().verdict == "critical"
    assert environment.run_monitor().health.verdict == "healthy"


def test_drift_asks_for_one_retrain_until_the_gate_has_decided(environment):
    environment.add_posts(2)
    assert environment.run_monitor().retrain is None
    environment.add_posts(create_drifted_posts(3))
    result = environment.run_monitor()
    assert result.drift.tags == result.drift.words == 1
    assert result.retrain
    assert environment.run_monitor().retrain == result.retrain

    production.set_paused(environment.workspace, True)
    assert environment.run_monitor().retrain is None
    production.set_paused(environment.workspace, False)
    environment.promote()
    for week in (4, 5, 6, 7):
        environment.add_posts(create_drifted_posts(week))
        assert environment.run_monitor().retrain is None
    assert environment.list_alert_kinds().count("drift") == 1
    assert "drift" not in environment.list_alert_kinds(only_open=True)


def test_imports_do_not_drift_and_missed_periods_are_backfilled(environment):
    environment.add_posts(COMMUNITY.generate_posts(2, 4))
    environment.add_posts(create_drifted_posts(5), live=False)
    assert environment.run_monitor().opened == []
    measured = [
        point.end.day for point in read_report(environment.store).drift if point.tags is not None
    ]
    assert measured == [21, 28, 4]


def test_drift_near_its_limit_is_one_incident():
    points, settings = (
        [Drift(end=get_time_from_now(), posts=500, tags=0.55, words=0)],
        MonitoringSettings(),
    )
    assert not list(AlertRules(settings, open_kinds=[]).check_drift(points))
    assert list(AlertRules(settings, open_kinds=["drift"]).check_drift(points))


def test_a_task_that_keeps_failing_is_one_incident(environment, webhook):
    for _ in range(2):
        report_task_failure(environment.workspace, "tagcast_crawl.crawl")
        resolve_task_alerts(environment.workspace, lambda name: name == "tagcast_monitor.monitor")
        environment.run_monitor()
    assert (
        environment.list_alert_kinds(only_open=True) == environment.list_alert_kinds() == ["task"]
    )
    assert len(webhook.payloads) == 1

    resolve_task_alerts(environment.workspace, lambda name: name == "tagcast_crawl.crawl")
    assert environment.get_health().verdict == "healthy"


def test_a_database_that_is_down_reaches_the_webhook_once_for_each_outage(environment, webhook):
    environment.workspace.close()
    file = environment.store.file
    original_bytes = file.read_bytes()
    for outages in (1, 2):
        file.write_text("this is no database" * 100)
        for task in ("tagcast_crawl.crawl", "tagcast_monitor.monitor"):
            report_task_failure(environment.workspace, task)
        assert [payload["alert"]["kind"] for payload in webhook.payloads] == ["database"] * outages
        file.write_bytes(original_bytes)
        resolve_task_alerts(environment.workspace, lambda name: name == "tagcast_crawl.crawl")
        environment.workspace.close()


def test_resolving_a_held_batch_closes_the_only_alert_of_its_task(environment, webhook):
    batch = create_held_batch(environment)
    report_task_failure(environment.workspace, "tagcast_crawl.inbox", IngestionAlertError())
    assert [payload["alert"]["kind"] for payload in webhook.payloads] == ["held_batch"]

    environment.ingestor.accept_batch(batch.id)
    refresh_ingestion_alerts(environment.workspace)
    assert environment.list_alert_kinds(only_open=True) == []
    state = environment.store.get_state()
    refresh_ingestion_alerts(environment.workspace)
    assert environment.store.get_state() == state
