import json
import pickle

import pytest
from typer.testing import CliRunner

from tagcast.cli.ingest import app
from tagcast.services.ingest import ingest_files, preview_file
from tagcast.workspace.paths import Workspace
from tests.files.downloads import DOWNLOADS, MESSAGES, SECRET
from tests.files.reading import format_json_lines, write_file, write_zip
from tests.files.test_cases import CASE_DIRECTORY
from tests.files.test_records import create_bluesky_record, create_jetstream_event
from tests.storage.helpers import find_files_containing


@pytest.fixture
def new_workspace(tmp_path):
    return Workspace.ensure(tmp_path / "workspace")


def run_ingest(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_private_data_of_downloads_reaches_no_workspace_file(tmp_path, new_workspace):
    for platform, (files, _, _) in DOWNLOADS.items():
        for name, content in files.items():
            write_file(tmp_path / "downloads" / platform / name, content)
    report = ingest_files(new_workspace, [tmp_path / "downloads"])
    assert (report.errors, report.held, len(report.batches)) == ([], [], len(DOWNLOADS))
    assert SECRET not in report.format_summary(with_values=True)
    assert find_files_containing("#hiring", tmp_path / "workspace")
    assert not find_files_containing(SECRET, tmp_path / "workspace")
    for path in (tmp_path / "downloads").rglob("*"):
        if path.is_file() and SECRET in path.read_text("utf-8"):
            assert any(map(path.is_relative_to, report.private_paths)), path


def test_ingest_reports_columns_and_skipped_files(tmp_path):
    directory = CASE_DIRECTORY / "linkedin-export"
    result = run_ingest(directory, "--user", "mira", "--workspace", tmp_path)
    assert result.exit_code == 0
    assert result.stdout.splitlines()[1:] == [
        "Columns of Shares.csv: text=ShareCommentary, permalink=ShareLink, created_at=Date.",
        "Skipped (the name indicates private messages): messages.csv.",
    ]


def test_directory_without_posts_is_an_error(tmp_path, new_workspace):
    write_file(tmp_path / "in/messages.csv", MESSAGES)
    write_file(tmp_path / "in/a.csv", "when,words\n2024-05-01,Hi all #a\n")
    report = ingest_files(new_workspace, [tmp_path / "in"])
    assert report.errors == [
        "in: a.csv: no column holds the text. The columns are 'when', 'words'."
    ]
    assert report.cli_hints == ["Give --column text=words"]


def test_jetstream_deletion_erases_post(tmp_path, new_workspace, monkeypatch):
    monkeypatch.setattr("tagcast.services.ingest.try_clear_erased_copies", lambda *_, **__: None)
    events = [create_jetstream_event("create", key, create_bluesky_record(key)) for key in "ab"]
    content = format_json_lines(*events, create_jetstream_event("delete", "a"))
    ingest_files(new_workspace, [write_file(tmp_path / "events.jsonl", content)])
    assert new_workspace.get_store().read_posts()["text"].to_list() == ["b"]


def test_dry_run_shows_posts_and_writes_nothing(tmp_path):
    arguments = [CASE_DIRECTORY / "content-calendar.csv", "--dry-run", "--workspace", tmp_path]
    assert run_ingest(*arguments).stdout.splitlines()[1:3] == [
        "Columns of content-calendar.csv: "
        "text=Caption, user=Account, created_at=Date, clock=Time, tags=Hashtags.",
        "  2024-05-13 10:00 UTC  'mira.bakes'  'Rye is back on the shelf #rye'  #rye #bread",
    ]
    [preview] = json.loads(run_ingest(*arguments, "--json").stdout)["files"]
    assert [post["tags"] for post in preview["posts"]] == [["rye", "bread"], ["zerowaste", "bread"]]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("user,date,words\na,2024-05-13,b\n", "columns"),
        ("date,text\n2024-05-13,b\n", "user"),
        ("user,date,text\na,03/04/2024,b\n", "date_order"),
    ],
)
@pytest.mark.parametrize("is_zipped", [False, True])
def test_preview_error_names_no_command_line_option(tmp_path, content, option, is_zipped):
    path = write_file(tmp_path / "a.csv", content)
    path = write_zip(tmp_path / "a.zip", {"a.csv": content}) if is_zipped else path
    preview = pickle.loads(pickle.dumps(preview_file(path)))
    assert preview.error.option == option
    assert "--" in preview.error.cli_hint
    assert "--" not in str(preview.error) and str(tmp_path) not in str(preview.error)
    assert preview.tables[0].available == content.split("\n")[0].split(",")


def test_preview_lists_rows_that_would_be_quarantined(tmp_path):
    content = "user,date,text\na,2024-05-13,Café\na,2024-05-13 10:00 CST,b\n".encode("cp1252")
    path = write_file(tmp_path / "a.csv", content)
    assert [line for line, _ in preview_file(path).problems] == [2, 3]
    assert "--" not in str(preview_file(path).problems)
    output = run_ingest(path, "--dry-run").stdout
    assert "--encoding" in output and "--timezone" in output
