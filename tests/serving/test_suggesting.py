"""`tagcast.load` and `tagcast suggest`, and the tag rules in every interface."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from typer.testing import CliRunner

import tagcast
from tagcast.cli import build_app
from tagcast.models.registry import RELEASE_MODELS
from tagcast.services import production
from tagcast.storage.rules import TagRule
from tagcast.storage.tag_rules import set_rule
from tagcast.workspace.paths import Workspace
from tests.serving.servers import AUTHOR, DRAFT, LATER, run_test_server, wait_until

AT_OPTION = f"--at={LATER.isoformat()}"


def invoke_suggest(workspace, *arguments):
    command = ["suggest", *map(str, arguments), f"--workspace={workspace.root}"]
    return CliRunner().invoke(build_app(), command, catch_exceptions=False)


def list_tags(suggestions):
    return [each.tag for each in suggestions]


@pytest.fixture(scope="module")
def recommender(trained_workspace):
    return tagcast.load(trained_workspace.root)


def test_the_command_prints_what_python_returns(trained_workspace, recommender):
    expected = recommender.suggest(DRAFT, user=AUTHOR, k=3, at=LATER)
    assert "CleanWater" in list_tags(expected)
    result = invoke_suggest(
        trained_workspace, DRAFT, "--user=@Demo_Water1", "-k3", AT_OPTION, "--json"
    )
    assert (json.loads(result.stdout), result.stderr) == ([s._asdict() for s in expected], "")
    lines = invoke_suggest(
        trained_workspace, DRAFT, f"--user={AUTHOR}", "-k3", AT_OPTION
    ).stdout.splitlines()
    assert [line.split()[0] for line in lines] == [f"#{tag}" for tag in list_tags(expected)]


def test_an_unknown_author_gets_tags_and_the_nearest_handles(trained_workspace):
    result = invoke_suggest(trained_workspace, DRAFT, "--user=demo_watr1", "--json")
    assert len(json.loads(result.stdout)) == 5
    assert "'demo_watr1' is unknown" in result.stderr
    assert f"Nearest handles: '{AUTHOR}'" in result.stderr


def test_a_single_draft_loads_no_heavy_library(trained_workspace):
    script = (
        "import sys, tagcast; tagcast.load(sys.argv[1], 'pmhrec').suggest('water');"
        "print(*{'mlflow', 'dvc', 'great_expectations', 'fastapi', 'torch'} & set(sys.modules))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, trained_workspace.root])
    assert loaded.split() == []


def test_observing_changes_this_object_only(trained_workspace, recommender):
    observer = tagcast.load(trained_workspace.root)
    observer.observe(id="1", user="Ana", created_at=LATER, text="otters are back #OtterWatch")
    first_result = observer.suggest("otters", "ana", at=LATER)
    observer.observe(id=1, user="@ana", created_at=LATER, text="otters are back #OtterWatch")

    assert "OtterWatch" in list_tags(first_result)
    assert observer.suggest("otters", "ana", at=LATER.replace(tzinfo=None)) == first_result
    assert not recommender.knows("ana")
    assert not tagcast.load(trained_workspace.root).knows("ana")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.suggest(None), "must be a string"),
        (lambda r: r.suggest("x" * 100_001), "over 100,000"),
        (lambda r: r.suggest("", k=0), "from 1 to 100"),
        (lambda r: r.suggest("", at="2024-01-01"), "must be a datetime"),
        (lambda r: r.observe("1", "", LATER, "#a"), "name the author"),
        (lambda r: r.observe("1", "a", LATER.replace(year=2999), "#a"), "in the future"),
    ],
)
def test_an_invalid_argument_error_names_its_cause(recommender, call, message):
    with pytest.raises(tagcast.TagcastError, match=message):
        call(recommender)


def test_no_workspace_release_or_model_is_one_clear_error(tmp_path, trained_workspace):
    with pytest.raises(tagcast.TagcastError, match="not a tagcast workspace"):
        tagcast.load(tmp_path)
    with pytest.raises(tagcast.TagcastError, match="no model has been promoted"):
        tagcast.load(Workspace.ensure(tmp_path).root)
    with pytest.raises(tagcast.TagcastError, match="no model 'AMEN2': choose from best"):
        tagcast.load(trained_workspace.root, "AMEN2")


def test_a_batch_keeps_its_columns_and_equals_single_drafts(
    trained_workspace, recommender, tmp_path
):
    table = pl.DataFrame(
        {
            "code": ["007", "008", "009"],
            "text": [DRAFT, "fresh bread #Baking", None],
            "user": [AUTHOR, "Demo_Food1", None],
            "at": [LATER, LATER - timedelta(days=7), LATER],
        }
    )
    rows = table.select("text", "user", "at").rows()
    expected = [recommender.suggest(text or "", user, at=at) for text, user, at in rows]
    table.write_parquet(tmp_path / "in.parquet")
    table.write_csv(tmp_path / "in.csv")
    for suffix in ("parquet", "csv"):
        files = f"--batch={tmp_path}/in.{suffix}", f"--out={tmp_path}/out.{suffix}"
        result = invoke_suggest(trained_workspace, *files)
        assert "Wrote 3 rows" in result.stdout
        assert "Columns used: text=text, user=user, created_at=at." in result.stderr

    output = pl.read_parquet(tmp_path / "out.parquet")
    assert output.drop("tags", "scores", "reasons").equals(table)
    columns = output["tags", "scores", "reasons"].rows()
    assert [list(zip(*row, strict=True)) for row in columns] == expected
    output = pl.read_csv(tmp_path / "out.csv", infer_schema=False)
    assert output[:, :4].equals(pl.read_csv(tmp_path / "in.csv", infer_schema=False))


@pytest.mark.parametrize(
    ("suffix", "options", "min_score"),
    [
        ("csv", [], 0.25),
        ("csv", ["--min-score=0"], 0),
        ("json", [], 0),
        ("json", ["--min-score=1"], 1),
    ],
)
def test_min_score_defaults_by_format(trained_workspace, tmp_path, suffix, options, min_score):
    suggestions = tagcast.load(trained_workspace.root, "fusion").suggest(DRAFT, AUTHOR, 20, LATER)
    assert suggestions[-1].score < 0.25
    expected = [each for each in suggestions if each.score >= min_score]
    (tmp_path / "in.csv").write_text(f"text\n{DRAFT}\n")
    output_path = tmp_path / f"out.{suffix}"
    options = [*options, "--model=fusion", f"--user={AUTHOR}", "-k20", AT_OPTION]
    invoke_suggest(
        trained_workspace, f"--batch={tmp_path}/in.csv", f"--out={output_path}", *options
    )
    if suffix == "json":
        assert json.loads(output_path.read_text())[0]["tags"] == list_tags(expected)
        output = json.loads(invoke_suggest(trained_workspace, DRAFT, "--json", *options).stdout)
        assert output == [each._asdict() for each in expected]
    else:
        assert pl.read_csv(output_path, infer_schema=False).fill_null("").row(0)[1:] == (
            " ".join(f"#{each.tag}" for each in expected),
            " ".join(f"{each.score:.3f}" for each in expected),
            " | ".join(f"#{each.tag}: {each.reason}" for each in expected),
        )


@pytest.mark.parametrize(
    ("sheet", "header", "rows"),
    [
        ("text\n", "text,tags,scores,reasons", 0),
        ("Text;tags\nwater;#Mine\n", "Text;tags_before;tags;scores;reasons", 1),
        ("text,tags\nwater,\n", "text,tags,scores,reasons", 1),
    ],
)
def test_an_existing_tags_column_is_filled_or_renamed(
    trained_workspace, tmp_path, sheet, header, rows
):
    (tmp_path / "in.csv").write_text(sheet)
    invoke_suggest(trained_workspace, f"--batch={tmp_path}/in.csv", f"--out={tmp_path}/out.csv")
    first, *others = (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    assert (first, len(others)) == (header, rows)


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("a,b\n1,2\n", "no column holds the drafts"),
        ("text,at\na,2024-01-01\nb,c,d\n", "line 3: the header has 2 cells"),
    ],
)
def test_a_bad_sheet_is_named_and_writes_nothing(trained_workspace, tmp_path, sheet, message):
    (tmp_path / "in.csv").write_text(sheet)
    with pytest.raises(tagcast.TagcastError, match=f"in.csv: {message}"):
        invoke_suggest(trained_workspace, f"--batch={tmp_path}/in.csv", f"--out={tmp_path}/out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_untagged_lists_an_authors_posts_without_a_hashtag(trained_workspace):
    stored = trained_workspace.get_store().read_posts().filter(user=AUTHOR, is_repost=False)
    expected_ids = stored.filter(~pl.col("text").str.contains("#"))["id"].to_list()
    options = "--untagged", f"--user={AUTHOR}", "--model=pmhrec", "--json"
    rows = json.loads(invoke_suggest(trained_workspace, *options).stdout)
    assert [row["id"] for row in rows] == expected_ids != []
    assert {len(row[name]) for row in rows for name in ("tags", "scores", "reasons")} == {5}


def test_tag_rules_hold_in_every_interface_and_survive_a_rollback(
    retrained_workspace_copy, tmp_path
):
    workspace, end_time = retrained_workspace_copy, datetime.now(UTC) + timedelta(days=1)
    pl.DataFrame({"text": [DRAFT]}).write_csv(tmp_path / "in.csv")

    def iter_interface_results(user, model):
        options = f"--user={user}", f"--model={model}", "-k100", AT_OPTION
        invoke_suggest(
            workspace, f"--batch={tmp_path}/in.csv", f"--out={tmp_path}/out.json", *options
        )
        output = json.loads(invoke_suggest(workspace, DRAFT, "--json", *options).stdout)
        yield [each["tag"] for each in output]
        yield json.loads((tmp_path / "out.json").read_text())[0]["tags"]
        yield list_tags(tagcast.load(workspace.root, model).suggest(DRAFT, user, 100, LATER))
        yield client.get_tags(user=user, model=model, k=100)

    with run_test_server(workspace) as client:
        for model in RELEASE_MODELS:
            assert {"CleanWater", "WaterWeek"} <= set(client.get_tags(model=model, k=100))
        set_rule(workspace.get_store(), TagRule("cleanwater", "block"))
        set_rule(workspace.get_store(), TagRule("#WaterWeek", "reserve", authors=(AUTHOR,)))
        set_rule(
            workspace.get_store(), TagRule("Wells", "campaign", keywords=("water",), until=end_time)
        )
        production.rollback(workspace)
        wait_until(lambda: client.suggest()["release"] == 1)

        for model in RELEASE_MODELS:
            for user in (AUTHOR, "demo_water2"):
                for tags in iter_interface_results(user, model):
                    assert (tags[0], "CleanWater" in tags) == ("Wells", False)
                    assert ("WaterWeek" in tags) == (user == AUTHOR)
        assert "CleanWater" not in client.get_tags(prefix="cleanw")
        assert "Wells" not in client.get_tags(at=(end_time + timedelta(days=1)).isoformat())
