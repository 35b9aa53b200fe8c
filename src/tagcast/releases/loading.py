"""Loads a release's weights and model state, with neither MLflow nor DVC."""

from collections.abc import Iterable
from contextlib import suppress

from tagcast.models.manifest import StaleCheckpointError
from tagcast.models.registry import RELEASE_MODELS
from tagcast.models.state import ModelState
from tagcast.models.weights import Weights
from tagcast.releases.artifacts import ArtifactStore
from tagcast.releases.checkpoints import read_state_posts
from tagcast.releases.records import Release
from tagcast.storage.store import Store


def load_weights(artifacts: ArtifactStore, release: Release) -> Weights:
    """Return the weights of `release`, after verifying their checksums."""
    with artifacts.open(release.weights) as directory:
        return Weights.load(directory)


def load_state(
    artifacts: ArtifactStore, release: Release, models: Iterable[str] = RELEASE_MODELS
) -> ModelState:
    """Return the state in the checkpoint of `release`, or raise `StaleCheckpointError`."""
    weights = load_weights(artifacts, release)
    with artifacts.open(release.checkpoint) as directory:
        return ModelState.load(directory, weights, models)


def load_or_rebuild_state(
    store: Store, artifacts: ArtifactStore, release: Release, models: Iterable[str] = RELEASE_MODELS
) -> tuple[ModelState, int]:
    """Return the state of the named `models` of `release`, and the store revision that it holds.

    The checkpoint is a cache. If another version of tagcast wrote it, or it holds posts or tags
    that have since been removed, the state is rebuilt from `store` in memory; nothing is written.
    """
    store_state = store.get_state()
    if release.revision >= store_state.removed_at:
        with suppress(StaleCheckpointError):
            return load_state(artifacts, release, models), release.revision
    weights, posts = load_weights(artifacts, release), read_state_posts(store, store_state.revision)
    return ModelState.build(weights, posts, models), store_state.revision
