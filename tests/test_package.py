import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
import typer
from typer.testing import CliRunner

from tagcast.cli import build_app
from tests.examples import CHECKOUT
from tests.workspaces import run_cli

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
LARGE_LIBRARIES = {
    "dvc",
    "great_expectations",
    "mlflow",
    "numba",
    "numpy",
    "pandas",
    "polars",
    "torch",
}


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


def list_imported_packages(*arguments):
    """Return the top-level packages that the command line `tagcast *arguments` imports."""
    report = run_python("-X", "importtime", "-m", "tagcast", *arguments).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}


def normalize_name(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


@pytest.fixture(scope="module")
def importers():
    """For each third-party package, the files in `src` and `dags` that import it."""
    files_by_package = {}
    for file in (*CHECKOUT.glob("src/**/*.py"), *CHECKOUT.glob("dags/*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module]
            for package in {name.partition(".")[0] for name in names}:
                if package not in {"tagcast", *sys.stdlib_module_names}:
                    files_by_package.setdefault(package, set()).add(file.name)
    return files_by_package


def test_help_imports_no_large_library():
    assert list_imported_packages("--help") & {*LARGE_LIBRARIES, "sqlalchemy"} == set()


@pytest.mark.parametrize(("command", "expected"), [("status", set()), ("run", {"dvc"})])
def test_a_command_with_no_new_posts_imports_only_what_it_needs(
    workspace_copy, monkeypatch, command, expected
):
    monkeypatch.setenv("TAGCAST_WORKSPACE", str(workspace_copy.root))
    run_cli(workspace_copy, "resume")  # Updates the paths in the copy's MLflow database.
    assert list_imported_packages(command) & LARGE_LIBRARIES == expected


def test_every_imported_package_is_declared(importers):
    extras = [lines for name, lines in PROJECT["optional-dependencies"].items() if name != "dev"]
    requirements = [line for lines in (PROJECT["dependencies"], *extras) for line in lines]
    declared, distributions = set(map(normalize_name, requirements)), packages_distributions()
    # apache-airflow is a metapackage, which has no module of its own.
    distributions["airflow"] = ["apache-airflow"]
    assert "polars" in importers
    undeclared = {
        package: files
        for package, files in importers.items()
        if not declared & set(map(normalize_name, distributions.get(package, [package])))
    }
    assert undeclared == {}


def test_dvc_and_mlflow_are_imported_by_their_adapters_only(importers):
    assert importers["dvc"] == {"dvc_adapter.py"}
    assert importers["mlflow"] == {"mlflow_adapter.py"}


@pytest.mark.integration
def test_no_import_changes_global_state(tmp_path):
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    output = run_python("-m", "tests.import_probe", cwd=CHECKOUT, env=environment).stdout
    assert [line for line in output.splitlines() if " changes: " in line] == []


def test_every_released_command_and_option_still_exists():
    root_command = typer.main.get_command(build_app())
    for line in (CHECKOUT / "tests/stored_formats/commands-0.1.0.txt").read_text().splitlines():
        command = root_command
        for word in line.split()[1:]:
            if word.startswith("-"):
                flags = [flag for it in command.params for flag in (*it.opts, *it.secondary_opts)]
                assert word in flags, line
            else:
                assert word in command.commands, line
                command = command.commands[word]


def test_the_version_option_prints_the_project_version():
    result = CliRunner().invoke(build_app(), ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"tagcast {PROJECT['version']}\n")


@pytest.mark.integration
def test_the_wheel_needs_nothing_from_the_checkout(tmp_path):
    build = ["-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    run_python(*build, cwd=CHECKOUT)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}

    package_file = run_python("-c", "import tagcast; print(tagcast.__file__)", **options).stdout
    run_python("-m", "tagcast", "init", **options)

    assert package_file.startswith(str(tmp_path))
    assert "Posts:    0" in run_python("-m", "tagcast", "status", **options).stdout
    for name in ("dvc.yaml", "params.yaml"):
        assert (tmp_path / name).read_bytes() == (CHECKOUT / name).read_bytes()
    for path in ("orchestration/dags/tagcast_retrain.py", "serving/dashboard/static/style.css"):
        assert (tmp_path / "site" / "tagcast" / path).exists()
