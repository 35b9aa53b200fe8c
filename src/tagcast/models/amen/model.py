"""AMEN at inference: fixed weights, and a memory that is updated with each post.

Shapes: B drafts, C candidate tags.
"""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from tagcast.models.amen.cell_state import MIN_DIVISOR
from tagcast.models.amen.count_features import (
    DistinctAuthorCounts,
    TrendCounts,
    UserHistories,
    compute_count_features,
)
from tagcast.models.amen.inference.cells import CellMemory
from tagcast.models.amen.inference.encoders import CompiledContentEncoder, CompiledTagEncoder
from tagcast.models.amen.inference.layers import WeightReader
from tagcast.models.amen.inference.scoring import (
    CompiledCopyAttention,
    CompiledPrior,
    compute_dot_products,
)
from tagcast.models.amen.inputs import encode_tags
from tagcast.models.amen.keyword_overlap import OVERLAP_FEATURE_COUNT, KeywordOverlap
from tagcast.models.amen.post_memory import AUTHOR_BANK, SLOT_FEATURES, PostMemory
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.base import ALL_TAGS, Model, ModelContext, TopK
from tagcast.models.batch import Batch
from tagcast.models.interactions import InteractionStore
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Mask, Offsets, Scores, ensure_capacity
from tagcast.models.kernels.top_k import select_top_k
from tagcast.models.serialization import stored_as
from tagcast.models.settings import ModelSettings
from tagcast.models.weights import Tensors
from tagcast.text.hashtags import split_post

# With these block sizes, temporary arrays fit in the CPU cache.
_TAGS_PER_BLOCK = 1024
_LOGITS_PER_BLOCK = 8192
_INSPECTED_POSTS = 8


class Cell(NamedTuple):
    """A stored post or one of the paper's cells, as a draft reads it."""

    # Tag ids: the post's tags, each with 1; or the author's tags nearest to the cell, with cosines.
    tags: list[tuple[int, float]]
    attention: float  # its share of the attention on the author's memory
    time: float | None = None  # of a stored post, in Unix seconds
    similarity: float | None = None  # the TF-IDF cosine of a stored post and the draft


class Inspection(NamedTuple):
    cells: list[Cell]
    gate: float  # from 0 to 1; near 0 if the draft is out of memory


