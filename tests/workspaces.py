"""Helpers and fixtures for small workspaces, which the real pipeline trains once per session."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
from filelock import FileLock
from ruamel.yaml import YAML

from tagcast import load
from tagcast.cli import build_app
from tagcast.ingestion.synthetic import PERIOD, START, Community
from tagcast.pipeline import runner
from tagcast.pipeline.dvc_adapter import read_locked_outputs
from tagcast.pipeline.stages import execute_stage
from tagcast.services import production
from tagcast.services.ingest import create_ingestor
from tagcast.workspace.paths import Workspace

COMMUNITY = Community(posts_per_period=900, authors=36, themes=90, rare_words=600)
QUICK_PARAMS = {
    "amen": {"epochs": 1, "warm_share": 1},
    "fusion": {"epochs": 3, "replay_posts": 600, "wording_bits": 14},
}
# The smallest useful input, for tests that do not depend on model quality.
TINY_DATASET = Community(posts_per_period=120, authors=12, themes=24, rare_words=60)
TINY_PARAMS = {
    "amen": {"epochs": 1, "filters": 8, "word_width": 8, "tag_width": 8, "cell_width": 8},
    "fusion": {"epochs": 1, "wording_bits": 12},
}
TAGCAST = Path(sys.executable).with_name("tagcast")


def run_cli_subprocess(*arguments, **options):
    """Run the installed command by its full path, with no virtual environment on PATH."""
    environment = {**os.environ, "PATH": os.defpath}
    command = [TAGCAST, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)


def run_cli(workspace, *arguments):
    """Run a command in this process, and return its parsed JSON output."""
    arguments = [*map(str, arguments), "--workspace", str(workspace.root), "--json"]
    with redirect_stdout(io.StringIO()) as output:
        build_app()(arguments, standalone_mode=False)
    return json.loads(output.getvalue())


def write_posts(posts, file):
    posts.select("id", "user", "created_at", "text", "is_repost").write_parquet(file)
    return file


def get_aliases(workspace):
    """Return the version that each of MLflow's aliases names."""
    from mlflow import MlflowClient

    model = MlflowClient(workspace.tracking_uri).get_registered_model("tagcast")
    return {alias: int(version) for alias, version in model.aliases.items()}


def get_suggestions(workspace, model="best"):
    """Return the champion's suggestions for one fixed draft."""
    draft = "clean drinking water for every family"
    return load(workspace.root, model).suggest(draft, "demo_water1", at=START + 3 * PERIOD)


def get_output_hashes(workspace):
    """Return the hashes in `dvc.lock` of the outputs that a release consists of."""
    hashes = read_locked_outputs(workspace.root)
    return [hashes[path] for path in ("build/weights", "build/checkpoint", "metrics.json")]


def set_params(workspace, **sections):
    yaml, file = YAML(), workspace.root / "params.yaml"
    values = yaml.load(file)
    for name, value in sections.items():
        if isinstance(value, dict):
            values.setdefault(name, {}).update(value)
        else:
            values[name] = value
    yaml.dump(values, file)


def create_quick_workspace(directory):
    workspace = Workspace.ensure(directory)
    set_params(workspace, **QUICK_PARAMS)
    return workspace


def create_tiny_workspace(directory):
    """Return a workspace with weeks 0 and 1 of `TINY_DATASET`, and release 1."""
    workspace = Workspace.ensure(directory)
    set_params(workspace, **TINY_PARAMS)
    run_cli(
        workspace,
        "run",
        write_posts(TINY_DATASET.generate_posts(0, 1), workspace.root / "posts.parquet"),
    )
    return workspace


def add_weeks(workspace, first, last=None):
    """Ingest weeks of `COMMUNITY`. They are not marked as a demo, so tests can add other posts."""
    batch = create_ingestor(workspace).ingest_chunks(
        [COMMUNITY.generate_posts(first, last)], f"week {first}"
    )
    assert not batch.held


@contextmanager
def record_stage_runs():
    """Yield a list that receives the name of each stage that runs."""
    stage_names = []

    def record_and_execute(name, directory):
        stage_names.append(name)
        execute_stage(name, directory)

    with (
        runner.run_stages_in_process(),
        patch("tagcast.pipeline.stages.execute_stage", record_and_execute),
    ):
        yield stage_names


def run_training(workspace, **request):
    """Run the pipeline, and return the names of the stages that were stale."""
    with record_stage_runs() as stage_names:
        runner.run_pipeline(workspace, **request)
    return stage_names[1:]


def copy_workspace(workspace, directory):
    def copy_file(source, target):
        if ".db" not in Path(source).name:
            shutil.copy2(source, target)
            return
        # Closing a database file here would release this process's SQLite locks on it.
        result = subprocess.run(["cp", "-p", source, target], capture_output=True, text=True)
        # Other workers create and delete WAL files.
        assert result.returncode == 0 or not source.endswith(".db"), result.stderr

    workspace.close()
    shutil.copytree(workspace.root, directory, copy_function=copy_file)
    return Workspace.open(directory)


def build_once(tmp_path_factory, name, build):
    """Return the read-only directory that `build(directory)` creates once for all xdist workers.

    TAGCAST_TEST_WORKSPACES names a directory that keeps them from one test run to the next.
    """
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    shared = Path(os.environ.get("TAGCAST_TEST_WORKSPACES", shared))
    directory, marker = shared / name, shared / f"{name}.done"
    with FileLock(shared / f"{name}.lock"):
        if not marker.exists():
            shutil.rmtree(directory, ignore_errors=True)
            build(directory)
            marker.touch()
    return directory


@pytest.fixture(scope="session")
def trained_workspace(tmp_path_factory):
    """Weeks 0 and 1, and release 1. Read it only; `workspace_copy` is a copy to change."""

    def build(directory):
        workspace = create_quick_workspace(directory)
        add_weeks(workspace, 0, 1)
        run_training(workspace)
        assert production.promote(workspace).verdict == "promoted"
        workspace.close()

    return Workspace.open(build_once(tmp_path_factory, "trained", build))


@pytest.fixture(scope="session")
def candidate_workspace(trained_workspace, tmp_path_factory):
    """Week 2 as well, and a candidate that the gate has not evaluated. Read it only."""

    def build(directory):
        workspace = copy_workspace(trained_workspace, directory)
        add_weeks(workspace, 2)
        set_params(workspace, amen={"epochs": 3}, fusion={"epochs": 6, "replay_posts": 2000})
        run_training(workspace)
        workspace.close()

    return Workspace.open(build_once(tmp_path_factory, "candidate", build))


@pytest.fixture(scope="session")
def retrained_workspace(candidate_workspace, tmp_path_factory):
    """Weeks 0 to 2; release 2 is the champion and 1 the previous release. Read it only."""

    def build(directory):
        workspace = copy_workspace(candidate_workspace, directory)
        assert production.promote(workspace, force_reason="a second release").champion.version == 2
        workspace.close()

    return Workspace.open(build_once(tmp_path_factory, "retrained", build))


@pytest.fixture
def workspace_copy(trained_workspace, tmp_path):
    return copy_workspace(trained_workspace, tmp_path / "workspace")


@pytest.fixture
def retrained_workspace_copy(retrained_workspace, tmp_path):
    return copy_workspace(retrained_workspace, tmp_path / "workspace")
