"""The DVC adapter: the only module that imports DVC or knows the layout of its files.

DVC's public API can neither run a stage in the calling process nor delete chosen objects, so this
module uses internals, and `pyproject.toml` bounds DVC's version.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ruamel.yaml import YAML, YAMLError

from tagcast.errors import TagcastError, TransientError
from tagcast.filesystem import write_atomically
from tagcast.workspace.initialization import initialize_workspace, is_initialized
from tagcast.workspace.paths import DATABASE_URL, Workspace
from tagcast.workspace.pipeline_file import STAGE_COMMAND

if TYPE_CHECKING:
    from dvc.repo import Repo
    from dvc.stage import Stage

# The id of an object that lists the ids of a directory's files ends in this.
_DIRECTORY_SUFFIX = ".dir"
# Exists from the start of a reproduction until dvc.lock is next found valid.
_REPRODUCTION_MARKER = Path(".dvc", "tmp", "tagcast-reproducing")
_CONFLICT_MARKER = re.compile(rb"^(<{7}|={7}|>{7})", re.MULTILINE)


class StageFailure(Exception):
    """DVC could not reproduce a stage.

    Attributes:
        stage_error: What an in-process stage raised, or None if DVC or a subprocess failed.
    """

    def __init__(self, message: str, stage_error: BaseException | None) -> None:
        super().__init__(message)
        self.stage_error = stage_error


class References(NamedTuple):
    """The ids of the objects that tagcast's stages refer to, and of those that other files do."""

    stage_outputs: set[str]
    foreign: set[str]


def hash_file(file: Path) -> str:
    """Return the id under which DVC stores the content of `file`."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def read_locked_outputs(root: Path) -> dict[str, str]:
    """Return the object id of each output of tagcast's stages in `root/dvc.lock`, by path."""
    try:
        stages = YAML(typ="safe").load((root / "dvc.lock").read_bytes())["stages"].values()
        return dict(chain.from_iterable(_parse_stage_outputs(stage).items() for stage in stages))
    except (OSError, YAMLError, LookupError, TypeError, AttributeError):  # missing or truncated
        return {}


def _parse_stage_outputs(stage: dict[str, Any]) -> dict[str, str]:
    outputs = stage.get("outs", []) if STAGE_COMMAND in str(stage["cmd"]) else []
    return {output["path"]: str(output["md5"]) for output in outputs}


