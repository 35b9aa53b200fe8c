import json

import pytest
from typer.testing import CliRunner

from tagcast.cli import build_app
from tagcast.errors import TagcastError
from tagcast.ingestion.ingestor import Ingestor
from tagcast.workspace.paths import Workspace
from tests.files.test_mastodon_files import ITEMS
from tests.storage.helpers import (
    create_frame,
    create_post,
    find_files_containing,
    generate_flood,
    write_file,
)

CSV = """id,user,created_at,body
1,@Ana,2024-03-04 10:00:00.25,Fish &amp;amp; chips #Food
2,bob,2024-03-05 10:00:00,Hello
3,,2024-03-06 10:00:00,Nobody wrote this
"""


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TAGCAST_WORKSPACE", "workspace")
    (tmp_path / "posts.csv").write_text(CSV)
    app = build_app()

    def invoke(line, expected_error=None):
        result = CliRunner().invoke(app, line.split())
        if expected_error:
            assert isinstance(result.exception, TagcastError) and expected_error in str(
                result.exception
            )
        else:
            assert result.exit_code == 0, (result.output, result.exception)
        return json.loads(result.stdout) if "--json" in line else result.stdout

    return invoke


def test_export_round_trips_in_every_format(run_command):
    output = run_command("ingest posts.csv --column text=body")
    assert "2 added, 0 updated, 0 unchanged, 1 rejected" in output
    assert "1 quarantined, first at line 4: no author" in output
    assert "line 4: no author: 'Nobody wrote this'" in run_command("batches show 1")
    again = run_command("ingest posts.csv --column text=body --json")
    assert [again[key] for key in ("added", "updated", "unchanged", "rejected")] == [0, 0, 2, 1]
    listed = create_post("4", "#COVID-19 news", hours=99, tags=["COVID-19", "C++", "☕"])
    Ingestor(Workspace.open("workspace").get_store()).add_live_posts(create_frame([listed]))
    exported = run_command("export")
    assert json.loads(exported.splitlines()[-1])["tags"] == listed["tags"]
    assert json.loads(exported.splitlines()[0]) == {
        "id": "1",
        "user": "ana",
        "created_at": "2024-03-04T10:00:00.250+00:00",
        "text": "Fish &amp; chips #Food",
        "is_repost": False,
        "tags": ["Food"],
    }
    for suffix in ("jsonl", "csv", "xlsx", "parquet"):
        run_command(f"export --out all.{suffix}")
        run_command(f"ingest all.{suffix} --workspace {suffix}")
        assert run_command(f"export --workspace {suffix}") == exported
    run_command("export --out all.doc", expected_error="must end in")


def test_summary_lists_each_rejection_reason_once_with_working_advice(run_command, tmp_path):
    rows = ["user,date,text,retweet", "ana,2024-03-13,a,0", "ana,soon,b,0", "ana,later,c,0"]
    (tmp_path / "odd.csv").write_text("\n".join([*rows, "ana,2024-03-13,d,12"]))
    output = run_command("ingest odd.csv")
    assert "2 quarantined, first at line 3: unreadable time “soon”" in output
    assert output.endswith("give --column is_repost=\n")
    assert run_command("ingest odd.csv --column is_repost= --json")["added"] == 1


def test_different_posts_with_one_rounded_id_are_not_merged(run_command, tmp_path):
    rows = [f"9.06E+17,ana,9/13/2017 10:00,{text}" for text in ("one #a", "two #b", "one #a")]
    (tmp_path / "rounded.csv").write_text("\n".join(["tweet_id,author,date,content", *rows]))
    assert [run_command("ingest rounded.csv --json")["added"] for _ in range(2)] == [2, 0]


def test_private_posts_are_not_written_to_the_workspace(run_command, tmp_path, caplog):
    write_file(tmp_path / "outbox.json", json.dumps({"orderedItems": ITEMS}))
    output = (
        run_command("ingest outbox.json")
        + run_command("export")
        + run_command("batches show 1")
        + caplog.text
    )
    assert "secret" in json.dumps(ITEMS) and "secret" not in output
    assert find_files_containing("secret", tmp_path / "workspace" / "state") == set()


def test_real_samples_give_the_expected_counts(run_command, reference_data, tmp_path):
    (tmp_path / "samples").symlink_to(reference_data / "samples")
    run_command("ingest samples/edited-after.jsonl samples/edited-before.jsonl")
    [edited] = map(json.loads, run_command("export").splitlines())
    latest = json.loads((tmp_path / "samples" / "edited-after.jsonl").read_text())["data"][0]
    assert edited["text"] == latest["text"]
    totals = run_command("ingest samples --json")
    assert (totals["added"], totals["rejected"]) == (28 + 25 + 100 + 30 + 189, 0)
    posts = [json.loads(line) for line in run_command("export").splitlines()]
    assert sum(post["is_repost"] for post in posts) == 1 + 3 + 67 + 9 + 26
    assert len({post["user"] for post in posts}) == 1 + 1 + 98 + 1 + 27 + 1


def test_held_or_unreadable_file_fails_the_command_but_other_files_are_stored(
    run_command, tmp_path
):
    posts = create_frame(generate_flood(0, 600)).select("id", "user", "created_at", body="text")
    posts.write_parquet(tmp_path / "flood.parquet")
    (tmp_path / "empty.csv").touch()
    files = "flood.parquet empty.csv posts.csv"
    result = run_command(
        f"ingest {files} --column text=body --json", expected_error="failed: Flood"
    )
    assert (result["added"], result["held"]) == (2, [1])
    assert [item["status"] for item in run_command("batches list --limit 1 --json")] == [
        "held",
        "accepted",
    ]
    assert run_command("batches accept 1 --json")["added"] == 600
    run_command("batches drop 1 --if-status held", "is accepted, not held")
    assert run_command("batches drop 1 --json")["removed"] == 600
    assert len(run_command("export").splitlines()) == 2


def test_invalid_path_or_option_creates_no_workspace(run_command, tmp_path):
    run_command("ingest post.csv", expected_error="no such file")
    run_command("ingest posts.csv --column body", expected_error="FIELD=HEADER")
    assert not (tmp_path / "workspace").exists()


def test_tag_commands_set_list_and_remove_rules(run_command):
    run_command("ingest posts.csv --column text=body")
    run_command("init --workspace other")
    run_command("tags block Rival --user nobody", expected_error="unknown author 'nobody'")
    run_command("tags block Rival --user ana")
    run_command("tags --workspace other block Elsewhere")
    run_command("tags block #Old")
    run_command("tags reserve Boss --user @Ana,bob")
    run_command("tags campaign Launch --keyword rocket --until 2999-12-31")
    run_command("tags block Soon --until tomorrow", expected_error="write a date")
    assert run_command("tags").splitlines() == [
        "#Boss: reserved to ana, bob",
        "#Launch: a campaign for rocket, until 3000-01-01 00:00 UTC",
        "#Old: blocked",
        "#Rival: blocked for ana",
    ]
    run_command("tags remove old")
    run_command("tags remove rival --user @Ana")
    assert [rule["tag"] for rule in run_command("tags list --json")] == ["Boss", "Launch"]
