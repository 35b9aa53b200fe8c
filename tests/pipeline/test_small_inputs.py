import polars as pl
import pytest

from tagcast.errors import TagcastError
from tagcast.workspace.paths import Workspace
from tests.examples import run_shell
from tests.workspaces import COMMUNITY, get_suggestions, run_cli, write_posts

HEADER = "user,created_at,text\n"
UNTAGGED = HEADER + "ana,2024-01-15 10:00,Good morning\nana,2024-01-15 11:00,Good day\n"


def test_thirty_posts_by_one_author_train_and_suggest(tmp_path, capsys):
    workspace = Workspace(tmp_path / "workspace")
    posts = COMMUNITY.generate_posts(0, 1).filter(pl.col("user") == "demo_water1").head(30)
    assert len(posts) == 30

    assert run_cli(workspace, "run", write_posts(posts, tmp_path / "a.parquet"))["champion"] == 1

    for model in ("best", "recent", "pmhrec", "amen", "fusion"):
        assert "CleanWater" in [suggestion.tag for suggestion in get_suggestions(workspace, model)]
    assert run_cli(workspace, "evaluate")["pairs"] > 0
    capsys.readouterr()
    assert run_cli(workspace, "suggest", "clean water", "--user", "demo_watr1")
    assert "demo_water1" in capsys.readouterr().err

    # No new post ever arrives, and the weights must still lose an erased one.
    run_cli(workspace, "forget", "--post", posts["id"][0])
    assert run_cli(workspace, "run")["champion"] == 2
    assert run_cli(workspace, "status")["waiting_erasures"] == []


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "empty"), (HEADER, "no posts"), (UNTAGGED, "no post has a hashtag")],
    ids=["empty", "header", "untagged"],
)
def test_a_first_file_with_nothing_to_learn_gets_one_message(tmp_path, content, message):
    workspace = Workspace(tmp_path / "workspace")
    (tmp_path / "posts.csv").write_text(content)

    with pytest.raises(TagcastError, match=message) as caught:
        run_cli(workspace, "run", tmp_path / "posts.csv")

    assert "\n" not in str(caught.value)
    assert run_cli(workspace, "status")["decisions"] == []


def test_a_later_file_with_nothing_to_learn_leaves_production_unchanged(workspace_copy, tmp_path):
    expected = get_suggestions(workspace_copy)[0]
    (tmp_path / "empty.csv").write_text("")
    (tmp_path / "untagged.csv").write_text(UNTAGGED)

    with pytest.raises(TagcastError, match="empty"):
        run_cli(workspace_copy, "run", tmp_path / "empty.csv")
    decision = run_cli(workspace_copy, "run", tmp_path / "untagged.csv")

    assert (decision["verdict"], decision["champion"]) == ("skipped", 1)
    # An untagged post slightly lowers the probability that the next one gets any tag.
    assert get_suggestions(workspace_copy)[0] == expected._replace(
        score=pytest.approx(expected.score, abs=0.02)
    )


def test_plain_dvc_repro_with_no_posts_reports_the_cause(tmp_path):
    result = run_shell("dvc repro", Workspace.ensure(tmp_path).root, check=False)

    assert result.returncode != 0
    assert result.stderr.count("there are no posts to train on") == 1
    assert "Traceback" not in result.stderr
