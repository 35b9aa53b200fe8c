"""The `amen:` section of `params.yaml`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from tagcast.settings import PresetSettings


class AmenSettings(PresetSettings):
    """The field names are public, and are stored with each release."""

    PAPER: ClassVar[dict[str, Any]] = {
        "word_width": 300,
        "word_vectors": "word2vec",
        "ngrams": (1, 2, 3, 4),
        "filters": 200,
        "dropout": 0.5,
        "character_width": 50,
        "spelling_width": 100,
        "tag_width": 100,
        "tag_embeddings": False,
        "memory": "adaptive",
        "cells": 5,
        "cell_width": 200,
        "similarity": "squared_norm",
        "bounded_cells": False,
        "write_each_tag": True,
        "write_reposts": True,
        "trends": False,
        "habits": False,
        "optimiser": "adadelta",
        "learning_rate": 1.0,
        "learning_rate_decay": 1.0,
        "negatives": 0,
        "epochs": 80,
        "patience": 8,
        "max_posts": 200_000,
        "bf16": True,
    }

    word_width: PositiveInt = 32
    word_vectors: str = "random"
    """Initial word embeddings: "random", "word2vec", or the path of a file in word2vec's format."""
    ngrams: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (1,)
    filters: PositiveInt = 64
    """The number of convolution filters for each n-gram size."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    character_width: PositiveInt = 8
    spelling_width: PositiveInt = 8
    """The hidden dimension of the RNN over a tag's characters."""
    tag_width: PositiveInt = 32
    tag_embeddings: bool = True
    """Add a learned embedding for each known tag to the output of the character RNN."""
    vocabulary: PositiveInt = 50_000
    """The maximum size of each vocabulary: words, tags and authors."""

    memory: Literal["posts", "adaptive", "latest", "habits", "none"] = "posts"
    """Attention over stored posts; the paper's cells; cells that store the latest posts; only the
    user history features; or nothing that depends on the author."""
    author_posts: PositiveInt = 256
    """With memory="posts": how many of each author's newest posts are stored."""
    shared_posts: NonNegativeInt = 65_536
    """With memory="posts": how many of the newest posts of all authors are stored."""
    cells: PositiveInt = 8
    cell_width: PositiveInt = 64
    similarity: Literal["squared_norm", "norm", "cosine"] = "norm"
    """The divisor of K: the query's squared norm (Eq. 7), its norm, or both norms."""
    written_tags: Literal["vectors", "words", "none"] = "vectors"
    """How a post's tags are written to the cells: as in Eq. 6, as extra words, or not at all."""
    write_each_tag: bool = False
    """Write once for each tag of a post, instead of once for the mean of their vectors."""
    write_reposts: bool = False
    """In training and experiments, also write tagged reposts. They are never scored."""
    bounded_cells: bool = True
    """Scale the add vector by the erase vector, so that cell values stay within ±1."""
    write_gate: bool = True
    out_of_memory_gate: bool = True

    trends: bool = True
    """Use each tag's global decayed counts and distinct author count as features."""
    habits: bool = True
    """Use the author's decayed count of each tag as features."""

    optimiser: Literal["adam", "adadelta"] = "adam"
    learning_rate: PositiveFloat = 0.006
    learning_rate_decay: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The factor applied to the learning rate after each epoch."""
    negatives: NonNegativeInt = 64
    """The approximate number of tags sampled for the softmax; 0 selects the full softmax."""
    segment_posts: PositiveInt = 8
    """The truncation length, in posts, of backpropagation through an author's cells."""
    batch_segments: PositiveInt = 32
    epochs: PositiveInt = 1
    patience: PositiveInt = 1
    """Stop after this many epochs without a higher Hits@5 on the validation split."""
    max_posts: PositiveInt = 40_000
    """Train on at most this many of the newest tagged posts."""
    warm_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Ignore a warm start if more than this fraction of the posts is new to it; 0 always does."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """The training device. Inference always runs on the CPU."""
    bf16: bool = False
    """Train the encoders in bfloat16 if the device supports it."""
    seed: NonNegativeInt = 0

    @property
    def has_cells(self) -> bool:
        return self.memory in ("adaptive", "latest")

    @property
    def has_post_memory(self) -> bool:
        return self.memory == "posts"

    @property
    def has_user_history(self) -> bool:
        return self.habits and self.memory != "none"

    @property
    def has_keyword_overlap(self) -> bool:
        return self.has_user_history and not self.has_post_memory

    @property
    def has_prior(self) -> bool:
        return self.trends or self.has_user_history or self.has_post_memory

    @property
    def content_dim(self) -> int:
        """The dimension of the content vector x."""
        return self.filters * len(self.ngrams)

    @property
    def write_input_dim(self) -> int:
        """The dimension of x ⊕ h."""
        return self.content_dim + self.tag_width * (self.written_tags == "vectors")
