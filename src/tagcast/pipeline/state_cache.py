"""A cache of the model state after the training split, which later stages and periods extend.

An entry is found by the hash of its posts, of the settings and of the code, so a hit gives the
state that a miss does. Other weights can use it, since little of the state depends on them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tagcast.errors import TagcastError
from tagcast.filesystem import remove_path
from tagcast.pipeline.fingerprints import compute_code_hashes
from tagcast.pipeline.outputs import Outputs
from tagcast.releases.artifacts import ArtifactStore

if TYPE_CHECKING:  # `tagcast pause` and a run with nothing new import this module
    import polars as pl

    from tagcast.models.settings import ModelSettings
    from tagcast.models.state import ModelState
    from tagcast.models.weights import Weights

_HASHED_COLUMNS = ("id", "user", "created_at", "text", "tags", "shown")
# The state of fewer tagged posts takes under a second to build, and is not worth its disk space.
MIN_TAGGED_POST_COUNT = 2_000


class StateCache:
    """Holds at most one entry. Only a stage may call `store`; anything may read at any time."""

    def __init__(self, outputs: Outputs) -> None:
        self._directory = outputs.state_cache
        self._entries = ArtifactStore(str(self._directory))

    def build_state(
        self, weights: Weights, posts: pl.DataFrame, models: Iterable[str]
    ) -> ModelState:
        """Return what `ModelState.build` does, though perhaps with fusion among its models."""
        from tagcast.models.batch import filter_originals
        from tagcast.models.state import ModelState

        posts, models = filter_originals(posts), list(models)
        for entry in self._entries.find("[0-9]*-*"):
            post_count = int(entry.split("-")[0])
            if entry == _get_entry_name(weights.settings, posts[:post_count]) and (
                state := self._load_state(entry, weights, models)
            ):
                if post_count < len(posts):
                    state.replace_patterns(posts)
                    state.observe(posts[post_count:])
                return state
        return ModelState.build(weights, posts, models)

    def store(self, state: ModelState, posts: pl.DataFrame) -> None:
        """Replace the entry by `state`, which must equal the one that is built from `posts`."""
        from tagcast.models.batch import filter_originals

        remove_path(self._directory)
        if len(state.interactions.posts) >= MIN_TAGGED_POST_COUNT:
            self._directory.mkdir()
            entry = _get_entry_name(state.weights.settings, filter_originals(posts))
            with TemporaryDirectory(dir=self._directory) as directory:
                state.save(Path(directory))
                self._entries.put(Path(directory), entry, link=True)

    def _load_state(self, entry: str, weights: Weights, models: list[str]) -> ModelState | None:
        """Return None if `entry` is damaged or replaced, or if a model cannot adapt to it."""
        from tagcast.models.state import ModelState

        with suppress(TagcastError), self._entries.open(entry, read_all=True) as directory:
            state = ModelState.load(directory, weights, [*models, "fusion"])
            trained = [model for name, model in state.models.items() if weights.tensors.get(name)]
            if all(model.adapt_state() for model in trained):
                return state
        return None


def _get_entry_name(settings: ModelSettings, posts: pl.DataFrame) -> str:
    """Return the number of `posts`, and a hash of all that shapes a state."""
    code = compute_code_hashes()["build_memories"]
    digest = hashlib.sha256(f"{code} {settings.model_dump_json()}".encode())
    columns = [name for name in _HASHED_COLUMNS if name in posts]
    digest.update(posts.select(columns).hash_rows().to_numpy().tobytes())
    return f"{len(posts)}-{digest.hexdigest()[:32]}"
