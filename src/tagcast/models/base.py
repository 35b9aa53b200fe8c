"""The interface that every model implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import numpy as np
import polars as pl

from tagcast.models.batch import Batch, Originals
from tagcast.models.interactions import InteractionStore
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Mask, Scores
from tagcast.models.serialization import ArrayState
from tagcast.models.settings import ModelSettings
from tagcast.models.weights import Tensors

ALL_TAGS: Mask = np.zeros(0, np.bool_)


class TopK(NamedTuple):
    """Tags for each draft, shape (B, k), in descending order of score, padded with MISSING_ID."""

    tags: Ids  # an id below MISSING_ID is a generated tag: see `generated_tags`
    scores: Scores  # from 0 to 1
    on_similar_posts: Mask | None = None  # from a model that retrieves similar posts


class ModelContext(NamedTuple):
    """What a model is constructed from."""

    interactions: InteractionStore
    settings: ModelSettings
    tensors: Tensors  # what this model's `fit` returned; empty if it was not trained
    get_model: Callable[[str], "Model"]  # another model of the same state, by name


class Model(ArrayState, ABC):
    """One model's state, over an interaction store that has received each post first.

    The store may be a whole batch ahead, so `observe` must take counts from the batch alone; then
    posts give the same state one by one as together. `recommend` changes nothing, and may run
    on several threads at once.
    """

    is_calibrated: ClassVar[bool] = False  # whether its scores are probabilities
    generates_tags: ClassVar[bool] = False  # whether it suggests tags that nobody has used

    @classmethod
    def fit(
        cls, training: pl.DataFrame, validation: pl.DataFrame, settings: ModelSettings
    ) -> Tensors:
        """Train on two `POST` frames, of which `validation` is the later, and return weights.

        The default returns none, for a model whose state follows from posts alone.
        """
        return {}

    @classmethod
    @abstractmethod
    def create(cls, context: ModelContext) -> Self:
        """Return a model that has observed no post."""

    @abstractmethod
    def observe(self, posts: Batch) -> None:
        """Update the state with new tagged `posts`, in order."""

    def observe_originals(self, originals: Originals) -> None:
        """Update the state with new posts, tagged or not. Most models have no use for this."""

    def adapt_state(self) -> bool:
        """Adapt a loaded state that other tensors produced, or return False if that is impossible.

        It is called only for a model that has tensors.
        """
        return False

    def find_evidence(self, drafts: Batch, tags: Ids) -> Ids:
        """Return the indices of up to two words of each draft that led to each of its `tags`.

        The result has shape (B, k, 2), and is padded with MISSING_ID.
        """
        return np.full((*tags.shape, 2), MISSING_ID, np.int32)

    @abstractmethod
    def recommend(self, drafts: Batch, size: int, allowed: Mask = ALL_TAGS) -> TopK:
        """Return the `size` best tags for each draft, among those that `allowed` marks by id.

        The result for a smaller `size` must be a prefix of the result for a larger one.
        """