@contextmanager
def set_environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the duration of the block: DVC passes them to each stage."""
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def intercept_stage_commands(execute: Callable[[str, Path], None]) -> Iterator[None]:
    """Make DVC call `execute(stage_name, directory)` in place of a shell, for unedited commands."""
    from dvc.stage import run

    run_in_shell = run.cmd_run

    def run_command(stage: Stage, **options: Any) -> None:
        if str(stage.cmd).endswith(f"{STAGE_COMMAND} {stage.name}"):
            execute(stage.name, Path(stage.wdir))
        else:
            run_in_shell(stage, **options)

    run.cmd_run = run_command
    try:
        yield
    finally:
        run.cmd_run = run_in_shell


@contextmanager
def open_project(workspace: Workspace) -> Iterator[DvcProject]:
    """Open the workspace's DVC project, and translate DVC's errors.

    The block holds the workspace's lock, and its root is the current directory meanwhile.
    """
    root = workspace.root
    if not is_initialized(root):
        raise TagcastError(f"{root} has no dvc.yaml; run this on the host that has the workspace")
    variables = {"DVC_NO_ANALYTICS": "1"}
    if database_file := workspace.get_store().file:  # may be relative to the current directory
        variables[DATABASE_URL] = f"sqlite:///{database_file.absolute()}"
    with workspace.lock(), set_environment(variables), chdir(root):
        from dvc.exceptions import DvcException
        from dvc.lock import LockError
        from dvc.repo import Repo

        # DVC logs to standard output, which is reserved for the command's result.
        for name in ("dvc", "dvc_data", "dvc_objects"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        initialize_workspace(root)  # Applies upgrades, and recreates `.dvc/` and `.git`.
        _remove_stale_rwlock(root)
        _check_lock_file(root)
        try:
            with Repo(str(root)) as repository:
                yield DvcProject(root, repository)
        except LockError:
            raise TransientError(
                f"a dvc command is running in {root}; try again when it ends"
            ) from None
        except DvcException as error:
            raise TagcastError(f"DVC failed: {error}") from None
        except OSError as error:
            raise TransientError(f"DVC failed: {error}") from None


class DvcProject:
    """The stages, cache and remotes of a project. An object id is the MD5 of its content."""

    def __init__(self, root: Path, repository: Repo) -> None:
        self._root, self._repository = root, repository
        self._cache_directory = Path(repository.cache.local_cache_dir).resolve()
        self._is_cache_private = self._cache_directory.is_relative_to(root)

    def reproduce_stages(self, names: list[str]) -> list[str]:
        """Run the stale stages among `names`, and none upstream; return those that were stale."""
        from dvc.exceptions import DvcException, ReproductionError

        self._register_cache_user()
        (self._root / _REPRODUCTION_MARKER).touch()
        try:
            stages = self._repository.reproduce(names, single_item=True)
        except ReproductionError as error:
            cause = error.__cause__ or error
            stage_error = None if isinstance(cause, DvcException | OSError) else cause
            raise StageFailure(f"{error}: {cause}", stage_error) from None
        (self._root / _REPRODUCTION_MARKER).unlink(missing_ok=True)
        return [stage.name for stage in stages]

    def list_stale_stages(self, names: list[str]) -> list[str]:
        """Return those of `names` whose dependencies or outputs differ from `dvc.lock`."""
        # DVC parses dvc.yaml and dvc.lock again for each target, so the file is the only target.
        changes = self._repository.status(["dvc.yaml"])
        return [name for name in names if name in changes]

    def remove_modified_objects(self) -> None:
        """Remove cached objects that were modified in place, through an output's hard link.

        DVC trusts its cache, and would restore the modified content as the stage's output.
        """
        for output in self._repository.index.outs:
            is_cached = _is_stage_output(output) and output.use_cache and output.hash_info
            if is_cached and output.exists and output.changed_checksum():
                for object_id in self.expand_directories([output.hash_info.value]):
                    file = self._get_object_path(object_id)
                    if file.exists() and hash_file(file) != file.parent.name + file.stem:
                        file.unlink()

    @contextmanager
    def lock_cache(self) -> Iterator[None]:
        """Exclude other dvc commands in this project."""
        with self._repository.lock:
            yield

    def collect_references(self) -> References:
        """Return the objects that the working tree, git's HEAD and DVC's experiments refer to."""
        from dvc.exceptions import DvcException
        from dvc.scm import Git

        repository, stage_outputs = self._repository, set[str]()
        foreign = set(self._list_objects_of_other_workspaces())
        has_commits = isinstance(repository.scm, Git) and not repository.scm.no_commits
        for _ in repository.brancher(["HEAD"] if has_commits else [], all_experiments=has_commits):
            with suppress(DvcException):  # A revision's files may be invalid.
                for output in repository.index.outs:
                    ids = stage_outputs if _is_stage_output(output) else foreign
                    ids.update([output.hash_info.value] if output.hash_info else [])
        return References(self.expand_directories(stage_outputs), self.expand_directories(foreign))

    def list_run_cache_outputs(self) -> set[str]:
        """Return the outputs of tagcast's stages in the run cache, if no one else can own them."""
        entries = self._read_run_cache().values() if self._is_cache_private else []
        return set().union(*entries)

    def expand_directories(self, object_ids: Iterable[str]) -> set[str]:
        """Return `object_ids`, and the files of each directory among them that the cache has."""
        expanded = set(object_ids)
        for object_id in [id_ for id_ in expanded if id_.endswith(_DIRECTORY_SUFFIX)]:
            with suppress(FileNotFoundError, ValueError):
                expanded |= _parse_directory(self._get_object_path(object_id).read_bytes())
        return expanded

    def delete_cached_objects(self, object_ids: set[str]) -> None:
        """Delete objects from the cache, with the run cache entries that refer to them."""
        for object_id in object_ids:
            self._get_object_path(object_id).unlink(missing_ok=True)
        for file, output_ids in self._read_run_cache().items():
            if output_ids & object_ids:
                file.unlink(missing_ok=True)
                with suppress(OSError):  # The directory has other entries.
                    file.parent.rmdir()
        if self._is_cache_private:  # partial copies that a killed command left
            for file in self._cache_directory.glob("files/md5/*/*.tmp"):
                file.unlink(missing_ok=True)

    def list_experiment_directories(self) -> list[Path]:
        """Return the temporary copies of the project that killed experiments left."""
        return [file.parent for file in self._root.glob(".dvc/tmp/exps/**/dvc.yaml")]

    def list_remotes(self) -> list[str]:
        """Return the names of the configured remotes."""
        return list(self._repository.config["remote"])

    def list_remote_objects(self, remote_name: str, object_ids: set[str]) -> set[str]:
        """Return the objects among `object_ids` that a remote has, and the files of directories.

        DVC's own existence check takes an unreadable or unmounted directory for an empty one, so
        this uses listings, which raise.
        """
        from dvc_objects.fs.base import ObjectFileSystem

        database = self._repository.cloud.get_remote_odb(remote_name)
        filesystem = database.fs

        def list_names(path: str) -> set[str]:
            filesystem.fs.invalidate_cache()
            try:
                return {filesystem.name(entry) for entry in filesystem.ls(path, detail=False)}
            except FileNotFoundError:
                return set()

        remote_root = filesystem.parent(filesystem.parent(database.path))
        if not (isinstance(filesystem, ObjectFileSystem) or list_names(remote_root)):
            raise FileNotFoundError(
                f"{remote_root} is missing or empty, as when it is not mounted; if nothing was "
                f"ever pushed to it, create the directory {database.path}"
            )
        stored_ids = {
            prefix + name
            for prefix in list_names(database.path)
            if len(prefix) == 2
            for name in list_names(filesystem.join(database.path, prefix))
        }
        expanded = set(object_ids)
        for object_id in object_ids & stored_ids:
            if object_id.endswith(_DIRECTORY_SUFFIX):
                expanded |= _parse_directory(filesystem.read_bytes(database.oid_to_path(object_id)))
        return expanded & stored_ids

    def delete_remote_objects(self, remote_name: str, object_ids: set[str]) -> None:
        """Delete objects from a remote."""
        database = self._repository.cloud.get_remote_odb(remote_name)
        for object_id in object_ids:
            database.delete(object_id)

    def _get_object_path(self, object_id: str) -> Path:
        return Path(self._repository.cache.local.oid_to_path(object_id))

    def _read_run_cache(self) -> dict[Path, set[str]]:
        entries = {}
        for file in self._cache_directory.glob("runs/*/*/*"):
            with suppress(OSError, YAMLError, LookupError, TypeError):
                if STAGE_COMMAND.encode() in (content := file.read_bytes()):
                    outputs = _parse_stage_outputs(YAML(typ="safe").load(content))
                    entries[file] = set(outputs.values())
        return entries

    def _register_cache_user(self) -> None:
        """Tell other workspaces that share the cache where to find this one's `dvc.lock`."""
        name = hashlib.sha256(os.fsencode(self._root)).hexdigest()[:16]
        file = self._cache_directory / "tagcast-workspaces" / name
        if not file.exists():
            with suppress(PermissionError):  # Another user created the directory.
                write_atomically(file, json.dumps([str(self._root), str(self._cache_directory)]))

    def _list_objects_of_other_workspaces(self) -> Iterator[str]:
        """Yield other workspaces' current outputs: equal content is one object in a cache."""
        for file in self._cache_directory.glob("tagcast-workspaces/[!.]*"):
            with suppress(OSError, ValueError):
                root, cache_directory = map(Path, json.loads(file.read_bytes()))
                # A copied workspace has a copy of the cache, with the original's registration.
                if root != self._root and cache_directory == self._cache_directory:
                    outputs = read_locked_outputs(root).items()
                    yield from (id_ for path, id_ in outputs if (root / path).exists())


