"""The MLflow adapter: runs, model versions and aliases, which mirror the decision log.

MLflow takes a second to import, so functions import it when they need it. `read_aliases` and
`prepare_database` use its tables directly, and `pyproject.toml` bounds its version.
"""

import json
import logging
import os
import re
import sqlite3
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tagcast.errors import TagcastError, TransientError
from tagcast.filesystem import restrict_to_owner
from tagcast.releases.artifacts import ArtifactStore
from tagcast.releases.records import Decision, Release

ALIASES = ("champion", "previous")
_READ_TIMEOUT_SECONDS = 2
_MAX_TAG_LENGTH = 5000
# Without it, MLflow's UI opens an experiment on its page for language model traces.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


class MlflowRegistry:
    """The experiment and the registered model named `name`. Use it within `configure_mlflow`.

    Artifacts are written directly to `artifacts`. Runs are tagged with `store_id`, so that
    workspaces that share a server prune only their own.
    """

    def __init__(self, uri: str, name: str, artifacts: ArtifactStore, store_id: str) -> None:
        from mlflow import MlflowClient

        self._name, self._artifacts, self._store_id = name, artifacts, store_id
        self._client = MlflowClient(uri, uri)
        location = artifacts.get_uri("runs")
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            self.experiment_id = self._client.create_experiment(name, location, _EXPERIMENT_TAGS)
            return
        if experiment.artifact_location != location:
            raise TagcastError(
                f"MLflow's experiment {name} keeps artifacts in {experiment.artifact_location}, "
                f"not {location}; set TAGCAST_ARTIFACT_ROOT, or releases.name in params.yaml"
            )
        self.experiment_id = experiment.experiment_id
        for key in _EXPERIMENT_TAGS.keys() - experiment.tags.keys():
            self._client.set_experiment_tag(self.experiment_id, key, _EXPERIMENT_TAGS[key])

    def start_run(
        self, params: Mapping[str, Any], metrics: Mapping[str, Sequence[float]], data_hash: str
    ) -> str:
        """Create a run and return its id. `metrics` has each metric's value at each step."""
        from mlflow.entities import Metric, Param

        tags = {"store_id": self._store_id, "data_hash": data_hash}
        run_id = self._client.create_run(self.experiment_id, tags=tags).info.run_id
        timestamp_ms = int(time.time() * 1000)
        self._client.log_batch(
            run_id,
            metrics=[
                Metric(name, value, timestamp_ms, step)
                for name, values in metrics.items()
                for step, value in enumerate(values)
            ],
            params=[Param(name, str(value)) for name, value in params.items()],
        )
        return run_id

    def end_run(self, run_id: str, verdict: str, reason: str, run_name: str | None = None) -> None:
        """Tag a run with `verdict` and `reason`, name it, and mark it as finished."""
        from mlflow.entities import RunTag

        tags = [RunTag("verdict", verdict), RunTag("reason", reason[:_MAX_TAG_LENGTH])]
        self._client.log_batch(run_id, tags=tags)
        if run_name:
            self._client.update_run(run_id, name=run_name)
        self._client.set_terminated(run_id)

    def register_release(
        self, run_id: str, weights_directory: Path, metadata: Mapping[str, Any], last_version: int
    ) -> tuple[int, str]:
        """Upload a release; return its version, above `last_version`, and its weights' path."""
        path = _get_release_path(run_id)
        with tempfile.TemporaryDirectory(prefix="tagcast-") as temporary_directory:
            _write_pyfunc_model(Path(temporary_directory))
            texts = {"release.json": json.dumps(metadata, default=str)}
            self._artifacts.put(Path(temporary_directory), path, texts)
        self._artifacts.put(weights_directory, f"{path}/weights")
        tags = {name: str(value) for name, value in metadata.items()}
        return self._create_version(run_id, last_version, tags), f"{path}/weights"

    def restore_versions(self, releases: Sequence[Release]) -> None:
        """Register `releases` again, under the same versions, if MLflow's database was lost."""
        versions = self._client.search_model_versions(f"name = '{self._name}'")
        newest_version = max((int(entry.version) for entry in versions), default=0)
        for release in sorted(releases, key=lambda release: release.version):
            if release.version > newest_version:
                self._create_version(release.run_id, release.version - 1, {})

    def set_aliases(self, decision: Decision) -> None:
        """Make the aliases name the releases of `decision`."""
        self.restore_versions(decision.releases)
        versions = get_expected_aliases(decision)
        for alias in ALIASES:
            if alias in versions:
                self._client.set_registered_model_alias(self._name, alias, str(versions[alias]))
            else:
                self._client.delete_registered_model_alias(self._name, alias)

    def prune_runs(self, retained_run_ids: set[str]) -> None:
        """Delete this store's other runs, with their model versions and artifacts."""
        query = f"tags.store_id = '{self._store_id}'"
        runs = self._client.search_runs([self.experiment_id], query)
        for run_id in {run.info.run_id for run in runs} - retained_run_ids:
            for version in self._client.search_model_versions(f"run_id = '{run_id}'"):
                self._client.delete_model_version(version.name, version.version)
            self._artifacts.remove(f"runs/{run_id}")
            self._client.delete_run(run_id)

    def _create_version(self, run_id: str, last_version: int, tags: dict[str, str]) -> int:
        """Create a version above `last_version`: a new MLflow database counts from 1 again."""
        if not self._client.search_registered_models(f"name = '{self._name}'"):
            self._client.create_registered_model(self._name)
        source = self._artifacts.get_uri(_get_release_path(run_id))
        while True:
            created = self._client.create_model_version(self._name, source, run_id, tags=tags)
            if int(created.version) > last_version:
                return int(created.version)
            self._client.delete_model_version(self._name, created.version)


