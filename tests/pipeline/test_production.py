import json
import shutil
from contextlib import chdir
from datetime import timedelta
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient, pyfunc

from tagcast.errors import ConflictError, NotFoundError, TagcastError
from tagcast.evaluation import scoring
from tagcast.filesystem import write_atomically
from tagcast.models.weights import Weights
from tagcast.pipeline import runner
from tagcast.pipeline.outputs import Outputs
from tagcast.releases.loading import load_state
from tagcast.releases.mlflow_adapter import read_aliases
from tagcast.services import production
from tagcast.services.erasure import clear_erased_copies
from tagcast.services.status import get_status
from tagcast.services.tracking import open_registry
from tagcast.storage.erasure import erase_author
from tagcast.storage.rules import TagRule
from tagcast.storage.tag_rules import set_rule
from tests.workspaces import (
    add_weeks,
    copy_workspace,
    get_aliases,
    get_suggestions,
    record_stage_runs,
    run_cli,
    run_training,
    set_params,
)

DRAFT = "clean drinking water for every family"


@pytest.fixture
def candidate_copy(candidate_workspace, tmp_path):
    return copy_workspace(candidate_workspace, tmp_path / "workspace")


def get_failed_checks(decision):
    return {check.name for check in decision.checks if check.status == "failed"}


def commit_outputs(workspace, *stages):
    """Make DVC accept the modified outputs of `stages` as current."""
    from dvc.repo import Repo

    with chdir(workspace.root), Repo() as repository:
        for stage in stages:
            repository.commit(stage, force=True)


def change_weights(workspace, change):
    directory = Outputs(workspace.root).weights
    weights = Weights.load(directory)
    tensors = {
        model: {
            name: change(values) if values.dtype == np.float32 else values
            for name, values in part.items()
        }
        for model, part in weights.tensors.items()
    }
    shutil.rmtree(directory)
    Weights(weights.settings, **tensors).save(directory)


def test_a_better_candidate_is_promoted_and_a_dry_run_changes_nothing(candidate_copy):
    # The window has some 450 pairs, too few to show the default margin.
    set_params(candidate_copy, gate={"margin": 0.05})
    assert production.is_gate_pending(candidate_copy)
    assert production.promote(candidate_copy, dry_run=True).verdict == "promoted"
    assert len(candidate_copy.get_decision_log().list_decisions()) == 1

    decision = production.promote(candidate_copy)

    assert (decision.verdict, get_failed_checks(decision)) == ("promoted", set())
    amen = next(check for check in decision.checks if check.name == "amen")
    assert amen.candidate != amen.reference, "each release is scored with its own weights"
    assert [(it.version, it.revision) for it in decision.releases] == [(2, 2), (1, 2)]
    assert get_aliases(candidate_copy) == {"champion": 2, "previous": 1}
    client = MlflowClient(candidate_copy.tracking_uri)
    run = client.get_run(decision.run_id).data
    assert run.tags["mlflow.runName"] == "release 2: promoted"
    assert (min(run.metrics), len(run.metrics) <= 20) == ("_hits_at_5", True)
    experiment_tags = client.get_experiment_by_name("tagcast").tags
    assert experiment_tags["mlflow.experimentKind"] == "custom_model_development"
    assert run.params["amen.epochs"] == "3"
    assert run.metrics["best.hits_at_5"] == decision.candidate.hits_at_5["best"]
    assert run.metrics["training.amen.loss"] > 0
    assert run.tags["data_hash"] in (candidate_copy.root / "dvc.lock").read_text()
    assert not production.is_gate_pending(candidate_copy)
    repeated = production.promote(candidate_copy, dry_run=True)
    assert (repeated.verdict, len(repeated.checks)) == ("skipped", len(decision.checks))


def test_shuffled_weights_are_rejected_and_the_champion_still_learns(candidate_copy):
    generator = np.random.default_rng(0)
    change_weights(candidate_copy, lambda values: generator.permuted(values))
    commit_outputs(candidate_copy, "train_fusion")
    assert run_training(candidate_copy) == ["evaluate", "build_memories"]

    decision = production.promote(candidate_copy)

    assert decision.verdict == "rejected"
    assert "no_regression" in get_failed_checks(decision)
    assert (decision.champion.version, decision.champion.revision) == (1, 2)
    state = load_state(candidate_copy.get_artifact_store(), decision.champion, ["recent"])
    newest = candidate_copy.get_store().read_posts(tagged=True)["created_at"].max()
    assert state.interactions.newest_time == newest.timestamp()
    assert production.promote(candidate_copy).verdict == "skipped"
    assert len(candidate_copy.get_decision_log().list_decisions()) == 2


