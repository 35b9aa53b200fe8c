"""The base classes of the baselines for experiments."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy import sparse

from tagcast.models.base import ALL_TAGS, Model, ModelContext, TopK
from tagcast.models.batch import Batch, convert_to_posts, filter_tagged_originals
from tagcast.models.interactions import InteractionStore
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Keys, Mask, Scores
from tagcast.models.kernels.id_map import IdMap
from tagcast.models.kernels.top_k import select_top_k
from tagcast.models.settings import ModelSettings
from tagcast.models.weights import Tensors

_MAX_TOKENS, _MAX_TAGS = 50_000, 10_000


class Baseline(Model):
    """A model that scores candidate tags. The scores of each draft are normalized to sum to 1."""

    def __init__(self, context: ModelContext) -> None:
        self._interactions, self._tensors = context.interactions, context.tensors

    @classmethod
    def create(cls, context: ModelContext) -> Self:
        return cls(context)

    def observe(self, posts: Batch) -> None:
        """Do nothing, as suits a baseline that has no state besides its weights."""

    @abstractmethod
    def score(self, drafts: Batch) -> tuple[Ids, Scores]:
        """Return candidate tag ids, shape (C,), and their non-negative scores, shape (B, C)."""

    def recommend(self, drafts: Batch, size: int, allowed: Mask = ALL_TAGS) -> TopK:
        tags, scores = self.score(drafts)
        if len(allowed):
            tags = np.where(allowed[tags], tags, MISSING_ID)
        candidates = np.where(scores > 0, tags, MISSING_ID).astype(np.int32, order="C")
        shares = normalize_rows(scores).astype(np.float32, order="C")
        top_tags, top_scores = select_top_k(candidates, shares, size)
        return TopK(top_tags, top_scores.clip(0, 1))


class Documents(NamedTuple):
    """B posts or drafts, as indices into the vocabularies of a `TrainedBaseline`."""

    batch: Batch
    vocabulary: IdMap  # of V tokens
    tokens: list[Ids]  # in order, without unknown ones
    counts: sparse.csr_array  # (B, V)
    labels: sparse.csr_array  # (B, T): 1 for each of the row's tags
    authors: Ids  # MISSING_ID for an author with no training post


class TrainedBaseline(Baseline):
    """A baseline whose tokens, tags and authors are fixed by training."""

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self._vocabularies = _create_vocabularies(context.tensors)

    @classmethod
    def fit(
        cls, training: pl.DataFrame, validation: pl.DataFrame, settings: ModelSettings
    ) -> Tensors:
        """Train on both splits, since the newest tags could otherwise never be suggested."""
        posts = convert_to_posts(filter_tagged_originals(pl.concat([training, validation])))
        store = InteractionStore()
        originals = store.add_originals(posts)
        batch = store.add_tagged(originals) if originals else None
        if batch is None:
            raise ValueError("training and validation have no tagged original")
        tensors = {
            "token_keys": _select_frequent(cls.list_vocabulary_tokens(batch), _MAX_TOKENS),
            "tag_keys": _select_frequent([batch.tag_keys], _MAX_TAGS),
            "author_keys": np.unique(batch.author_keys),
        }
        documents = cls._encode(batch, _create_vocabularies(tensors))
        return tensors | cls.train(documents, settings.amen.seed)

    @classmethod
    def tokenize(cls, batch: Batch) -> list[Keys]:
        """Return the token keys of each row. The default is its words, without its tags."""
        return split_words(batch)

    @classmethod
    def list_vocabulary_tokens(cls, batch: Batch) -> list[Keys]:
        """Return the token keys from which the vocabulary is selected."""
        return cls.tokenize(batch)

    @classmethod
    @abstractmethod
    def train(cls, posts: Documents, seed: int) -> Tensors:
        """Return the weights that are learned from `posts`, which are oldest first."""

    @abstractmethod
    def predict(self, drafts: Documents) -> Scores:
        """Return a non-negative score for each tag of the vocabulary, shape (B, T)."""

    def score(self, drafts: Batch) -> tuple[Ids, Scores]:
        tags = self._interactions.tags.find(self._tensors["tag_keys"])
        return tags, self.predict(self._encode(drafts, self._vocabularies))

    @classmethod
    def _encode(cls, batch: Batch, vocabularies: Sequence[IdMap]) -> Documents:
        tokens, tags, authors = vocabularies
        token_rows = find_known(tokens, cls.tokenize(batch))
        tag_rows = find_known(tags, np.split(batch.tag_keys, batch.tag_offsets[1:-1]))
        # At least one column, so that posts that consist of hashtags alone need no special case.
        counts = _count_indices(token_rows, max(len(tokens), 1))
        labels = _count_indices(tag_rows, len(tags))
        return Documents(batch, tokens, token_rows, counts, labels, authors.find(batch.author_keys))


def split_words(batch: Batch, with_tags: bool = False) -> list[Keys]:
    """Return the word keys of each row, followed by the words of its tags if `with_tags` is set."""
    offsets = batch.words.offsets
    ends = offsets[2::2] if with_tags else offsets[1::2]
    return [batch.words.keys[start:end] for start, end in zip(offsets[:-1:2], ends, strict=True)]


def find_known(vocabulary: IdMap, rows: Sequence[Keys]) -> list[Ids]:
    """Return the indices in `vocabulary` of the keys of each of `rows`, without unknown keys."""
    return [indices[indices != MISSING_ID] for indices in map(vocabulary.find, rows)]


def normalize_rows(values: np.ndarray) -> np.ndarray:
    """Scale the non-negative `values` to sum to 1 along the last axis. Zero rows stay zero."""
    totals = values.sum(-1, keepdims=True)
    return values / np.where(totals > 0, totals, 1)


def sum_by_group(groups: np.ndarray, rows: np.ndarray | sparse.csr_array) -> np.ndarray:
    """Return the sum of the `rows` (N, D) in each of `groups` (N,), shape (max(groups) + 1, D).

    The result is sparse if `rows` is.
    """
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups))))) @ rows


def export_matrix(name: str, matrix: sparse.csr_array) -> Tensors:
    """Return the sparse `matrix` as tensors whose names start with `name`."""
    parts = "data", "indices", "indptr", "shape"
    return {f"{name}.{part}": np.asarray(getattr(matrix, part)) for part in parts}


def import_matrix(name: str, tensors: Tensors) -> sparse.csr_array:
    """Return the matrix that `export_matrix` stored under `name`."""
    arrays = tuple(tensors[f"{name}.{part}"] for part in ("data", "indices", "indptr"))
    return sparse.csr_array(arrays, shape=tuple(tensors[f"{name}.shape"]))


def _select_frequent(rows: Sequence[Keys], max_count: int) -> Keys:
    keys, counts = np.unique(np.concatenate(rows), return_counts=True)
    return keys[np.argsort(-counts, kind="stable")[:max_count]]


def _create_vocabularies(tensors: Tensors) -> list[IdMap]:
    vocabularies = [IdMap(), IdMap(), IdMap()]
    for vocabulary, name in zip(vocabularies, ("token", "tag", "author"), strict=True):
        vocabulary.add(tensors[f"{name}_keys"])
    return vocabularies


def _count_indices(rows: Sequence[Ids], column_count: int) -> sparse.csr_array:
    indices, offsets = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    ones = np.ones(len(indices), np.float32)
    counts = sparse.csr_array((ones, indices, offsets), shape=(len(rows), column_count))
    counts.sum_duplicates()
    return counts