@contextmanager
def configure_mlflow() -> Iterator[None]:
    """Import MLflow with tagcast's defaults, and raise its failures as `TransientError`."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # With the default, a request to a server that is down fails only after minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    from mlflow.exceptions import MlflowException

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    try:
        yield
    except (MlflowException, sa.exc.SQLAlchemyError, sqlite3.Error) as error:
        cause = re.sub(r"://[^/\s]*@", "://", str(error).partition("\n")[0])  # hides a password
        raise TransientError(f"cannot use MLflow: {cause[:400]}") from None


def get_expected_aliases(decision: Decision) -> dict[str, int]:
    """Return the version that each alias should name after `decision`."""
    releases = zip(ALIASES, (decision.champion, decision.previous), strict=True)
    return {alias: release.version for alias, release in releases if release}


def read_aliases(uri: str, model_name: str | None) -> dict[str, int] | None:
    """Return the version that each of `ALIASES` names, without importing MLflow.

    Args:
        model_name: The registered model. In a database, None selects the last updated one.

    Returns:
        None if the tracking server or database at `uri` cannot be read this way.
    """
    try:
        read = _request_aliases if uri.startswith(("http://", "https://")) else _query_aliases
        return {alias: int(version) for alias, version in read(uri, model_name) if alias in ALIASES}
    except Exception:  # The caller falls back to MLflow's client, which reports the cause.
        return None


def _query_aliases(uri: str, model_name: str | None) -> list[Any]:
    query = (
        "SELECT alias, version FROM registered_model_aliases WHERE name = coalesce(:name, "
        "(SELECT name FROM registered_models ORDER BY last_updated_time DESC LIMIT 1))"
    )
    if uri.startswith("sqlite:///"):
        # The mode prevents SQLite from creating a missing file.
        file_uri = Path(uri.removeprefix("sqlite:///")).absolute().as_uri() + "?mode=rw"
        with closing(sqlite3.connect(file_uri, _READ_TIMEOUT_SECONDS, uri=True)) as database:
            return database.execute(query, {"name": model_name}).fetchall()
    options = {"connect_timeout": _READ_TIMEOUT_SECONDS}
    with sa.create_engine(uri, poolclass=sa.NullPool, connect_args=options).connect() as connection:
        return list(connection.execute(sa.text(query), {"name": model_name}))


def _request_aliases(uri: str, model_name: str | None) -> list[Any]:
    import httpx

    username, password, token = (
        os.environ.get(f"MLFLOW_TRACKING_{name}", "") for name in ("USERNAME", "PASSWORD", "TOKEN")
    )
    response = httpx.get(
        f"{uri.rstrip('/')}/api/2.0/mlflow/registered-models/get",
        params={"name": model_name},
        auth=(username, password) if username else None,
        headers={"Authorization": f"Bearer {token}"} if token else None,
        timeout=_READ_TIMEOUT_SECONDS,
    )
    aliases = response.raise_for_status().json()["registered_model"].get("aliases", [])
    return [(entry["alias"], entry["version"]) for entry in aliases]


def prepare_database(file: Path, artifacts: ArtifactStore) -> None:
    """Create MLflow's SQLite database at `file`, or update its paths if the workspace has moved."""
    runs_uri = artifacts.get_uri("runs")
    if not file.exists():
        # Created in a temporary directory, since MLflow cannot resume a killed migration.
        with configure_mlflow(), tempfile.TemporaryDirectory(dir=file.parent) as directory:
            from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

            new_file = Path(directory, file.name)
            SqlAlchemyStore(f"sqlite:///{new_file}", runs_uri).engine.dispose()
            restrict_to_owner(new_file)
            new_file.replace(file)
    query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE '%/runs'"
    try:
        with closing(sqlite3.connect(file, timeout=60)) as database, database:
            (recorded_uri,) = database.execute(query).fetchone() or [runs_uri]
            roots = [recorded_uri.removesuffix("runs"), artifacts.get_uri("")]
            for table, columns in _PATH_COLUMNS.items() if recorded_uri != runs_uri else []:
                for column in columns:
                    update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                    database.execute(update, roots)
    except sqlite3.Error as error:
        raise TransientError(f"cannot use MLflow's database {file}: {error}") from None


def _get_release_path(run_id: str) -> str:
    return f"runs/{run_id}/artifacts/release"


def _write_pyfunc_model(directory: Path) -> None:
    from importlib.metadata import requires

    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    optional_columns = [ColSpec("string", name, required=False) for name in ("user", "at")]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        pyfunc.save_model(
            str(directory),
            loader_module="tagcast.releases.pyfunc",
            signature=ModelSignature(
                Schema([ColSpec("string", "text"), *optional_columns]),
                params=ParamSchema([ParamSpec("k", "long", 5)]),
            ),
            # Not tagcast itself: a package of that name in a public index is someone else's.
            pip_requirements=[line for line in requires("tagcast") or [] if "extra ==" not in line],
        )
