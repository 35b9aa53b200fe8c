"""Model state: what follows from weights plus posts. A saved state is a checkpoint."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast
from zipfile import BadZipFile

import polars as pl
from tqdm import tqdm

from tagcast.models.base import Model, ModelContext
from tagcast.models.batch import Post, convert_to_posts, filter_originals, filter_tagged_originals
from tagcast.models.interactions import InteractionStore
from tagcast.models.manifest import (
    CHECKPOINT_MANIFEST,
    CHECKPOINT_VERSION,
    StaleCheckpointError,
    create_corruption_error,
    has_current_version,
    read_manifest,
    write_manifest,
)
from tagcast.models.pmhrec.model import PmHRec
from tagcast.models.registry import RELEASE_MODELS, get_model_class
from tagcast.models.serialization import ArrayState
from tagcast.models.weights import Weights

if TYPE_CHECKING:
    from tagcast.models.fusion.model import Fusion

# `ModelState.build`, or a function that returns the same state sooner.
StateBuilder = Callable[[Weights, pl.DataFrame, Iterable[str]], "ModelState"]

_CHUNK_SIZE = 10_000
_FROZEN_GROUP_SIZE = 256


class ModelState:
    """The state of several models over one interaction store.

    `observe` and `learn` must not run concurrently with any other call.
    """

    def __init__(self, weights: Weights, models: Iterable[str] = RELEASE_MODELS) -> None:
        """Create the empty state of the named `models`, and of those that they depend on."""
        self.weights = weights
        self.interactions = InteractionStore()
        self.models: dict[str, Model] = {}
        for name in models:
            self._get_model(name)

    @classmethod
    def build(
        cls,
        weights: Weights,
        posts: pl.DataFrame,
        models: Iterable[str] = RELEASE_MODELS,
        patterns: pl.DataFrame | None = None,
    ) -> Self:
        """Return the state after `posts`. PM-HRec's `patterns` are mined from them by default."""
        state = cls(weights, models)
        state.replace_patterns(posts, patterns)
        state.observe(posts)
        return state

    def replace_patterns(self, posts: pl.DataFrame, patterns: pl.DataFrame | None = None) -> None:
        """Give PM-HRec `patterns`, by default those of `posts`, as if it had always had them.

        A state that has observed posts must have fusion, whose index holds them.
        """
        pmhrec = self.models.get("pmhrec")
        if isinstance(pmhrec, PmHRec):
            is_empty = not len(self.interactions.posts)
            observed = () if is_empty else self.get_fusion().iter_observed_posts()
            pmhrec.replace_rule_base(filter_tagged_originals(posts), patterns, observed)

    def get_fusion(self) -> "Fusion":
        """Return the model "fusion", which the state must have."""
        return cast("Fusion", self.models["fusion"])

    def observe(self, posts: pl.DataFrame) -> None:
        """Update the state with a `POST` frame, in time order. A known post changes nothing."""
        for chunk in filter_originals(posts).iter_slices(_CHUNK_SIZE):
            self.learn(convert_to_posts(chunk))

    def learn(self, posts: Sequence[Post]) -> None:
        """Update the state with `posts`, as `observe` does but without the cost of a frame."""
        if originals := self.interactions.add_originals(posts):
            batch = self.interactions.add_tagged(originals)
            for model in self.models.values():
                model.observe_originals(originals)
                if batch is not None:
                    model.observe(batch)

    def replay(
        self, posts: Sequence[Post], live: bool = True, group_ids: Iterable[int] | None = None
    ) -> Iterator[Sequence[Post]]:
        """Yield the posts of each second, to be scored, and only then observe them.

        Training, evaluation, the gate and monitoring all use this. If `live` is false, nothing is
        observed, and the groups are larger. `group_ids`, one for each post, overrides the grouping.
        """
        keys = (
            post.time if live else index // _FROZEN_GROUP_SIZE for index, post in enumerate(posts)
        )
        groups = groupby(
            zip(keys if group_ids is None else group_ids, posts, strict=True), itemgetter(0)
        )
        with tqdm(total=len(posts), desc="replay", unit="post", delay=2, disable=None) as progress:
            for _, rows in groups:
                group = [post for _, post in rows]
                yield group
                if live:
                    self.learn(group)
                progress.update(len(group))

    def save(self, directory: Path) -> None:
        """Write a checkpoint to `directory`."""
        parts = self._get_parts()
        for name, part in parts.items():
            part.save(directory / name)
        layouts = {name: part.get_layout() for name, part in parts.items()}
        write_manifest(directory / CHECKPOINT_MANIFEST, version=CHECKPOINT_VERSION, layouts=layouts)

    @classmethod
    def load(
        cls, directory: Path, weights: Weights, models: Iterable[str] = RELEASE_MODELS
    ) -> Self:
        """Map the checkpoint in `directory`. Its files may be deleted, but never overwritten.

        Raises:
            StaleCheckpointError: If its version or its arrays differ from this code's.
        """
        state = cls(weights, models)
        parts, layouts = state._get_parts(), {}
        if has_current_version(directory):
            layouts = read_manifest(directory / CHECKPOINT_MANIFEST)["layouts"]
        if any(layouts.get(name) != part.get_layout() for name, part in parts.items()):
            raise StaleCheckpointError(f"the checkpoint {directory} is from another tagcast")
        try:
            for name, part in parts.items():
                part.load(directory / name)
        except (OSError, ValueError, EOFError, BadZipFile, pl.exceptions.PolarsError) as error:
            raise create_corruption_error(directory, error) from error
        return state

    def _get_parts(self) -> dict[str, ArrayState]:
        return {"interactions": self.interactions, **self.models}

    def _get_model(self, name: str) -> Model:
        if name not in self.models:
            tensors = self.weights.tensors.get(name, {})
            context = ModelContext(
                self.interactions, self.weights.settings, tensors, self._get_model
            )
            self.models[name] = get_model_class(name).create(context)
        return self.models[name]
