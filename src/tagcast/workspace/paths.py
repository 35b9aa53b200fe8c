"""A workspace: the DVC project that holds `dvc.yaml`, `params.yaml` and all state."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tagcast.errors import TagcastError, TransientError
from tagcast.releases.artifacts import ArtifactStore
from tagcast.workspace import initialization

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from tagcast.releases.decision_log import DecisionLog
    from tagcast.storage.store import Store
    from tagcast.workspace.params import Params

# The environment variables that move state out of the workspace.
DATABASE_URL = "TAGCAST_DATABASE_URL"
ARTIFACT_ROOT = "TAGCAST_ARTIFACT_ROOT"
TRACKING_URI = "MLFLOW_TRACKING_URI"


class Workspace:
    """The paths, locks and stores of one workspace. The constructor touches no file."""

    def __init__(self, root: Path | str) -> None:
        self.root = Path(root).expanduser().resolve()
        self._store: Store | None = None

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """Return the existing workspace at `path`.

        A host whose environment names the database and the artifact root needs no files there.
        """
        workspace = cls(path)
        if initialization.is_initialized(workspace.root):
            initialization.restrict_permissions(workspace.root)
        elif not (os.environ.get(DATABASE_URL) and os.environ.get(ARTIFACT_ROOT)):
            raise TagcastError(
                f"{workspace.root} is not a tagcast workspace; name one with --workspace or "
                "TAGCAST_WORKSPACE, or start one with `tagcast run FILE`"
            )
        return workspace

    @classmethod
    def ensure(cls, path: Path | str) -> Self:
        """Return the workspace at `path`, after `initialize_workspace`."""
        workspace = cls(path)
        initialization.initialize_workspace(workspace.root)
        return workspace

    @property
    def state_directory(self) -> Path:
        """The owner-only, git-ignored directory for everything that cannot be rebuilt."""
        return initialization.create_state_directory(self.root)

    @property
    def data_docs(self) -> Path:
        """The directory of the validation reports."""
        return self.state_directory / "data_docs"

    @property
    def mlflow_database(self) -> Path:
        """The SQLite file that MLflow uses unless `MLFLOW_TRACKING_URI` is set."""
        return self.state_directory / "mlflow.db"

    @property
    def tracking_uri(self) -> str:
        """MLflow's URI. For PostgreSQL, it names the driver that tagcast installs."""
        uri = os.environ.get(TRACKING_URI) or f"sqlite:///{self.mlflow_database}"
        return re.sub(r"^postgres(ql)?://", "postgresql+psycopg2://", uri)

    @property
    def keeps_own_state(self) -> bool:
        """Whether the database, the artifacts and MLflow's data are all in `state_directory`."""
        return not any(map(os.environ.get, (DATABASE_URL, ARTIFACT_ROOT, TRACKING_URI)))

    def read_params(self) -> Params:
        """Return the content of `params.yaml`, or the defaults if there is no such file."""
        from tagcast.workspace.params import Params, read_params

        file = self.root / "params.yaml"
        return read_params(file) if file.exists() else Params()

    def get_store(self) -> Store:
        """Return the post store, which is opened on first use."""
        from tagcast.storage.store import Store

        if self._store is None:
            self._store = Store(os.environ.get(DATABASE_URL) or self._get_database_file())
        return self._store

    def get_decision_log(self) -> DecisionLog:
        """Return the decision log, a table in the store's database."""
        from tagcast.releases.decision_log import DecisionLog

        return DecisionLog(self.get_store())

    def get_artifact_store(self) -> ArtifactStore:
        """Return the store of weights and checkpoints."""
        default_root = self.root / "state" / "artifacts"
        return ArtifactStore(os.environ.get(ARTIFACT_ROOT) or str(default_root))

    def close(self) -> None:
        """Close the database; `get_store` opens it again."""
        if self._store is not None:
            self._store.close()
            self._store = None

    @contextmanager
    def lock(self, name: str = "workspace", wait: bool = True) -> Iterator[None]:
        """Hold an inter-process lock, which is re-entrant within a thread.

        The operating system releases it when its holder dies.

        Args:
            name: "workspace" for training, "production" for the decision log and artifacts,
                "stage" for stage outputs, or any other name.
            wait: If false, raise `TransientError` when the lock is held elsewhere.
        """
        from filelock import Timeout

        lock = _get_file_lock(self.state_directory / f"{name}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            message = f"another tagcast command is running in {self.root}"
            if not wait:
                raise TransientError(f"{message}; try again when it ends") from None
            print(f"Waiting: {message}.", file=sys.stderr)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _get_database_file(self) -> Path:
        """Return the SQLite file. A lost one is an error, or it would look like an empty store."""
        state_directory = self.state_directory
        file = state_directory / "tagcast.db"
        is_missing = not file.exists() or not file.stat().st_size
        if is_missing and any(state_directory.glob("artifacts/runs/*")):
            raise TagcastError(
                f"this workspace has releases, but its database, {file}, is missing or empty. "
                f"Restore a backup, or set {DATABASE_URL} if the posts are stored elsewhere; to "
                f"start again, delete {state_directory}"
            )
        return file


@cache
def _get_file_lock(path: Path) -> BaseFileLock:
    from filelock import FileLock

    return FileLock(path)
