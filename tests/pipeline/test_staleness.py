import shutil

import pytest

from tagcast.errors import TagcastError
from tagcast.pipeline import fingerprints, runner
from tests.workspaces import record_stage_runs, run_cli, run_training, set_params

DOWNSTREAM_STAGES = ["train_fusion", "evaluate", "build_memories"]


def test_unchanged_inputs_rerun_no_stage_and_log_no_decision(workspace_copy):
    set_params(workspace_copy, gate={"margin": 0.02}, schedules={"crawl": "2h"})

    assert run_training(workspace_copy) == []
    assert "nothing is new" in run_cli(workspace_copy, "promote")["reason"]
    assert len(workspace_copy.get_decision_log().list_decisions()) == 1


def test_a_pmhrec_parameter_does_not_retrain_amen(workspace_copy):
    set_params(workspace_copy, pmhrec={"k": 20})
    assert run_training(workspace_copy) == ["mine_pmhrec", *DOWNSTREAM_STAGES]


def test_period_days_is_a_dependency_of_the_stages_that_replay_posts(workspace_copy):
    set_params(workspace_copy, period_days=1)
    assert runner.list_stale_stages(workspace_copy) == ["train_fusion", "evaluate"]


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(fingerprints.PACKAGE_DIRECTORY, tmp_path / "package", ignore=ignore)
    monkeypatch.setattr(fingerprints, "PACKAGE_DIRECTORY", package)
    return package


def list_changed_stages(file, text):
    before = fingerprints.compute_code_hashes()
    with file.open("a", encoding="utf-8") as stream:
        stream.write(text)
    return [
        name for name, code in fingerprints.compute_code_hashes().items() if code != before[name]
    ]


def test_a_code_change_affects_only_the_stages_that_depend_on_it(package_copy):
    expected = {
        "serving/api.py": [],
        "releases/gate.py": [],
        "evaluation/experiments/new_module.py": [],
        "evaluation/metrics.py": ["evaluate"],
        "evaluation/splits.py": ["split"],
        "evaluation/new_module.py": ["train_fusion", "evaluate"],
        "models/fusion/new_module.py": DOWNSTREAM_STAGES,
        "models/fusion/new_weights.safetensors": DOWNSTREAM_STAGES,
        "models/pmhrec/new_module.py": ["mine_pmhrec", *DOWNSTREAM_STAGES],
        "text/tokenizer.py": ["train_amen", "mine_pmhrec", *DOWNSTREAM_STAGES],
    }
    actual = {name: list_changed_stages(package_copy / name, "VALUE = 1\n") for name in expected}
    assert actual == expected


def test_comments_docstrings_and_formatting_do_not_change_a_code_hash(package_copy):
    file = package_copy / "models" / "new_module.py"
    file.write_text("class A:\n    def f(self): return (1,2)\n")
    expected = fingerprints.compute_code_hashes()
    file.write_text(
        '"""Module."""\nclass A:\n    """Class."""\n\n    def f(self):\n'
        '        """Method."""\n        return 1, 2  # comment\n'
    )
    assert fingerprints.compute_code_hashes() == expected


@pytest.mark.parametrize("path", ["evaluation/splits.py", "models/pmhrec"])
def test_a_code_dependency_that_matches_no_file_is_an_error(package_copy, path):
    (package_copy / path).rename(package_copy / "moved")
    with pytest.raises(TagcastError, match=f"code dependency {path}.* matches no file"):
        fingerprints.compute_code_hashes()


def test_a_code_change_makes_its_stage_stale(workspace_copy, package_copy):
    list_changed_stages(package_copy / "evaluation" / "metrics.py", "VALUE = 1\n")
    with record_stage_runs():
        runner.prepare_run(workspace_copy)
    assert runner.list_stale_stages(workspace_copy) == ["evaluate"]


def test_the_lock_file_has_no_absolute_path(trained_workspace):
    lock = (trained_workspace.root / "dvc.lock").read_text()
    assert str(fingerprints.PACKAGE_DIRECTORY) not in lock
    assert str(trained_workspace.root) not in lock
