"""The examples of docs/suggesting.md and docs/api.md, as they are printed."""

import json
import shlex
import subprocess

import polars as pl
from typer.testing import CliRunner

from tagcast.cli import build_app
from tests.examples import CHECKOUT, list_code_blocks
from tests.serving.servers import AUTHOR, TOKEN
from tests.workspaces import run_cli


def read_examples(page, language):
    page_blocks = list_code_blocks((CHECKOUT / "docs" / page).read_text())
    return [code for block_language, code in page_blocks if block_language == language]


def test_suggesting_examples(workspace_copy, monkeypatch, capsys):
    monkeypatch.chdir(workspace_copy.root.parent)
    (example,) = read_examples("suggesting.md", "python")
    exec(example, {})
    assert "\nOtterWatch\n" in capsys.readouterr().out

    monkeypatch.chdir(workspace_copy.root)
    pl.DataFrame({"text": ["clean drinking water"]}).write_excel("planned.xlsx")
    for line in "".join(read_examples("suggesting.md", "sh")).splitlines():
        result = CliRunner().invoke(build_app(), shlex.split(line)[1:], catch_exceptions=False)
        notes = [note for note in result.stderr.splitlines() if not note.startswith("Columns used")]
        assert (result.exit_code, notes) == (0, [])
    assert "#CleanWater" in pl.read_excel("tagged.xlsx")["tags"][0]


def test_api_examples(erasure_task_disabled, client, workspace_copy):
    (workspace_copy.state_directory / "token").write_text(TOKEN)

    def run_curl(command):
        command = command.replace("localhost:8000", f"--noproxy '*' --fail {client.url}")
        return json.loads(subprocess.check_output(command, shell=True, cwd=workspace_copy.root))

    _, *curl_commands, token_commands = read_examples("api.md", "sh")
    suggested, *responses = map(run_curl, curl_commands)
    expected_suggested, *expected_responses = map(json.loads, read_examples("api.md", "json"))
    assert suggested.keys() == expected_suggested.keys()
    assert suggested["suggestions"][0].keys() == expected_suggested["suggestions"][0].keys()
    assert responses == expected_responses

    for line in token_commands.replace(" ana ", f" {AUTHOR} ").splitlines():
        run_cli(workspace_copy, *shlex.split(line)[1:])
    assert [token["name"] for token in run_cli(workspace_copy, "tokens", "list")] == ["composer"]