class Amen(Model):
    """The memories that the settings disable are None."""

    post_memory: PostMemory | None = stored_as("post_memory")
    cell_memory: CellMemory | None = stored_as("cell_memory")
    keyword_overlap: KeywordOverlap | None = stored_as("keyword_overlap")
    author_counts: DistinctAuthorCounts = stored_as("author_counts")
    tag_vectors: Scores = stored_as("tag_vectors")
    tag_count: Offsets = stored_as("tag_count")

    def __init__(
        self, interactions: InteractionStore, settings: AmenSettings, tensors: Tensors
    ) -> None:
        reader, tag_dim = WeightReader(tensors), settings.tag_width
        self._interactions, self._settings = interactions, settings
        self._tag_vocabulary = reader.vocabularies.tags
        self._content_encoder = CompiledContentEncoder(settings, reader)
        self._tag_encoder = CompiledTagEncoder(settings, reader)
        self._content_projection = reader.read_dense("from_content", settings.content_dim, tag_dim)
        self._prior = CompiledPrior(settings, reader)
        if settings.has_post_memory:
            self._attention = CompiledCopyAttention(reader)
        self.post_memory = PostMemory(settings) if settings.has_post_memory else None
        self.cell_memory = CellMemory(settings, reader) if settings.has_cells else None
        self.keyword_overlap = KeywordOverlap() if settings.has_keyword_overlap else None
        self.author_counts = DistinctAuthorCounts()
        self.tag_vectors = np.zeros((1, tag_dim), np.float32)
        self.tag_count = np.zeros(1, np.int64)

    @classmethod
    def fit(
        cls, training: pl.DataFrame, validation: pl.DataFrame, settings: ModelSettings
    ) -> Tensors:
        from tagcast.models.amen.training import train_amen  # imports torch

        return train_amen(training, validation, settings.amen)[1]

    @classmethod
    def create(cls, context: ModelContext) -> Self:
        return cls(context.interactions, context.settings.amen, context.tensors)

    def observe(self, posts: Batch) -> None:
        self._encode_new_tags(int(posts.tags.max()) + 1)
        self.author_counts.observe(posts)
        if self.post_memory is not None:
            self.post_memory.write(posts)
        if self.keyword_overlap:
            self.keyword_overlap.observe(posts)
        if self.cell_memory:
            content = self._content_encoder(posts, self._settings.written_tags == "words")
            self.cell_memory.write(posts, content, self.tag_vectors)

    def adapt_state(self) -> bool:
        if self.cell_memory is not None:
            return False
        tag_count, self.tag_count[0] = int(self.tag_count[0]), 0
        self._encode_new_tags(tag_count)
        return True

    def score(self, drafts: Batch, candidates: Ids) -> Scores:
        """Return the logits of `candidates`, distinct ids of shape (B, C); 0 for negative ids."""
        queries, logits = self._compute_queries(drafts), np.empty(candidates.shape, np.float32)
        for rows in _split_rows(*candidates.shape):
            logits[rows] = self._compute_logits(drafts, rows, queries, candidates[rows])
        logits[candidates < 0] = 0
        return logits

    def recommend(self, drafts: Batch, size: int, allowed: Mask = ALL_TAGS) -> TopK:
        tag_count = int(self.tag_count[0])
        tags = np.full((len(drafts.times), size), MISSING_ID, np.int32)
        scores = np.zeros(tags.shape, np.float32)
        if not tag_count:
            return TopK(tags, scores)
        queries, all_tags = self._compute_queries(drafts), np.arange(tag_count, dtype=np.int32)
        eligible = np.where(allowed[:tag_count], all_tags, MISSING_ID) if len(allowed) else all_tags
        for rows in _split_rows(len(tags), tag_count):
            repeats = (len(rows), 1)
            logits = self._compute_logits(drafts, rows, queries, np.tile(all_tags, repeats))
            weights = np.exp(logits - logits.max(1, keepdims=True))
            tags[rows], top_weights = select_top_k(np.tile(eligible, repeats), weights, size)
            scores[rows] = top_weights.clip(min=0) / weights.sum(1, keepdims=True)  # Eq. 19
        return TopK(tags, scores)

    def inspect(self, user: str, text: str = "", nearest: int = 5) -> Inspection | None:
        """Describe how the draft `text` reads the memory of `user`; None for an unknown user.

        The result has the stored posts with the most attention, in descending order, or all
        filled cells. Each has at most `nearest` tags.
        """
        interactions = self._interactions
        draft = interactions.encode([split_post(text)[0]], [()], [user], interactions.newest_time)
        if draft.authors[0] == MISSING_ID:
            return None
        if self.post_memory is not None:
            return self._inspect_posts(self.post_memory, draft, nearest)
        if self.cell_memory:
            return self._inspect_cells(self.cell_memory, draft, nearest)
        return Inspection([], 0.0)

    def _inspect_posts(self, memory: PostMemory, draft: Batch, max_tags: int) -> Inspection:
        slots = memory.read(draft, np.arange(1))
        features, tags, times, count = (array[AUTHOR_BANK, 0] for array in slots)
        attention = self._attention.compute_attention(slots)[AUTHOR_BANK, 0, :count].mean(1)
        gate = min(float(attention.sum()), 1.0)
        cells = [
            Cell(
                [(tag, 1.0) for tag in tags[slot, :max_tags].tolist() if tag != MISSING_ID],
                float(attention[slot]) / max(gate, MIN_DIVISOR),
                float(times[slot]),
                float(features[SLOT_FEATURES.index("similarity"), slot]),
            )
            for slot in np.argsort(-attention, kind="stable")[:_INSPECTED_POSTS]
        ]
        return Inspection(cells, gate)

    def _inspect_cells(self, memory: CellMemory, draft: Batch, max_tags: int) -> Inspection:
        author, result = draft.authors[0], memory.read(draft, self._content_encoder(draft))
        filled_cells = memory.state.cells[author, : memory.state.write_counts[author]]
        items, (start,), (end,) = self._get_histories(draft.authors)
        author_tags = np.unique(items["id"][start:end])  # no other tag was written to these cells
        cell_vectors = _normalize_rows(memory.project_to_tags(filled_cells))
        cosines = cell_vectors @ _normalize_rows(self.tag_vectors[author_tags]).T
        tags, top_cosines = select_top_k(
            np.tile(author_tags, (len(cosines), 1)), cosines, min(max_tags, len(author_tags))
        )
        rows = zip(tags.tolist(), top_cosines.tolist(), result.attention[0].tolist(), strict=False)
        cells = [Cell(list(zip(ids, values, strict=True)), weight) for ids, values, weight in rows]
        return Inspection(cells, result.gate_values.item())

    def _encode_new_tags(self, tag_count: int) -> None:
        interactions, encoded_count = self._interactions, int(self.tag_count[0])
        self.tag_vectors = ensure_capacity(self.tag_vectors, tag_count)
        for start in range(encoded_count, tag_count, _TAGS_PER_BLOCK):
            block = slice(start, min(start + _TAGS_PER_BLOCK, tag_count))
            indices = self._tag_vocabulary.get_indices(interactions.tags.keys[block])
            tags = encode_tags(interactions.spellings.display_names[block], indices)
            self.tag_vectors[block] = self._tag_encoder(tags)
        self.tag_count[0] = max(encoded_count, tag_count)

    def _compute_queries(self, drafts: Batch) -> Scores:
        """Return x + r in the tag space, shape (B, tag_width)."""
        content = self._content_encoder(drafts)
        queries = self._content_projection(content)
        if memory := self.cell_memory:
            queries += memory.project_to_tags(memory.read(drafts, content).vectors)
        return queries

    def _compute_logits(self, drafts: Batch, rows: Offsets, queries: Scores, tags: Ids) -> Scores:
        logits = compute_dot_products(queries[rows], self.tag_vectors, tags)
        if not self._settings.has_prior:
            return logits
        times, histories = drafts.times[rows], self._get_histories(drafts.authors[rows])
        trends = TrendCounts(
            self._interactions.get_decayed_counts(tags, times),
            self.author_counts.counts.take(tags, mode="clip"),
        )
        count_features = compute_count_features(self._settings, trends, histories, times, tags)
        if self.post_memory is not None:
            slots = self.post_memory.read(drafts, rows)
            memory_features = self._attention(slots, tags, trends.author_counts)
        elif self.keyword_overlap:
            lengths = histories.ends - histories.starts
            memory_features = self.keyword_overlap.compute_features(drafts, rows, lengths, tags)
        else:
            memory_features = np.zeros((OVERLAP_FEATURE_COUNT, *tags.shape), np.float32)
        return logits + self._prior(count_features, memory_features)

    def _get_histories(self, authors: Ids) -> UserHistories:
        by_author = self._interactions.by_author
        starts = by_author.headers["start"][authors]
        sizes = by_author.headers["size"][authors] * (authors != MISSING_ID)
        return UserHistories(by_author.items, starts, starts + sizes)


def _normalize_rows(vectors: Scores) -> Scores:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=MIN_DIVISOR)


def _split_rows(row_count: int, column_count: int) -> list[Offsets]:
    """Split `range(row_count)` into blocks of about `_LOGITS_PER_BLOCK` entries."""
    size = max(_LOGITS_PER_BLOCK // max(column_count, 1), 1)
    return [np.arange(start, min(start + size, row_count)) for start in range(0, row_count, size)]
