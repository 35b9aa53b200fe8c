"""Each live post is scored once, from a model state that has not observed it."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest

from tagcast.errors import TagcastError
from tagcast.ingestion.ingestor import Ingestor
from tagcast.ingestion.settings import ValidationSettings
from tagcast.ingestion.synthetic import START
from tagcast.monitoring import scoring
from tagcast.monitoring.report import is_report_outdated, read_report
from tagcast.monitoring.scoring import ScoringCounts, score_new_posts
from tagcast.releases.checkpoints import remove_other_checkpoints
from tagcast.services.monitor import refresh_live_metrics
from tagcast.storage.batches import list_batches
from tagcast.storage.erasure import erase_author
from tagcast.workspace.pipeline_file import read_template
from tests.monitoring.environment import (
    COMMUNITY,
    DEGRADED_SETTINGS,
    LARGE_COMMUNITY,
    MonitorEnvironment,
    count_originals,
)
from tests.workspaces import run_cli_subprocess

WEEK_2 = COMMUNITY.generate_posts(2)


def test_metrics_equal_an_offline_evaluation_for_any_batching(environment):
    first = environment.decision_log.get_champion()
    second = environment.promote(DEGRADED_SETTINGS)
    for part in WEEK_2.iter_slices(110):
        environment.add_posts(part)
        assert environment.run_monitor().scored == count_originals(part)

    assert environment.run_monitor().scored == 0
    assert environment.sum_column("posts") == count_originals(WEEK_2)
    assert environment.sum_column("champion_hits") == environment.compute_expected_hits(second, 2)
    assert environment.sum_column("previous_hits") == environment.compute_expected_hits(first, 2)
    assert environment.sum_column("baseline_hits") == environment.compute_expected_hits(
        second, 2, "recent"
    )
    report = read_report(environment.store)
    assert [day.start.day for day in report.days] == list(range(15, 22))
    (period,) = report.periods
    assert period.champion.estimate == environment.sum_column("champion_hits") / period.pairs
    assert period.champion.low < period.champion.estimate < period.champion.high


@pytest.mark.parametrize("old_checkpoint_is_kept", [True, False])
def test_a_checkpoint_that_already_holds_the_posts_is_not_used(environment, old_checkpoint_is_kept):
    environment.add_posts(2)
    environment.refresh_checkpoints()
    if not old_checkpoint_is_kept:
        remove_other_checkpoints(
            environment.store,
            environment.workspace.get_artifact_store(),
            environment.decision_log.get_latest().releases,
        )

    assert environment.run_monitor().scored == count_originals(WEEK_2)
    assert environment.sum_column("champion_hits") == environment.compute_expected_hits(
        environment.decision_log.get_champion(), 2
    )


def test_a_release_is_not_scored_on_posts_that_it_learned_from(environment):
    first = environment.decision_log.get_champion()
    environment.add_posts(2)
    second = environment.promote(DEGRADED_SETTINGS)
    environment.add_posts(3)
    environment.run_monitor()

    assert environment.sum_column("champion_hits", release=1) == environment.compute_expected_hits(
        first, 2
    )
    assert environment.sum_column("champion_hits", release=2) == environment.compute_expected_hits(
        second, 3
    )
    periods = read_report(environment.store).periods
    assert [(period.releases, period.previous is None) for period in periods] == [
        ([1], True),
        ([2], False),
    ]


def test_imports_edits_and_backdated_posts_are_not_scored(environment):
    environment.add_posts(2, live=False)
    assert environment.run_monitor().scored == 0

    environment.add_posts(3)
    scored = environment.run_monitor().scored
    environment.add_posts(
        COMMUNITY.generate_posts(3).with_columns(pl.col("text") + " again", edited_at="created_at")
    )
    old = COMMUNITY.generate_posts(1).head(20).with_columns(id="late-" + pl.col("id"))
    environment.add_posts(old)
    result = environment.run_monitor()

    assert (result.scored, result.skipped) == (0, count_originals(old))
    assert environment.sum_column("posts") == scored == count_originals(COMMUNITY.generate_posts(3))


def test_posts_from_before_the_first_release_are_skipped(tmp_path):
    environment = MonitorEnvironment(tmp_path)
    environment.add_posts(2)
    result = environment.run_monitor()
    assert (result.scored, result.skipped) == (0, count_originals(WEEK_2))
    assert result.health.verdict == "empty"


def test_assisted_posts_are_reported_separately(environment):
    rows = [
        ("clean drinking water #CleanWater", ["cleanwater", "Drought"]),
        ("clean drinking water #NeverSeenBefore", ["CleanWater"]),
        ("a post that took no tag", ["CleanWater"]),
        ("clean drinking water #CleanWater", []),
        ("clean drinking water #CleanWater", None),
    ]
    posts = pl.DataFrame(rows, ["text", "shown"], orient="row").with_row_index("id")
    created_at = START + timedelta(days=15)
    environment.ingestor.add_live_posts(
        posts.cast({"id": pl.String}).with_columns(
            user=pl.lit("demo_water1"), created_at=created_at
        )
    )
    result = environment.run_monitor()
    quality = result.quality

    assert (quality.posts, quality.pairs, quality.assisted_posts) == (5, 4, 3)
    assert (quality.assisted.estimate, quality.unassisted.estimate) == (0.5, 1)
    assert (quality.acceptance_rate, quality.new_tag_share) == (1 / 3, 1 / 4)
    assert "33.3% of 3 assisted posts" in result.format_summary()


def test_untagged_traffic_has_no_hits(environment):
    environment.add_posts(WEEK_2.filter(~pl.col("text").str.contains("#")).head(5))
    quality = environment.run_monitor().quality
    assert (quality.pairs, quality.champion, quality.new_tag_share) == (0, None, None)


def test_posts_that_are_held_and_then_accepted_are_scored_once(environment):
    flood = WEEK_2.with_columns(text=pl.lit("buy our wonderful coins today #Coins"))
    (environment.workspace.root / "params.yaml").write_text("validation: {flood_posts: 100}")
    environment.ingestor.add_live_posts(flood)
    first_count = environment.run_monitor().scored
    assert first_count < 10

    (held,) = list_batches(environment.store, "held")
    Ingestor(environment.store, ValidationSettings()).accept_batch(held.id)
    assert (
        first_count + environment.run_monitor().scored
        == environment.sum_column("posts")
        == count_originals(flood)
    )


def test_a_flood_over_http_is_one_alert_and_other_authors_are_scored(environment):
    flood = (
        LARGE_COMMUNITY.generate_posts(2)
        .head(600)
        .with_columns(
            id="spam-" + pl.col("id"),
            user=pl.lit("spammer"),
            text=pl.lit("buy our wonderful coins today #Coins"),
            is_repost=False,
        )
    )
    environment.ingestor.add_live_posts(pl.concat([WEEK_2, flood]))
    result = environment.run_monitor()

    assert (result.scored, result.errors) == (count_originals(WEEK_2), [])
    (alert,) = result.opened
    assert "with 600 posts waiting" in alert.message
    assert environment.run_monitor().scored == 0


def test_two_runs_at_once_score_each_post_once(environment):
    environment.add_posts(2)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: environment.run_monitor(), range(2)))
    assert sorted(result.scored for result in results) == [0, count_originals(WEEK_2)]


def test_a_monitor_on_another_host_wins_without_a_shared_lock(environment, monkeypatch):
    environment.add_posts(2)
    replay, counts = scoring.replay_posts, ScoringCounts()

    def replay_after_other_monitor(*arguments, **options):
        monkeypatch.setattr(scoring, "replay_posts", replay)
        environment.run_monitor()
        return replay(*arguments, **options)

    monkeypatch.setattr(scoring, "replay_posts", replay_after_other_monitor)
    score_new_posts(environment.workspace, environment.store.get_revision(), counts)
    assert (counts.scored, environment.sum_column("posts")) == (0, count_originals(WEEK_2))


KILLED_WHILE_COMMITTING = """
import os, signal, sys
from tagcast.monitoring import scoring
from tagcast.services.monitor import run_monitor
from tagcast.workspace.paths import Workspace

