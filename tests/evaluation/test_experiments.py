import json
from dataclasses import replace

import polars as pl
import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

from tagcast.cli import build_app
from tagcast.errors import TagcastError
from tagcast.evaluation.experiments import amen, pmhrec
from tagcast.evaluation.experiments.results import compare_variants, mark_hits
from tagcast.evaluation.experiments.tasks import (
    ExperimentConfig,
    create_amen_task,
    create_pmhrec_task,
)
from tagcast.models.settings import ModelSettings
from tests.models.amen.planted import create_posts, create_settings, generate_group_posts

CONFIG = ExperimentConfig(
    generate_group_posts(240, author_count=6),
    ModelSettings(amen=create_settings(epochs=1, segment_posts=30)),
)


def run_command(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def get_rows(result, measure, model=None):
    rows = [row for row in result.rows if row.measure == measure and model in (None, row.model)]
    return {row.variant: row for row in rows}


def test_the_test_split_is_the_last_ten_days_or_the_last_quarter():
    long = replace(CONFIG, posts=generate_group_posts(2000))
    for task, count in (
        (create_amen_task(long), 245),
        (create_amen_task(replace(long, max_posts=400)), 100),
    ):
        assert len(task.test) == count and task.live
        assert task.history["created_at"].max() < task.test["created_at"].min()
    paper = create_pmhrec_task(replace(long, protocol="paper"))
    assert (len(paper.history), len(paper.test), paper.live) == (1500, 500, False)


def test_amens_protocol_closes_the_authors_and_the_tags():
    earlier = [("light", "a", ["Light"])] * 29 + [("heavy", "a", ["Heavy"])] * 301
    earlier += [("fit", "a", ["Known"])] * 30
    later = [(user, "a", ["KNOWN", "Light", "New"]) for user in ("light", "heavy", "fit")] * 2
    posts = pl.concat([create_posts(earlier), create_posts(later, first_hour=1000)])
    task = create_amen_task(replace(CONFIG, posts=posts, protocol="paper"))
    assert task.history["user"].to_list() == ["fit"] * 30 and not task.live
    assert task.test.select("user", "tags").rows() == [("fit", ["KNOWN"])] * 2
    with pytest.raises(TagcastError, match="30 to 300"):
        create_amen_task(replace(CONFIG, protocol="paper", posts=CONFIG.posts[:60]))
    few = create_amen_task(
        replace(
            CONFIG,
            posts=generate_group_posts(1200, author_count=9),
            protocol="paper",
            max_posts=150,
        )
    )
    assert few.history["user"].n_unique() == 2


def test_hits_count_pairs_and_the_hit_rate_counts_posts():
    task = replace(
        create_amen_task(CONFIG), test=create_posts([("a", "", ["X", "y", "z"]), ("b", "", ["z"])])
    )
    pairs = task.rank_suggestions(pl.Series([["Y", "q", "x"], []]))
    assert pairs["rank"].to_list() == [3, 1, None, None]
    hits = {"2": mark_hits(pairs, 2), "3": mark_hits(pairs, 3)}
    rows = compare_variants("", "", hits, hits["2"])
    assert [(row.estimate, row.gain) for row in rows] == [(0.25, None), (0.5, 0.25)]
    assert (
        compare_variants("", "", {"": mark_hits(pairs, 1, by_post=True)}, None)[0].estimate == 0.5
    )


def test_the_ablation_detects_the_planted_author_tags():
    rows = get_rows(amen.run_ablation(CONFIG), "Hits@1")
    assert list(rows) == list(amen.get_ablation_variants(CONFIG.settings.amen))
    assert rows["AMEN"].published == 0.4732
    assert rows["no memory"].gain_high < 0


def test_removing_the_history_lowers_hits():
    """There are many authors, because a live test gives each a history after one post."""
    config = replace(CONFIG, posts=generate_group_posts(800, author_count=100), seed_count=2)
    rows = get_rows(amen.run_history_sweep(config), "Hits@1")
    assert rows["latest 0%"].gain_high < 0 and rows["latest 100%"].gain is None


@pytest.mark.parametrize(
    ("experiment", "variants"),
    [(amen.run_filter_sweep, ["8", "12", "16", "20"]), (amen.run_cell_sweep, ["2", "3", "5", "7"])],
)
def test_size_sweeps_list_the_published_values(experiment, variants):
    rows = get_rows(experiment(replace(CONFIG, max_posts=40)), "Hits@5")
    assert list(rows) == variants and all(row.published for row in rows.values())


def test_the_papers_protocol_scores_the_best_pattern_and_nothing_else():
    """Popular tags would fill a list of 15 with all 12 that there are."""
    later = create_posts([("member0", "news on water today", ["music"])] * 80, first_hour=240)
    config = replace(CONFIG, posts=pl.concat([CONFIG.posts, later]), protocol="paper")
    assert get_rows(pmhrec.run_k_sweep(config), "hit rate at 15")["k = 800"].estimate == 0


def test_a_high_gamma_selects_the_irrelevant_post_fallback():
    settings = ModelSettings.model_validate({"pmhrec": {"k": 6}})
    result = pmhrec.run_gamma_sweep(replace(CONFIG, settings=settings, protocol="paper"))
    rows = get_rows(result, "hit rate at 15")
    assert rows["gamma = 0.01"].estimate > 0.5 > rows["gamma = 1.0"].estimate


def test_hits_increase_with_the_suggestion_count():
    result = pmhrec.run_suggestion_count_sweep(CONFIG)
    for model in ("PM-HRec", "Hashtagger+", "Hashtag-LDA"):
        hits = [row.estimate for row in get_rows(result, "Hits@k", model).values()]
        assert hits == sorted(hits) and 0.2 < hits[0] < hits[-1]


def test_tags_and_runtime_are_measured_at_each_size():
    result = pmhrec.run_tag_count_sweep(CONFIG)
    sizes, hits = (get_rows(result, measure, "PM-HRec") for measure in ("size, MB", "Hits@5"))
    assert hits["1 tags"].estimate < 0.3 < hits["12 tags"].estimate
    assert len(get_rows(result, "size, MB", "Hashtag-LDA")) == 4
    assert list(sizes) == ["1 tags", "3 tags", "6 tags", "12 tags"]
    assert sizes["1 tags"].estimate < sizes["12 tags"].estimate
    rows = pmhrec.measure_runtime(CONFIG).rows
    assert len(rows) == 12 and all(row.estimate > 0 for row in rows)


def test_the_case_study_takes_other_topics():
    rows = pmhrec.run_case_study(replace(CONFIG, topics=["water"])).rows
    assert (rows[0].model, rows[0].variant) == ("PM-HRec", "#water") and len(rows) <= 6


def test_the_command_writes_a_table_a_plot_and_an_mlflow_run(workspace_copy):
    root = workspace_copy.root
    completed = run_command(
        "experiment", "k", "--size", 200, "-S", "pmhrec.k=50", "--json", "--workspace", root
    )
    rows = json.loads(completed.stdout)["rows"]
    assert [row["variant"] for row in rows if row["gain"] is None] == ["k = 50"]
    assert (root / "state/experiments/k/plot.png").read_bytes().startswith(b"\x89PNG")
    client = MlflowClient(workspace_copy.tracking_uri)
    (logged,) = client.search_runs(
        [client.get_experiment_by_name("tagcast-experiments").experiment_id]
    )
    assert logged.data.metrics["hits_at_5/pm-hrec/k_50"] == rows[0]["estimate"]
    assert "plot.png" in [file.path for file in client.list_artifacts(logged.info.run_id)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "at least 20 posts"),
        (["-S", "amen.cels=3"], "did you mean cells"),
        (["-S", "cells=3"], "write amen.KEY=VALUE"),
        (["-S", "amen.ngrams=[1"], "not valid YAML"),
    ],
)
def test_the_command_rejects_invalid_arguments(trained_workspace, arguments, message):
    with pytest.raises(TagcastError, match=message):
        run_command(
            "experiment", "cells", "--size", 5, *arguments, "--workspace", trained_workspace.root
        )


def test_patterns_are_listed_by_utility_with_display_names(trained_workspace):
    def list_patterns(*arguments):
        return run_command("patterns", *arguments, "--workspace", trained_workspace.root).stdout

    rows = json.loads(list_patterns("--json"))
    utilities = [row["utility"] for row in rows]
    assert len(rows) == 30 and utilities == sorted(utilities, reverse=True)
    first = next(row for row in rows if not row["tags"][0].islower())
    assert f"#{first['tags'][0]}" in list_patterns() and first["keywords"][0] in list_patterns()
    pairs = json.loads(list_patterns("--json", "--min-tags", 2))
    tag = pairs[0]["tags"][0]
    filtered = json.loads(list_patterns("--json", "--tag", f"#{tag.upper()}"))
    assert pairs[0] in filtered and all(tag in row["tags"] for row in filtered)
    assert list_patterns("--tag", "nothing_like_it") == "No pattern matches.\n"
