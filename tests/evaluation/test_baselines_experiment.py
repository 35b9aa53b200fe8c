from dataclasses import replace

import polars as pl
import pytest

from tagcast.errors import TagcastError
from tagcast.evaluation.experiments.baselines import compare_baselines
from tagcast.evaluation.experiments.results import ExperimentResult, ResultRow
from tagcast.evaluation.experiments.tasks import (
    EvaluationTask,
    ExperimentConfig,
    create_single_author_tasks,
)
from tagcast.models.registry import EXPERIMENT_MODELS, RELEASE_MODELS
from tagcast.models.settings import ModelSettings
from tagcast.services.experiments import run_experiment
from tests.evaluation.test_experiments import get_rows, run_command
from tests.models.amen.planted import TOPICS, create_posts, generate_group_posts

CONFIG = ExperimentConfig(generate_group_posts(240, author_count=6), ModelSettings())


@pytest.fixture
def trained_models(monkeypatch):
    """The name of each model that is trained from now on."""
    names, train_model = [], EvaluationTask.train_model

    def record_training(task, name, settings):
        names.append(name)
        return train_model(task, name, settings)

    monkeypatch.setattr(EvaluationTask, "train_model", record_training)
    return names


@pytest.mark.integration
def test_the_default_tables_have_every_model_with_published_values(monkeypatch):
    monkeypatch.setattr("tagcast.models.baselines.neural._MAX_EPOCHS", 1)
    result = compare_baselines(replace(CONFIG, max_posts=24))
    amen_rows, pmhrec_rows = get_rows(result, "Hits@5"), get_rows(result, "hit rate at 15")
    assert {*amen_rows, *pmhrec_rows} == {*RELEASE_MODELS, *EXPERIMENT_MODELS}
    assert amen_rows["tplda"].published == 0.5359 and "hashtagger" in pmhrec_rows
    expected_gain = amen_rows["popular"].estimate - amen_rows["fusion"].estimate
    assert amen_rows["popular"].gain == pytest.approx(expected_gain)


def test_only_a_natural_draft_retains_the_words_of_inner_hashtags():
    posts = create_posts([("a", f"on #{topic} today", [topic]) for topic in TOPICS] * 12)
    config = replace(CONFIG, posts=posts, models=["ibm1"])
    standard, natural = (
        get_rows(compare_baselines(replace(config, protocol=protocol)), "Hits@1")["ibm1"].estimate
        for protocol in ("tagcast", "natural-draft")
    )
    assert (standard, natural) == (pytest.approx(1 / 6), 1)


def test_single_authors_train_alone_and_have_equal_weight():
    rows = [("steady", "news", ["Same"])] * 100 + [("light", "news", ["Same"])] * 39
    rows += [("novel", "news", [f"Tag{index}"]) for index in range(40)]
    config = replace(CONFIG, posts=create_posts(rows), protocol="single-author", models=["popular"])
    tasks = create_single_author_tasks(config)
    assert {user: (len(it.history), len(it.test)) for user, it in tasks.items()} == {
        "steady": (70, 30),
        "novel": (28, 12),
    }
    assert get_rows(compare_baselines(config), "Hits@5")["popular"].estimate == pytest.approx(0.5)
    with pytest.raises(TagcastError, match="at least 40 tagged"):
        create_single_author_tasks(replace(config, max_posts=39))


def test_the_papers_protocol_uses_each_papers_split(trained_models):
    posts = generate_group_posts(240, author_count=3)
    result = compare_baselines(replace(CONFIG, posts=posts, protocol="paper", models=["bll"]))
    assert trained_models == ["bll", "bll"] and result.method.count("frozen") == 2


def test_an_interrupted_experiment_resumes_unless_its_inputs_changed(
    workspace_copy, trained_models, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    config = replace(CONFIG, models=["bll", "ibm1"])
    with monkeypatch.context() as patch:
        patch.setattr("tagcast.models.baselines.ibm1.Ibm1.train", interrupt)
        for each_config in (config, replace(config, posts=config.posts.head(200))):
            with pytest.raises(KeyboardInterrupt):
                run_experiment(workspace_copy, "baselines", each_config)
    assert trained_models == ["bll", "ibm1"] * 2
    result, directory = run_experiment(workspace_copy, "baselines", config)
    assert trained_models[4:] == ["ibm1"]
    assert result.rows == compare_baselines(config).rows

    table, predictions = (pl.read_csv(directory / f"{it}.csv") for it in ("table", "predictions"))
    assert table["estimate"].to_list() == [row.estimate for row in result.rows]
    assert predictions["model"].to_list() == ["bll"] * 60 + ["ibm1"] * 60
    is_hit = pl.col("suggestions").str.split(" ").list.first() == pl.col("tags")
    hits_at_1 = predictions.filter(model="bll").select(is_hit.mean()).item()
    assert hits_at_1 == pytest.approx(get_rows(result, "Hits@1")["bll"].estimate)


def test_an_erasure_deletes_the_predictions_and_retains_the_tables(workspace_copy):
    root = workspace_copy.root
    options = "--model", "bll", "--size", 40, "--protocol", "natural-draft", "--workspace", root
    assert "hit rate at 15" in run_command("experiment", "baselines", *options).stdout
    (file,) = root.rglob("predictions.csv")
    assert file.parent == root / "state/experiments/baselines-natural-draft"
    run_command("forget", "--user", pl.read_csv(file)["user"][0], "--workspace", root)
    assert not file.exists() and (file.parent / "table.tex").exists()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("k", {"protocol": "single-author"}, "single-author is for the experiment baselines"),
        ("k", {"models": ["bll"]}, "--model is for the experiment baselines"),
        ("baselines", {"models": ["bll", "bl"]}, "there is no model 'bl'"),
    ],
)
def test_invalid_options_are_rejected(trained_workspace, name, options, message):
    with pytest.raises(TagcastError, match=message):
        run_experiment(trained_workspace, name, replace(CONFIG, **options))


def test_latex_special_characters_stay_text():
    result = ExperimentResult("", "", "", [ResultRow(r"\input{x}", "a&b", "#my_tag", 0.5)])
    assert result.format_latex().splitlines()[2:5] == [
        r"measure & model & variant & ours (95\%) \\",
        r"\hline",
        r"\textbackslash{}input\{x\} & a\&b & \#my\_tag & 0.500 \\",
    ]
