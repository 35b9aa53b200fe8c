"""Checkpoints: a release's model state at one store revision, cached among its artifacts."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from uuid import uuid4

from tagcast.models.manifest import has_current_version
from tagcast.models.registry import RELEASE_MODELS
from tagcast.releases.artifacts import ArtifactStore, CorruptArtifactError
from tagcast.releases.records import Release
from tagcast.storage.store import Store

if TYPE_CHECKING:
    import polars as pl

    from tagcast.models.state import StateBuilder

# The tag rules at the time of the checkpoint, for the MLflow model, which has no store to read.
RULES_FILE = "tag_rules.json"


def read_state_posts(store: Store, revision: int) -> pl.DataFrame:
    """Return the posts, up to `revision`, from which model state is built."""
    return store.read_posts(upto=revision)


def upload_checkpoint(
    store: Store,
    artifacts: ArtifactStore,
    directory: Path,
    weights_path: str,
    revision: int,
    sibling: Path | None = None,
) -> str:
    """Store `directory` beside `weights_path`, and return its path, which sorts by `revision`.

    The files that equal those in the directory `sibling` take no further disk space.
    """
    name = f"{revision:012}-{uuid4().hex[:8]}-{_get_owner_id(store)}"
    path = str(PurePosixPath(weights_path).with_name("checkpoints") / name)
    rules = json.dumps([asdict(rule) for rule in store.list_tag_rules()], default=str)
    artifacts.put(directory, path, {RULES_FILE: rules}, link=True, sibling=sibling)
    return path


def is_checkpoint_usable(artifacts: ArtifactStore, release: Release) -> bool:
    """Return whether the checkpoint of `release` is intact and has the current version."""
    try:
        with artifacts.open(release.checkpoint, read_all=True) as directory:
            return has_current_version(directory)
    except CorruptArtifactError:
        return False


def update_checkpoint(
    store: Store,
    artifacts: ArtifactStore,
    release: Release,
    build_state: StateBuilder,
    sibling: Path | None = None,
) -> Release:
    """Return `release` with a usable checkpoint at the store's revision, built only if needed.

    `sibling` is as for `upload_checkpoint`.
    """
    revision = store.get_revision()
    if release.revision == revision and is_checkpoint_usable(artifacts, release):
        return release

    from tagcast.releases.loading import load_weights

    weights = load_weights(artifacts, release)
    with tempfile.TemporaryDirectory(prefix="tagcast-") as directory:
        state = build_state(weights, read_state_posts(store, revision), RELEASE_MODELS)
        state.save(Path(directory))
        path = upload_checkpoint(
            store, artifacts, Path(directory), release.weights, revision, sibling
        )
    return release.model_copy(update={"checkpoint": path, "revision": revision})


def remove_other_checkpoints(
    store: Store, artifacts: ArtifactStore, retained: Iterable[Release]
) -> None:
    """Delete this store's checkpoints, except those of the `retained` releases."""
    paths = artifacts.find(f"runs/*/artifacts/release/checkpoints/*-{_get_owner_id(store)}")
    for path in set(paths) - {release.checkpoint for release in retained}:
        artifacts.remove(path)


def _get_owner_id(store: Store) -> str:
    """Distinguishes the checkpoints of workspaces that share an artifact root."""
    return store.get_state().store_id[:8]
