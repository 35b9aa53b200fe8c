"""Creates a workspace's files. Each step is idempotent, so a second call finishes a killed one."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from tagcast.errors import TagcastError
from tagcast.filesystem import create_private_directory, restrict_to_owner, write_atomically
from tagcast.workspace.pipeline_file import STAGE_COMMAND, read_template, upgrade_pipeline_file

# For a git repository that tagcast creates: only the pipeline and its metrics can be committed.
_GITIGNORE = """\
/*
!/.dvc/
!/.gitignore
!/dvc.lock
!/dvc.yaml
!/metrics.json
!/params.yaml
"""
_DIRECTORY_GITIGNORE = "# Created by tagcast.\n*\n"
_DVC_GITIGNORE = "/config.local\n/tmp\n/cache\n"
# `dir` overrides a shared cache in the user's global DVC configuration.
_FORMAT_1_DVC_CONFIG = """\
[core]
    analytics = false
    check_update = false
[cache]
    dir = cache
"""
# With "reflink" in this list, DVC takes a plain copy for one, and never makes a hard link.
_DVC_CONFIG = _FORMAT_1_DVC_CONFIG + '    type = "hardlink,copy"\n'
_TRACKED_FILES = (".dvc/.gitignore", ".dvc/config", ".gitignore", "dvc.yaml", "params.yaml")
# The paths at which tagcast overwrites or deletes files.
_RESERVED_PATHS = ("build", "dvc.lock", "inbox", "metrics.json", "state")


def is_initialized(root: Path) -> bool:
    """Return whether `root` has a `dvc.yaml` that runs tagcast's stages."""
    file = root / "dvc.yaml"
    return file.is_file() and STAGE_COMMAND in file.read_text("utf-8", errors="replace")


def initialize_workspace(root: Path) -> None:
    """Create the workspace files that `root` lacks, and upgrade unedited ones.

    Raises:
        TagcastError: `root` is not a workspace and has files at a path that tagcast would change.
            Nothing has been written then.
    """
    if not is_initialized(root):
        _check_collisions(root)
        _write_if_missing(root / "dvc.yaml", read_template("dvc.yaml"))
    _write_if_missing(root / "params.yaml", read_template("params.yaml"))
    upgrade_pipeline_file(root)
    create_ignored_directory(root / "state")
    _initialize_git_and_dvc(root)
    restrict_permissions(root)


def create_ignored_directory(directory: Path) -> Path:
    """Create and return a directory that only its owner can read and that git ignores."""
    _write_if_missing(directory / ".gitignore", _DIRECTORY_GITIGNORE)
    return create_private_directory(directory)


def create_state_directory(root: Path) -> Path:
    """Create and return `root/state`, also on a host that has no other workspace files."""
    if not is_initialized(root) and _is_foreign(root, "state"):
        raise _create_collision_error(root, ["state"])
    return create_ignored_directory(root / "state")


def restrict_permissions(root: Path) -> None:
    """Make everything that holds posts in the workspace `root` readable by its owner only."""
    paths = [root / "state", root / "build", root / "inbox", *root.glob("state/*.db*")]
    configs = [file.read_bytes() for file in root.glob(".dvc/config*") if file.is_file()]
    if not any(re.search(rb"^\s*shared\s*=", config, re.MULTILINE) for config in configs):
        paths.append(root / ".dvc" / "cache")
    for path in paths:
        restrict_to_owner(path)


def _check_collisions(root: Path) -> None:
    if root.exists() and not root.is_dir():
        raise TagcastError(f"the workspace must be a directory, and {root} is a file")
    if os.path.lexists(root / "dvc.yaml"):
        raise TagcastError(f"{root} holds another project's dvc.yaml; choose another --workspace")
    if (root / "state" / "tagcast.db").is_file():  # a workspace whose dvc.yaml was deleted
        return
    names = [name for name in _RESERVED_PATHS if _is_foreign(root, name)]
    if (root / ".dvc").is_file():
        names.append(".dvc")
    if os.path.lexists(root / "params.yaml") and not _has_tagcast_params(root / "params.yaml"):
        names.append("params.yaml")
    if names:
        raise _create_collision_error(root, names)


def _is_foreign(root: Path, name: str) -> bool:
    """Return whether `root/name` is, or contains, a file that tagcast did not write."""
    path = root / name
    if not path.is_dir() or path.suffix:
        return os.path.lexists(path)
    marker = path / ".gitignore"
    if marker.is_file() and marker.read_bytes() == _DIRECTORY_GITIGNORE.encode():
        return False
    # Containers mount Data Docs as a volume, before any command has run.
    data_docs = root / "state" / "data_docs"
    return any(not entry.is_dir() and data_docs not in entry.parents for entry in path.rglob("*"))


def _has_tagcast_params(file: Path) -> bool:
    """Return whether `file` was prepared for tagcast. Its values are validated when it is read."""
    from tagcast.workspace.params import Params, read_yaml_mapping

    try:
        return set(read_yaml_mapping(file)) <= set(Params.model_fields)
    except (TagcastError, OSError):
        return False


def _create_collision_error(root: Path, names: list[str]) -> TagcastError:
    return TagcastError(
        f"{root} is not a tagcast workspace and already has {', '.join(names)}, which tagcast "
        "would change; name a new or empty directory with --workspace"
    )


def _write_if_missing(file: Path, text: str) -> None:
    if not file.exists():
        try:
            write_atomically(file, text)
        except OSError as error:
            raise TagcastError(f"cannot write in {file.parent}: {error.strerror}") from error


def _initialize_git_and_dvc(root: Path) -> None:
    """Use the git repository that contains `root`, unchanged, or else create one."""
    has_repository = any((directory / ".git").exists() for directory in (root, *root.parents))
    if has_repository and not (root / ".git").exists():
        # DVC refuses an ignored dvc.yaml, and a repository in an ignored directory is invisible.
        has_repository = not _is_ignored_by_git(root, str(root))
    config = root / ".dvc" / "config"
    if not config.exists():
        text = _DVC_CONFIG
        if has_repository and _is_ignored_by_git(root, "dvc.yaml", "dvc.lock"):
            text = text.replace("[core]\n", "[core]\n    no_scm = true\n")
        _write_if_missing(config, text)
    elif config.read_text("utf-8", errors="replace") == _FORMAT_1_DVC_CONFIG:
        write_atomically(config, _DVC_CONFIG)
    _write_if_missing(root / ".dvc" / ".gitignore", _DVC_GITIGNORE)
    (root / ".dvc" / "cache").mkdir(exist_ok=True)
    if not has_repository:
        _write_if_missing(root / ".gitignore", _GITIGNORE)
        _create_git_repository(root)


def _is_ignored_by_git(root: Path, *paths: str) -> bool:
    """Return whether git ignores any of `paths`, which may be relative to `root`."""
    return _run_git(root, "check-ignore", "--", *paths).returncode == 0


def _create_git_repository(root: Path) -> None:
    """Create `root/.git` atomically, with the first commit that `dvc exp run` needs."""
    with tempfile.TemporaryDirectory(dir=root / "state") as temporary_directory:
        git_directory = Path(temporary_directory, ".git")
        options = [f"--git-dir={git_directory}", f"--work-tree={root}"]
        identity = ["-c", "user.name=tagcast", "-c", "user.email=tagcast@localhost"]
        for arguments in (
            ["init", "--initial-branch=main", "--template=", temporary_directory],
            [*options, "add", "--force", *_TRACKED_FILES],
            [*options, *identity, "commit", "--message", "Start a tagcast workspace"],
        ):
            # The user's hooks and commit signing must not apply.
            result = _run_git(
                root, *arguments, GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1"
            )
            if result.returncode:
                raise TagcastError(f"git failed in {root}: {os.fsdecode(result.stderr)}")
        try:
            git_directory.rename(root / ".git")
        except OSError:
            if not (root / ".git").exists():  # Otherwise a concurrent command has created it.
                raise


def _run_git(root: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[bytes]:
    """Run git in `root`, with `variables` in place of any inherited `GIT_*` variables."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        return subprocess.run(
            ["git", *arguments], cwd=root, env=inherited | variables, capture_output=True
        )
    except FileNotFoundError as error:
        raise TagcastError("a workspace needs git, which is not installed") from error