def _is_stage_output(output: Any) -> bool:
    return STAGE_COMMAND in str(output.stage.cmd) and output.stage.path_in_repo == "dvc.yaml"


def _parse_directory(content: bytes) -> set[str]:
    return {entry["md5"] for entry in json.loads(content)}


def _remove_stale_rwlock(root: Path) -> None:
    """Remove DVC's record of the paths in use, if it is truncated or its holders are dead."""
    import psutil

    file = root / ".dvc" / "tmp" / "rwlock"
    if not file.exists():
        return
    try:
        claims = json.loads(file.read_bytes())
        holders = [*claims["write"].values(), *chain(*claims["read"].values())]
        commands = (" ".join(psutil.Process(holder["pid"]).cmdline()) for holder in holders)
        is_held = any("dvc" in command for command in commands)
    except (ValueError, KeyError, psutil.Error):
        is_held = False
    if not is_held:
        file.unlink()


def _check_lock_file(root: Path) -> None:
    """Remove a `dvc.lock` that was truncated while DVC wrote it; raise for another invalid one."""
    from dvc.schema import COMPILED_LOCKFILE_SCHEMA
    from voluptuous import Invalid

    file, marker = root / "dvc.lock", root / _REPRODUCTION_MARKER
    if file.exists():
        content = file.read_bytes()
        try:
            COMPILED_LOCKFILE_SCHEMA(YAML(typ="safe").load(content))
        except (YAMLError, Invalid):
            if _CONFLICT_MARKER.search(content):
                problem = "has merge conflict markers; resolve them"
            elif content and not marker.exists():
                problem = "is not a valid lock file; restore it"
            else:
                file.unlink()
                return
            raise TagcastError(f"{file} {problem}, or delete it to rerun every stage") from None
    marker.unlink(missing_ok=True)
