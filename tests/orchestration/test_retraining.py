from datetime import UTC, datetime

import pytest

from tagcast.errors import TagcastError
from tagcast.orchestration.retrain_tasks import RetrainingRun
from tagcast.orchestration.stage_graph import get_stage_ancestors, select_terminal_stages
from tagcast.pipeline import runner
from tagcast.pipeline.outputs import Outputs, read_json
from tagcast.pipeline.retention import clear_outputs
from tagcast.workspace.paths import Workspace
from tests.workspaces import add_weeks, copy_workspace, record_stage_runs, set_params


@pytest.fixture(autouse=True)
def executed_stages():
    with record_stage_runs() as stages:
        yield stages


@pytest.fixture
def candidate_copy(candidate_workspace, tmp_path):
    return copy_workspace(candidate_workspace, tmp_path / "awaiting")


def test_the_graph_is_the_one_that_dvc_sees(trained_workspace):
    import networkx
    from dvc.repo import Repo

    with Repo(str(trained_workspace.root)) as repository:
        graph = networkx.relabel_nodes(repository.index.graph, lambda stage: stage.name)

    assert {name: set(ancestors) for name, ancestors in get_stage_ancestors().items()} == {
        name: networkx.descendants(graph, name) for name in graph
    }
    assert select_terminal_stages(get_stage_ancestors()["train_fusion"]) == [
        "train_amen",
        "mine_pmhrec",
    ]


def test_a_candidate_is_gated_once_and_a_retry_reports_that_decision(
    candidate_copy, executed_stages, monkeypatch
):
    monkeypatch.setenv("TAGCAST_MLFLOW_URL", "http://mlflow")
    run, started_at = RetrainingRun(candidate_copy, "one", {}), datetime.now(UTC)
    assert run.run_first_stage() is None
    summary, decision = run.run_gate(started_at), candidate_copy.get_decision_log().get_latest()

    assert executed_stages == ["inputs"]
    assert summary["links"]["MLflow run"] == f"http://mlflow/#/runs/{decision.run_id}"
    assert run.run_gate(started_at) == summary
    skip_reason = RetrainingRun(candidate_copy, "two", {}).run_first_stage()
    assert f"unchanged since the last training. The latest decision is {decision.id}" in skip_reason
    assert decision.reason in skip_reason


@pytest.mark.parametrize("fixture_name", ["candidate_copy", "workspace_copy"])
def test_do_not_promote_shows_the_checks_and_changes_nothing(request, fixture_name):
    workspace = request.getfixturevalue(fixture_name)
    history = workspace.get_decision_log().list_decisions()
    run = RetrainingRun(workspace, "one", {"do_not_promote": True})
    assert run.run_first_stage() is None
    summary = run.run_gate(datetime.now(UTC))

    assert "sanity" in summary["text"]
    assert not summary["is_promoted"]
    assert workspace.get_decision_log().list_decisions() == history


def test_each_snapshot_has_its_own_data_docs_page(trained_workspace, candidate_copy, monkeypatch):
    monkeypatch.setenv("TAGCAST_SERVER_URL", "http://server/")
    run = RetrainingRun(candidate_copy, "one", {"do_not_promote": True})
    run.run_first_stage()
    page = run.run_gate(datetime.now(UTC))["links"]["Data Docs"].partition("/data-docs/")[2]
    earlier_page = read_json(Outputs(trained_workspace.root).validation)["page"]

    assert page != earlier_page
    assert (candidate_copy.data_docs / page).exists()
    earlier_html = (trained_workspace.data_docs / earlier_page).read_bytes()
    assert (candidate_copy.data_docs / earlier_page).read_bytes() == earlier_html


def test_a_run_keeps_its_date_when_another_command_comes_between_its_tasks(workspace_copy):
    import polars as pl

    run = RetrainingRun(workspace_copy, "one", {"as_of": "2024-01-10"})
    run.run_first_stage()
    runner.prepare_run(workspace_copy)
    run.run_stage("snapshot")

    newest = pl.read_parquet(Outputs(workspace_copy.root).snapshot)["created_at"].max()
    assert newest.date().isoformat() == "2024-01-09"
    assert run.is_dry_run


def test_a_run_continues_after_an_erasure_has_cleared_its_outputs(workspace_copy, executed_stages):
    run = RetrainingRun(workspace_copy, "one", {})
    run.run_first_stage()
    clear_outputs(workspace_copy)
    run.run_stage("split")

    assert executed_stages == ["inputs", "inputs", "snapshot", "validate", "split"]


def test_a_parameter_change_between_tasks_reruns_an_earlier_stage(workspace_copy, executed_stages):
    run = RetrainingRun(workspace_copy, "one", {})
    run.run_first_stage()
    run.run_stage("split")
    set_params(workspace_copy, windows={"max_share": 0.1})
    run.run_stage("mine_pmhrec")

    assert executed_stages[:2] == ["inputs", "split"]


def test_posts_that_arrive_during_a_run_do_not_restart_it(workspace_copy, executed_stages):
    run, revision = (
        RetrainingRun(workspace_copy, "one", {}),
        workspace_copy.get_store().get_revision(),
    )
    run.run_first_stage()
    add_weeks(workspace_copy, 2)
    run.run_stage("split")

    assert executed_stages == ["inputs"]
    assert (
        read_json(Outputs(workspace_copy.root).get_input_file("snapshot"))["revision"] == revision
    )


@pytest.mark.parametrize("form", [{"dont_promote": True}, {"as_of": "last week"}])
def test_an_invalid_form_is_refused(tmp_path, form):
    with pytest.raises(TagcastError, match=f"trigger form is invalid: {next(iter(form))}"):
        RetrainingRun(Workspace(tmp_path), "one", form)
