"""The interfaces of fusion's candidate sources and feature groups."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from tagcast.models.base import ModelContext
from tagcast.models.batch import Batch, Originals
from tagcast.models.kernels.arrays import Ids, Mask, Scores
from tagcast.models.serialization import ArrayState

T = TypeVar("T")
C = TypeVar("C", bound="Component")

ScoredTags = tuple[Ids, Scores]  # both of shape (B, size), best first, padded with MISSING_ID


class Query:
    """A batch of drafts, and the intermediate results that components share for it."""

    def __init__(self, drafts: Batch, allowed: Mask) -> None:
        """`allowed` marks the tag ids that may be proposed; an empty mask allows all."""
        self.drafts, self.allowed = drafts, allowed
        self._results: dict[Callable[[Query], Any], Any] = {}

    def compute_once(self, function: Callable[["Query"], T]) -> T:
        """Return `function(self)`, cached for this query."""
        if function not in self._results:
            self._results[function] = function(self)
        return cast(T, self._results[function])


class Candidates(NamedTuple):
    """The tags to compute features for."""

    tags: Ids  # shape (B, C), padded with MISSING_ID; lower ids are generated tags
    probabilities: Scores  # the pre-ranker's, in descending order; all zero before it has run


class Component(ArrayState):
    """A part of fusion. Its state, if it has any, follows from the posts that it observes."""

    name: ClassVar[str]  # under which its arrays are stored

    def __init__(self, container: "ComponentContainer") -> None:
        self._interactions = container.context.interactions

    def observe(self, posts: Batch) -> None:
        """Update the state with new tagged `posts`."""

    def observe_originals(self, originals: Originals) -> None:
        """Update the state with new posts, tagged or not."""


class CandidateSource(Component, ABC):
    """Proposes tags. Each list gives the features `{list name}_score` and `{list name}_share`."""

    list_names: ClassVar[tuple[str, ...]]

    @abstractmethod
    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        """Return one list of tags with non-negative scores for each of `list_names`."""


class FeatureGroup(Component, ABC):
    """Computes features. Weights refer to them by name, so a name must keep its meaning."""

    feature_names: ClassVar[tuple[str, ...]]

    @abstractmethod
    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        """Return finite values, shape (B, C, len(feature_names))."""


class ComponentContainer:
    """Constructs each component once. `components` lists dependencies before their users."""

    def __init__(self, context: ModelContext) -> None:
        self.context = context
        self.components: dict[str, Component] = {}

    def get(self, component_class: type[C]) -> C:
        """Return the one instance of `component_class`."""
        if component_class.name not in self.components:
            self.components[component_class.name] = component_class(self)
        component = self.components[component_class.name]
        if not isinstance(component, component_class):
            raise ValueError(f"two components have the name {component_class.name!r}")
        return component
