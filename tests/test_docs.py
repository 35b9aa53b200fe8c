import ast
import re
import shlex
import sys

import pytest
import typer
from ruamel.yaml import YAML

from tagcast.cli import build_app
from tagcast.workspace.params import Params, read_params
from tests.examples import CHECKOUT, PAGES, list_code_blocks, read_example, run_shell
from tests.workspaces import COMMUNITY, run_cli

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@for_each_page
def test_every_command_and_option_exists(page):
    text = page.read_text("utf-8").replace("\\\n", " ")
    scripts = "\n".join(
        code for language, code in list_code_blocks(text) if language in ("sh", "bash")
    )
    lines = re.findall(r"`tagcast ([^`]+)`", text) + re.findall(r"^ *tagcast (.+)", scripts, re.M)
    commands = typer.main.get_command(build_app()).commands
    for line in lines:
        name, *words = shlex.split(re.split(r" [|>&]", line)[0], comments=True)
        if name.startswith("--") or name.isupper():
            continue
        command = commands[name]
        if words and words[0] in getattr(command, "commands", {}):
            command = command.commands[words[0]]
        known_flags = {
            flag for param in command.params for flag in (*param.opts, *param.secondary_opts)
        }
        used_flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert used_flags <= known_flags | {"--help", "--"}, line


@for_each_page
def test_python_and_parameter_examples_are_valid(page, tmp_path):
    for language, code in list_code_blocks(page.read_text("utf-8")):
        if language == "python":
            ast.parse(code)
        elif language == "yaml" and set(YAML(typ="safe").load(code)) & set(Params.model_fields):
            (tmp_path / "params.yaml").write_text(code, "utf-8")
            read_params(tmp_path / "params.yaml")


@for_each_page
def test_link_targets_exist(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    readme = (CHECKOUT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_examples_of_releases_run(retrained_workspace_copy, monkeypatch):
    workspace = retrained_workspace_copy
    run_shell(read_example("docs/releases.md", "Commands"), workspace.root)
    verdicts = [row["verdict"] for row in run_cli(workspace, "status")["decisions"]]
    assert verdicts[2:] == ["paused", "rolled_back", "rolled_back", "resumed"]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///state/mlflow.db")
    code = read_example("docs/releases.md", "As an MLflow model")
    assert (
        "CleanWater" in run_shell(shlex.join([sys.executable, "-c", code]), workspace.root).stdout
    )


def test_the_examples_of_evaluation_and_upkeep_run(workspace_copy):
    later = COMMUNITY.generate_posts(2).select("id", "user", "created_at", "text").head(100)
    later.write_csv(workspace_copy.root / "later.csv")

    scored = run_shell(read_example("docs/evaluation.md", "Evaluation"), workspace_copy.root)
    restored = run_shell(read_example("docs/upkeep.md", "Back up and restore"), workspace_copy.root)

    assert scored.stdout.count("Release 1, live") == 2
    assert "Champion: release 1" in restored.stdout