@pytest.mark.parametrize("fault", ["not finite", "damaged"])
def test_weights_that_are_nan_or_do_not_load_cannot_even_be_forced(candidate_copy, fault):
    if fault == "not finite":
        change_weights(candidate_copy, lambda values: values * np.nan)
    else:
        write_atomically(Outputs(candidate_copy.root).weights / "fusion.safetensors", b"truncated")
    with pytest.raises(TagcastError, match="do not all follow from one snapshot"):
        production.promote(candidate_copy)
    commit_outputs(candidate_copy, "train_fusion", "evaluate", "build_memories")

    decision = production.promote(candidate_copy, force_reason="trust me")

    assert (decision.verdict, decision.champion.version) == ("rejected", 1)
    assert fault in next(check.detail for check in decision.checks if check.name == "sanity")


def test_outputs_of_different_snapshots_are_refused(candidate_copy):
    add_weeks(candidate_copy, 3)
    with record_stage_runs():
        runner.prepare_run(candidate_copy)
        assert "snapshot" in runner.list_stale_stages(candidate_copy)
        for stage in ("snapshot", "validate", "split", "build_memories"):
            runner.run_stage(candidate_copy, stage)

    with pytest.raises(TagcastError, match=r"out of date: train_amen, .*evaluate"):
        production.promote(candidate_copy, force_reason="anyway")
    assert not production.is_gate_pending(candidate_copy)


def test_while_paused_nothing_is_promoted_and_checkpoints_are_updated(candidate_copy):
    production.set_paused(candidate_copy, True)
    production.set_paused(candidate_copy, True)

    decision = production.promote(candidate_copy)

    assert (decision.champion.version, decision.champion.revision) == (1, 2)
    assert not production.is_gate_pending(candidate_copy)
    production.set_paused(candidate_copy, False)
    verdicts = [row["verdict"] for row in get_status(candidate_copy)["decisions"]]
    assert verdicts == ["promoted", "paused", "skipped", "resumed"]
    assert production.is_gate_pending(candidate_copy)


def test_a_run_as_of_a_past_date_is_scored_then_and_never_promoted(candidate_copy):
    params = (candidate_copy.root / "params.yaml").read_bytes()
    as_of = candidate_copy.get_store().get_counts().oldest + timedelta(days=5)
    run_training(candidate_copy, as_of=as_of)

    decision = production.promote(candidate_copy, force_reason="anyway")

    assert (decision.verdict, decision.champion.version) == ("skipped", 1)
    assert decision.candidate.learned_until < as_of
    assert decision.candidate.hits_at_5["best"] > 0.3
    assert (candidate_copy.root / "params.yaml").read_bytes() == params


def test_rollback_restores_the_earlier_answers_and_is_not_undone_by_the_gate(
    retrained_workspace_copy,
):
    workspace = retrained_workspace_copy
    second_suggestions = get_suggestions(workspace)
    assert production.promote(workspace, force_reason="again").verdict == "skipped"
    production.set_paused(workspace, True)
    assert production.rollback(workspace, automatic=True).verdict == "skipped"
    production.set_paused(workspace, False)

    assert production.rollback(workspace, automatic=True).champion.version == 1

    assert get_suggestions(workspace) != second_suggestions
    assert get_aliases(workspace) == {"champion": 1, "previous": 2}
    assert production.promote(workspace).verdict == "skipped"
    with pytest.raises(TagcastError, match="was itself rolled back"):
        production.rollback(workspace)
    with pytest.raises(NotFoundError, match="no release 7; the releases are 1, 2"):
        production.rollback(workspace, to=7)
    assert production.rollback(workspace, to=2).champion.version == 2
    assert get_suggestions(workspace) == second_suggestions


def test_a_release_loads_as_an_mlflow_model_and_keeps_the_tag_rules(workspace_copy, monkeypatch):
    expected = [suggestion.tag for suggestion in get_suggestions(workspace_copy)]
    set_rule(workspace_copy.get_store(), TagRule(expected[0], "block"))
    shutil.rmtree(
        workspace_copy.get_artifact_store().get_uri(
            workspace_copy.get_decision_log().get_champion().checkpoint
        )
    )
    production.refresh_checkpoints(workspace_copy)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", workspace_copy.tracking_uri)

    model = pyfunc.load_model("models:/tagcast@champion")

    drafts = pd.DataFrame({"text": [DRAFT], "user": ["@Demo_Water1"], "at": ["2024-01-22"]})
    assert model.predict(drafts, {"k": 4}) == [expected[1:]]
    assert len(model.predict(pd.DataFrame({"text": [DRAFT], "at": ["2024-01-15"]}))[0]) == 5


