"""Deletes stage outputs from `build/`, DVC's cache and DVC's remotes.

All three may also hold other people's files, so deletion goes by a record of the objects that this
workspace's stages wrote. An object that anything else refers to is kept.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from tagcast.errors import TransientError
from tagcast.filesystem import remove_path
from tagcast.pipeline.dvc_adapter import DvcProject, hash_file, open_project, read_locked_outputs
from tagcast.pipeline.outputs import Outputs
from tagcast.workspace.paths import Workspace

_RECORD_FILE = "stage_outputs.txt"
_OBJECT_ID = re.compile(r"^[0-9a-f]{32}(?:\.dir)?$", re.MULTILINE)


def record_output_files(workspace: Workspace, paths: Iterable[Path]) -> None:
    """Record the files at or under `paths`, before DVC copies them to its cache."""
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    _extend_record(workspace, set(map(hash_file, files)))


def record_output_hashes(workspace: Workspace) -> None:
    """Record the outputs in `dvc.lock` before it is rewritten, since it alone names directories."""
    _extend_record(workspace, set(read_locked_outputs(workspace.root).values()))


def prune_cache(workspace: Workspace) -> None:
    """Delete cached outputs that neither the workspace, its last commit nor an experiment uses."""
    with open_project(workspace) as project, project.lock_cache():
        in_use, foreign = project.collect_references()
        recorded = _complete_record(workspace, project, in_use)
        project.delete_cached_objects(recorded - in_use - foreign)


def clear_outputs(workspace: Workspace) -> None:
    """Delete every stage output from `build/` and DVC's cache; the next run rebuilds them."""
    with (
        open_project(workspace) as project,
        workspace.lock("stage"),
        project.lock_cache(),
    ):
        in_use, foreign = project.collect_references()
        recorded = _complete_record(workspace, project, in_use)
        for root in (workspace.root, *project.list_experiment_directories()):
            outputs = Outputs(root)
            if root == workspace.root or outputs.get_input_file("snapshot").exists():
                for path in outputs.list_build_paths():
                    remove_path(path)
        project.delete_cached_objects(recorded - foreign)


def clear_remotes(workspace: Workspace) -> None:
    """Delete every stage output from each DVC remote.

    Raises:
        TransientError: No listing of a remote shows that the outputs are gone.
    """
    with open_project(workspace) as project:
        if not project.list_remotes():
            return
        in_use, foreign = project.collect_references()
        recorded = _complete_record(workspace, project, in_use)
        problems = []
        for name in project.list_remotes() if recorded else []:
            try:
                stored = project.list_remote_objects(name, recorded)
                _extend_record(workspace, stored)
                project.delete_remote_objects(name, stored - foreign)
                if remaining := project.list_remote_objects(name, stored) - foreign:
                    raise PermissionError(f"{len(remaining)} objects were not deleted")
            except Exception as error:  # Each storage client has its own exception types.
                problems.append(f"the DVC remote {name} may still hold erased posts ({error})")
    if problems:
        raise TransientError(f"{'; '.join(problems)}. Repair the remote, or remove it")


def _complete_record(workspace: Workspace, project: DvcProject, in_use: set[str]) -> set[str]:
    """Add what DVC knows of this workspace's outputs to the record, and return all of it.

    That covers pulled objects, and format 1's record, which lacks the files of directories.
    """
    known = _read_record(workspace) | in_use | project.list_run_cache_outputs()
    object_ids = project.expand_directories(known)
    _extend_record(workspace, object_ids)
    return object_ids


def _read_record(workspace: Workspace) -> set[str]:
    file = workspace.state_directory / _RECORD_FILE
    return set(_OBJECT_ID.findall(file.read_text("utf-8"))) if file.exists() else set()


def _extend_record(workspace: Workspace, object_ids: set[str]) -> None:
    """Append to the record. The leading newline ends a line that a kill has truncated."""
    if new_ids := object_ids - _read_record(workspace):
        with (workspace.state_directory / _RECORD_FILE).open("a", encoding="utf-8") as stream:
            stream.write("\n" + "\n".join(sorted(new_ids)))
