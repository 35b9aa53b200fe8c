"""Creates a backup: a separate workspace with everything that cannot be rebuilt."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from tagcast.errors import TagcastError
from tagcast.filesystem import create_private_directory
from tagcast.workspace import initialization
from tagcast.workspace.paths import Workspace


def create_backup(workspace: Workspace, target: Path) -> Workspace:
    """Copy `workspace` to the new directory `target`, atomically and readable by its owner only.

    Servers and ingestion may continue meanwhile.
    """
    target = target.expanduser().resolve()
    if not workspace.keeps_own_state:
        raise TagcastError(
            "this workspace's state is kept elsewhere: back up its database, artifact root and "
            "MLflow with their own tools"
        )
    if target.exists():
        raise TagcastError(f"{target} exists; name a new directory for the backup")
    if target.is_relative_to(workspace.root):
        raise TagcastError("a backup belongs outside the workspace, or it is lost with it")
    workspace.get_store()  # Raises for a lost database, which must not be copied as empty.
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=f".{target.name}.", dir=target.parent
    ) as temporary_directory:
        copy = Workspace(create_private_directory(Path(temporary_directory, "workspace")))
        # The lock keeps the artifacts consistent with the copied decision log.
        with workspace.lock("production"):
            for database in workspace.state_directory.glob("*.db"):
                _copy_database(database, copy.state_directory / database.name)
            for directory in (Path(workspace.get_artifact_store().root), workspace.data_docs):
                if directory.exists():
                    shutil.copytree(directory, copy.state_directory / directory.name)
        _verify_champion(copy)
        for name in ("dvc.yaml", "params.yaml"):
            shutil.copyfile(workspace.root / name, copy.root / name)
        initialization.initialize_workspace(copy.root)
        copy.root.rename(target)
    return Workspace(target)


def _copy_database(source: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(source, timeout=600)) as database:
            database.execute("VACUUM INTO ?", [str(target)])
    except sqlite3.Error as error:
        raise TagcastError(f"cannot copy {source}: {error}") from None


def _verify_champion(copy: Workspace) -> None:
    with closing(copy):
        latest = copy.get_decision_log().get_latest()
    champion = latest.champion if latest else None
    if champion and not copy.get_artifact_store().verify_checksums(champion.weights):
        raise TagcastError(
            f"no backup was made, since the champion, release {champion.version}, is "
            "damaged; see `tagcast rollback`, or restore an earlier backup"
        )
