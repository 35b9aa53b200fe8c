"""Runs the pipeline through DVC, under the workspace's lock and with this interpreter."""

import gc
import os
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from tagcast.errors import ERROR_FILE_VARIABLE, TransientError, deserialize_error
from tagcast.pipeline import dvc_adapter, stages
from tagcast.pipeline.fingerprints import REQUEST_VARIABLE, RunRequest
from tagcast.pipeline.warm_start import prepare_warm_start
from tagcast.workspace.params import Overrides
from tagcast.workspace.paths import Workspace
from tagcast.workspace.pipeline_file import check_pipeline_file, read_stage_definitions

# Receives the name of a stage that is about to run.
StageCallback = Callable[[str], None]


def list_stage_names() -> list[str]:
    """Return the names of all stages in topological order, `inputs` first."""
    return list(read_stage_definitions())


def prepare_run(
    workspace: Workspace,
    as_of: datetime | None = None,
    cold: bool = False,
    overrides: Overrides | None = None,
) -> None:
    """Prepare the warm start and run `inputs`, which fixes the data and code of the other stages.

    Args:
        as_of: Use only posts created before this time; a naive time is UTC.
        cold: Do not continue from the champion's weights.
        overrides: Parameters that replace those of `params.yaml` for this run.
    """
    if as_of and not as_of.tzinfo:
        as_of = as_of.replace(tzinfo=UTC)
    request = RunRequest.model_validate({"as_of": as_of, "overrides": overrides or {}})
    with _open_checked_project(workspace) as project:
        with workspace.lock("stage"):
            prepare_warm_start(workspace, cold, is_past=as_of is not None)
            project.remove_modified_objects()
        _reproduce_stages(workspace, project, ["inputs"], request)


def run_stage(workspace: Workspace, name: str) -> bool:
    """Run the stage `name` if it is stale, and return whether it was."""
    with _open_checked_project(workspace) as project:
        return bool(_reproduce_stages(workspace, project, [name], RunRequest()))


def run_pipeline(
    workspace: Workspace,
    as_of: datetime | None = None,
    cold: bool = False,
    overrides: Overrides | None = None,
    on_stage_start: StageCallback | None = None,
) -> None:
    """Run every stale stage in this process. `prepare_run` describes the arguments."""
    with workspace.lock(), run_stages_in_process(on_stage_start):
        prepare_run(workspace, as_of, cold, overrides)
        with dvc_adapter.open_project(workspace) as project:
            _reproduce_stages(workspace, project, list_stage_names()[1:], RunRequest())


@contextmanager
def run_stages_in_process(on_stage_start: StageCallback | None = None) -> Iterator[None]:
    """Run stages without subprocesses, so that libraries and compiled code are loaded once."""

    def execute_stage(name: str, directory: Path) -> None:
        if on_stage_start:
            on_stage_start(name)
        stages.execute_stage(name, directory)
        if name != "inputs":
            gc.collect()

    with dvc_adapter.intercept_stage_commands(execute_stage):
        yield


def list_stale_stages(workspace: Workspace) -> list[str]:
    """Return the stages whose outputs are out of date, for the store as `inputs` last read it."""
    with _open_checked_project(workspace) as project:
        return project.list_stale_stages(list_stage_names()[1:])


@contextmanager
def _open_checked_project(workspace: Workspace) -> Iterator[dvc_adapter.DvcProject]:
    with dvc_adapter.open_project(workspace) as project:
        check_pipeline_file(workspace.root)
        yield project


def _reproduce_stages(
    workspace: Workspace, project: dvc_adapter.DvcProject, names: list[str], request: RunRequest
) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="tagcast-") as temporary_directory:
        error_file = Path(temporary_directory, "error.json")
        # This interpreter's `tagcast` may be missing from PATH, or come after another one.
        search_path = [str(Path(sys.executable).parent), sysconfig.get_path("scripts")]
        variables = {
            "PATH": os.pathsep.join([*search_path, os.environ.get("PATH", os.defpath)]),
            "SHELL": "/bin/sh",
            "DVC_ROOT": str(workspace.root),
            REQUEST_VARIABLE: request.model_dump_json(),
            ERROR_FILE_VARIABLE: str(error_file),
        }
        try:
            with dvc_adapter.set_environment(variables):
                return project.reproduce_stages(names)
        except dvc_adapter.StageFailure as failure:
            if error_file.exists() and (serialized := error_file.read_text("utf-8")):
                raise deserialize_error(serialized) from None
            raise failure.stage_error or TransientError(str(failure)) from None