def test_retention_keeps_the_champion_and_the_previous_release(retrained_workspace_copy):
    workspace = retrained_workspace_copy
    set_params(workspace, releases={"keep": 0}, recent={"own_weight": 0.4})
    run_training(workspace)
    cache = workspace.root / ".dvc" / "cache"
    object_count = len(list(cache.rglob("*/*/*/*")))

    decision = production.promote(workspace, force_reason="a third release")

    expected_runs = {f"runs/{release.run_id}" for release in decision.releases}
    assert set(workspace.get_artifact_store().find("runs/*")) == expected_runs
    versions = MlflowClient(workspace.tracking_uri).search_model_versions()
    assert {int(version.version) for version in versions} == {2, 3}
    assert len(list(cache.rglob("*/*/*/*"))) < object_count
    assert run_training(workspace) == []
    with pytest.raises(TagcastError, match="release 1 has been pruned"):
        production.rollback(workspace, to=1)
    assert json.dumps(get_status(workspace), default=str).count('"promoted"') == 3


@pytest.mark.parametrize(
    ("arguments", "error_type"),
    [
        ({"to": 0}, TagcastError),
        ({"to": -1}, TagcastError),
        ({"expected_champion": 1}, ConflictError),
    ],
)
def test_an_invalid_or_stale_rollback_is_refused(retrained_workspace_copy, arguments, error_type):
    with pytest.raises(error_type, match=r"a version is 1 or more|is now release 2"):
        production.rollback(retrained_workspace_copy, **arguments)
    assert retrained_workspace_copy.get_decision_log().get_champion().version == 2


@pytest.mark.parametrize("command", [["status"], ["pause"], ["suggest", "water"]])
def test_an_alias_moved_in_mlflow_is_restored_and_reported(
    retrained_workspace_copy, capsys, command
):
    workspace = retrained_workspace_copy
    MlflowClient(workspace.tracking_uri).set_registered_model_alias("tagcast", "champion", "1")

    run_cli(workspace, *command)

    assert "(champion 1, previous 1) differed from the decision log" in capsys.readouterr().err
    assert get_aliases(workspace) == {"champion": 2, "previous": 1}
    run_cli(workspace, "rollback")
    assert "differed" not in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["corrupt weights", "scoring error"])
def test_a_champion_that_cannot_be_scored_does_not_block_the_gate(
    candidate_copy, monkeypatch, fault
):
    weights_path = candidate_copy.get_decision_log().get_champion().weights
    if fault == "corrupt weights":
        candidate_copy.get_artifact_store().remove(f"{weights_path}/fusion.safetensors")
    else:
        monkeypatch.setattr(scoring, "score_window", lambda *_, **__: [][0])

    decision = production.promote(candidate_copy)

    assert (decision.verdict, decision.champion.version, decision.previous) == ("promoted", 2, None)
    assert "the champion cannot be scored" in decision.reason
    assert {check.name: check.status for check in decision.checks}["floor"] == "passed"


def test_the_gate_scores_the_champion_with_period_days(candidate_copy):
    set_params(candidate_copy, period_days=1)
    commit_outputs(candidate_copy, "train_fusion", "evaluate")

    with patch.object(scoring, "score_window", wraps=scoring.score_window) as score_window:
        decision = production.promote(candidate_copy, force_reason="a second release")

    assert score_window.call_args.kwargs["period"] == decision.champion.period == timedelta(days=1)


def test_erasing_every_author_deletes_the_releases(workspace_copy):
    store = workspace_copy.get_store()
    for user in store.read_posts()["user"].unique():
        erase_author(store, user)

    clear_erased_copies(workspace_copy)

    status = get_status(workspace_copy)
    assert (status["champion"], status["waiting_erasures"]) == (None, [])
    assert workspace_copy.get_artifact_store().find("runs/*") == []
    assert get_aliases(workspace_copy) == {}


def test_mlflow_works_with_a_plain_postgresql_url(
    retrained_workspace_copy, postgres_url, monkeypatch
):
    workspace = retrained_workspace_copy
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres_url.replace("+psycopg2", ""))

    production.rollback(workspace)

    expected = {"champion": 1, "previous": 2}
    assert get_aliases(workspace) == read_aliases(workspace.tracking_uri, "tagcast") == expected
    with open_registry(workspace) as registry:
        run_id = registry.start_run({}, {"loss": [1.0]}, "hash")
        assert registry.register_release(run_id, Outputs(workspace.root).weights, {}, 2)[0] == 3