insert = scoring.insert_frame
def insert_and_kill(connection, table, rows):
    insert(connection, table, rows)
    if rows["release"][0] == 2:
        os.kill(os.getpid(), signal.SIGKILL)

scoring.insert_frame = insert_and_kill
run_monitor(Workspace(sys.argv[1]))
"""


@pytest.mark.integration
def test_the_command_resumes_after_a_killed_run(environment):
    environment.run_monitor()
    environment.add_posts(2)
    environment.promote()
    environment.add_posts(3)
    root = environment.workspace.root
    (root / "dvc.yaml").write_text(read_template("dvc.yaml"))
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_COMMITTING, root])
    assert killed.returncode == -signal.SIGKILL
    assert environment.sum_column("posts") == count_originals(WEEK_2)

    output = json.loads(
        run_cli_subprocess("monitor", "--json", "--workspace", root, check=True).stdout
    )
    assert output["scored"] == count_originals(COMMUNITY.generate_posts(3))
    assert output["health"]["verdict"] == "healthy"
    assert environment.sum_column("posts") == count_originals(COMMUNITY.generate_posts(2, 3))


def test_corrupt_weights_are_an_alert_and_lose_no_post(environment):
    environment.add_posts(2)
    file = (
        environment.workspace.state_directory
        / "artifacts"
        / environment.decision_log.get_champion().weights
        / "weights.json"
    )
    original_bytes = file.read_bytes()
    file.write_text("{")
    result = environment.run_monitor()
    assert (result.scored, result.health.verdict) == (0, "critical")
    with pytest.raises(TagcastError, match=r"could not score live posts.*weights"):
        result.raise_if_failed()

    file.write_bytes(original_bytes)
    result = environment.run_monitor()
    assert (result.scored, result.health.verdict) == (count_originals(WEEK_2), "healthy")


def test_a_pruned_release_loses_only_its_own_metrics(environment):
    first = environment.decision_log.get_champion()
    environment.add_posts(2)
    environment.promote()
    environment.add_posts(3)
    environment.workspace.get_artifact_store().remove(first.weights)
    result = environment.run_monitor()

    assert (result.scored, result.skipped) == (
        count_originals(COMMUNITY.generate_posts(3)),
        count_originals(WEEK_2),
    )
    assert (result.quality.previous, result.errors) == (None, [])


def test_the_monitor_stores_no_author_data(environment):
    marked = WEEK_2.head(30).with_columns(
        id="own-" + pl.col("id"),
        user=pl.lit("zqxmarker"),
        text="zqxmarker #zqxmarker " + pl.col("id"),
    )
    environment.add_posts(pl.concat([WEEK_2, marked]))
    environment.run_monitor()
    with environment.store.read() as connection:
        tables = ("monitor_progress", "monitor_tallies", "monitor_alerts")
        table_rows = [connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in tables]
    assert all(table_rows[:2])
    assert not any(word in str(table_rows).lower() for word in ("zqxmarker", "demo_", "cleanwater"))

    erase_author(environment.store, "zqxmarker")
    environment.add_posts(3)
    score_new_posts(environment.workspace, environment.store.get_revision(), ScoringCounts())
    hits = environment.compute_expected_hits(environment.decision_log.get_champion(), 3)
    week_3 = pl.col("day") >= START + timedelta(weeks=3)
    assert environment.sum_column("champion_hits", week_3) == hits


def test_a_nearly_empty_period_is_pooled_with_earlier_ones(environment):
    environment.add_posts(2)
    late_post = WEEK_2.head(1).with_columns(
        id=pl.lit("late"),
        text=pl.lit("#Never #Seen #Before"),
        created_at=START + timedelta(weeks=6),
    )
    environment.add_posts(late_post.with_columns(is_repost=False))
    quality, periods = environment.run_monitor().quality, read_report(environment.store).periods

    assert (periods[-1].pairs, periods[-1].champion.estimate) == (3, 0)
    assert 100 <= quality.pairs <= environment.sum_column("pairs")
    assert quality.champion.estimate > 0.3
    assert read_report(environment.store).recent == quality


def test_the_report_is_outdated_only_by_live_posts(environment):
    environment.add_posts(2, live=False)
    assert not is_report_outdated(environment.store)
    environment.add_posts(3)
    assert is_report_outdated(environment.store)

    refresh_live_metrics(environment.workspace)
    assert not is_report_outdated(environment.store)
    assert read_report(environment.store).recent.posts == count_originals(
        COMMUNITY.generate_posts(3)
    )
    assert environment.run_monitor().scored == 0
