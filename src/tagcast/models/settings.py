"""The models' sections of `params.yaml`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tagcast.models.amen.settings import AmenSettings
from tagcast.settings import PresetSettings, Settings

Share = Annotated[float, Field(ge=0, le=1)]


class RecentSettings(Settings):
    """The `recent` section."""

    half_life_days: PositiveFloat = 1.0
    own_half_life_days: PositiveFloat = 14.0
    own_weight: Share = 0.5


class PmHRecSettings(PresetSettings):
    PAPER: ClassVar[dict[str, Any]] = {
        "gamma": 0.3,
        "window_hours": 24,
        "utility_power": 1.0,
        "patterns_per_tag": 0,
        "merge_compounds": True,
        "cover_tail": False,
        "aggregate": "max",
        "half_life_days": (),
        "links_per_keyword": 1024,
        "smoothing": 0.05,
        "author_weight": 0.0,
        "pattern_weight": 1.0,
    }

    k: PositiveInt = 800
    """How many patterns are mined."""
    gamma: Share = 0.01
    """Below this similarity, the nearest irrelevant post answers (Eq. 11)."""
    window_hours: NonNegativeFloat = 0
    """The tumbling window; 0 makes each post a window."""
    utility_power: NonNegativeFloat = 0.0
    """A tag's external utility is its count to this power."""
    patterns_per_tag: NonNegativeInt = 8
    """The most patterns that hold one tag; 0 sets no cap."""
    merge_compounds: bool = False
    """Count a compound tag as the commoner tag that it contains."""
    cover_tail: bool = True
    """Link keywords to every tag, not only to those in a pattern."""
    aggregate: Literal["sum", "max"] = "sum"
    """How the keywords of a draft combine (Eq. 9 takes the maximum)."""
    half_life_days: tuple[PositiveFloat, ...] = (3.0, 180.0)
    """The ontology is kept once for each half-life; with none, links never fade."""
    links_per_keyword: PositiveInt = 12
    smoothing: NonNegativeFloat = 1.0
    """Posts added to each keyword's count, so that one use proves little."""
    author_weight: NonNegativeFloat = 3.0
    """The author as one more keyword."""
    pattern_weight: Share = 0.3
    """How much of a tag's similarity passes to the other tags of its patterns."""
    best_pattern_only: bool = False
    """Answer with the best pattern's tags and no others, as the paper's evaluation does."""


class FusionSettings(Settings):
    """The `fusion` section."""

    pretrained: bool | str = True
    """The initial weights: true for the built-in ones, a file from `tagcast pretrain`, or false."""
    replay_posts: PositiveInt = 30_000
    """How many of the training split's newest tagged posts the ranker is fine-tuned on."""
    width: PositiveInt = 96
    """The dimension of the ranker's first layer. Only the pretrained one's keeps its weights."""
    epochs: PositiveInt = 3
    learning_rate: PositiveFloat = 0.003
    wording_bits: Annotated[int, Field(ge=8, le=28)] = 22
    """The base-2 logarithm of the size of the hash tables of the online models."""
    typed_share: Share = 0.2
    """The share of tagged posts that are also tried as half-typed drafts (see `text.drafts`)."""
    warm_share: Share = 0.5
    """Continue from the champion's ranker until the tagged posts since its last cold training
    exceed this share of those that it replayed then; 0 never does."""
    seed: int = 0


class ModelSettings(Settings):
    """The sections of all models."""

    amen: AmenSettings = Field(default_factory=AmenSettings)
    pmhrec: PmHRecSettings = Field(default_factory=PmHRecSettings)
    fusion: FusionSettings = Field(default_factory=FusionSettings)
    recent: RecentSettings = Field(default_factory=RecentSettings)
