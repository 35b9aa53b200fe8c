import json
import re

from tests.examples import read_example, run_shell
from tests.workspaces import get_output_hashes, set_params


def test_training_again_in_other_processes_gives_the_same_bytes(workspace_copy):
    expected = get_output_hashes(workspace_copy)
    result = run_shell("dvc repro --force", workspace_copy.root)

    assert "train_amen: done" in result.stderr
    assert get_output_hashes(workspace_copy) == expected


def test_the_documented_experiment_shows_a_baseline_and_passes_the_gate(workspace_copy):
    example = read_example("docs/pipeline.md", "Try a parameter")
    for line in read_example("README.md", "Change a parameter").splitlines()[1:]:
        assert line.partition("#")[0].strip() in example
    # The window has about 300 pairs, too few to show the default margin.
    set_params(workspace_copy, gate={"margin": 0.02})

    result = run_shell(example, workspace_copy.root)

    assert "train_fusion: done" in result.stderr
    assert "train_amen: done" not in result.stderr
    assert re.search(r"metrics.json +recent.\w+ +0\.\d+ +0\.\d+", result.stdout)
    assert (workspace_copy.root / "dvc_plots" / "index.html").exists()
    assert workspace_copy.read_params().recent.own_half_life_days == 60
    decision = workspace_copy.get_decision_log().get_latest()
    metrics = json.loads((workspace_copy.root / "metrics.json").read_bytes())
    assert (decision.id, decision.verdict) == (2, "promoted")
    assert decision.candidate.hits_at_5["recent"] == metrics["recent"]["hits_at_5"]
