import pytest

from tagcast.errors import TagcastError
from tagcast.workspace.paths import Workspace
from tests.workspaces import TINY_DATASET, run_cli, write_posts


def test_the_demo_promotes_rejects_promotes_and_clears(tmp_path):
    workspace = Workspace(tmp_path / "demo")
    real_posts = write_posts(TINY_DATASET.generate_posts(0), tmp_path / "real.parquet")

    result = run_cli(workspace, "demo")

    assert [row["verdict"] for row in result["decisions"]] == ["promoted", "rejected", "promoted"]
    first_tags = [sample["suggestions"][0]["tag"] for sample in result["samples"]]
    assert first_tags == ["CleanWater", "Python", "Baking"]
    with pytest.raises(TagcastError, match="demo --clear"):
        run_cli(workspace, "ingest", real_posts)

    run_cli(workspace, "demo", "--clear")
    assert run_cli(workspace, "ingest", real_posts)["added"] == 120
    with pytest.raises(TagcastError, match="holds no demo"):
        run_cli(workspace, "demo", "--clear")
    with pytest.raises(TagcastError, match="demo"):
        run_cli(workspace, "demo")
    assert run_cli(workspace, "status")["posts"] == 120
