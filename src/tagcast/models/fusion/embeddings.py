"""Embeddings of words, authors and tags, trained online by a sampled softmax.

Each new post gives one Adagrad step, and a few earlier posts are replayed with it. Each tag also
has decayed centroids of its posts and of its users, which are informative from its first use.
"""

from typing import Any

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.batch import Batch
from tagcast.models.fusion.components import Component, ComponentContainer
from tagcast.models.fusion.post_index import PostIndex
from tagcast.models.kernels.arrays import (
    DAY,
    Ids,
    Offsets,
    Scores,
    Table,
    Times,
    ensure_capacity,
    exponential_decay,
)
from tagcast.models.kernels.sampling import (
    SAMPLE_SIZE,
    compute_softmax_gradient,
    draw_integer,
    hash_pair,
    sample_training_tags,
)
from tagcast.models.serialization import stored_as

_DIMENSION = 64
_WORD_ROW_COUNT = 1 << 18  # word ids wrap around
_MAX_NORM = 12.0  # of a learned vector, and of the vector of a text
_WORD_LEARNING_RATE, _TAG_LEARNING_RATE = 0.12, 0.06
_REPLAY_RANGES = (60_000, 3_000, 60_000)  # for each replayed post, the most posts back
# For a tag's short-term and long-term centroids: the half-life, and the decay per occurrence.
_CENTROID_DECAYS = ((DAY, 0.9), (60 * DAY, 0.995))

# A row is a vector followed by its Adagrad accumulator. A tag has five rows: its embedding, two
# centroids of posts, and two centroids of users.
_Parameters = tuple[Scores, Scores, Scores, Times]


class OnlineEmbeddings(Component):
    """Relates words, authors and tags that never occurred in the same post."""

    name = "embeddings"
    words: Scores = stored_as("words")
    authors: Scores = stored_as("authors")
    tags: Scores = stored_as("tags")
    tag_times: Times = stored_as("tag_times")  # of each tag's last occurrence

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._index = container.get(PostIndex)
        self.words = np.zeros((1, _DIMENSION + 1), np.float32)
        self.authors = np.zeros((1, _DIMENSION + 1), np.float32)
        self.tags = np.zeros((1, 5, _DIMENSION + 1), np.float32)
        self.tag_times = np.zeros(1)

    def observe(self, posts: Batch) -> None:
        interactions, index = self._interactions, self._index
        self.words = ensure_capacity(self.words, min(len(interactions.words), _WORD_ROW_COUNT))
        self.authors = ensure_capacity(self.authors, len(interactions.authors))
        self.tags = ensure_capacity(self.tags, len(interactions.tags))
        self.tag_times = ensure_capacity(self.tag_times, len(interactions.tags))
        end_row = int(index.count[0]) + 1
        rows = end_row - len(posts.times), end_row
        _train_on_rows(self._parameters, index.posts, index.keywords, index.tags, *rows)

    def score_tags(self, drafts: Batch, tags: Ids) -> Scores:
        """Return the dot product of (text + author) with each of `tags`, shape (B, C)."""
        keywords = drafts.keyword_offsets, drafts.keywords
        return _score_tags(self._parameters, *keywords, drafts.authors, tags)

    def compute_similarities(self, drafts: Batch, tags: Ids) -> Scores:
        """Return two dot products and four centroid cosines for `tags`, shape (B, C, 6)."""
        keywords = drafts.keyword_offsets, drafts.keywords
        return _compute_similarities(self._parameters, *keywords, drafts.authors, tags)

    @property
    def _parameters(self) -> _Parameters:
        return self.words, self.authors, self.tags, self.tag_times


@jit_internal
def _compute_dot(left: Scores, right: Scores) -> Any:
    total = np.float32(0)
    for index in range(_DIMENSION):
        total += left[index] * right[index]
    return total


@jit_internal
def _compute_norm(vector: Scores) -> float:
    return np.sqrt(_compute_dot(vector, vector)) + 1e-6


@jit_internal
def _add_scaled(vector: Scores, decay: float, other: Scores, scale: float) -> None:
    """Set `vector` to `decay * vector + scale * other`."""
    for index in range(_DIMENSION):
        vector[index] = np.float32(decay) * vector[index] + np.float32(scale) * other[index]


@jit_internal
def _clip_norm(vector: Scores) -> float:
    """Scale `vector` down to at most _MAX_NORM, and return the factor."""
    factor = min(1.0, _MAX_NORM / _compute_norm(vector))
    if factor < 1:
        _add_scaled(vector, factor, vector, 0.0)
    return factor


@jit_internal
def _encode_text(words: Scores, keywords: Ids, text: Scores) -> float:
    """Write the scaled sum of the keywords' embeddings to `text`, and return the scale."""
    text[:] = 0
    scale = 1 / np.sqrt(len(keywords) + 3)
    for keyword in keywords:
        _add_scaled(text, 1.0, words[keyword % _WORD_ROW_COUNT], scale)
    return scale * _clip_norm(text)


@jit_internal
def _initialize_row(row: Scores, seed: int, accumulator: float) -> None:
    if row[_DIMENSION] == 0:
        signs = hash_pair(seed, 0)
        for index in range(_DIMENSION):
            row[index] = 0.1 if signs >> np.uint64(index) & np.uint64(1) else -0.1
        row[_DIMENSION] = accumulator


@jit_internal
def _apply_adagrad(
    row: Scores, gradient: Scores, mean_square: float, scale: float, learning_rate: float
) -> None:
    row[_DIMENSION] += mean_square * scale * scale
    _add_scaled(row, 1.0, gradient, learning_rate * scale / np.sqrt(row[_DIMENSION]))
    _clip_norm(row)


@jit_entry
def _train_on_rows(
    parameters: _Parameters,
    posts: Table,
    keywords: Ids,
    post_tags: Table,
    first_row: int,
    end_row: int,
) -> None:
    words, authors, tags, tag_times = parameters
    text, gradient = np.empty(_DIMENSION, np.float32), np.empty(_DIMENSION, np.float32)
    sample = np.empty(SAMPLE_SIZE + 1, np.int32)
    errors, weights = np.empty(SAMPLE_SIZE, np.float32), np.empty(SAMPLE_SIZE, np.float32)
    for new_row in range(first_row, end_row):
        post = posts[new_row]
        all_keywords = keywords[posts[new_row - 1]["keyword_end"] : post["keyword_end"]]
        for keyword in all_keywords:
            _initialize_row(words[keyword % _WORD_ROW_COUNT], keyword, 0.003)
        _initialize_row(authors[post["author"]], -1 - post["author"], 0.1)
        for step, replay_range in enumerate((*_REPLAY_RANGES, 1)):  # the last is the new post
            row = new_row - int(draw_integer(new_row, step, min(new_row, replay_range)))
            author, start = authors[posts[row]["author"]], posts[row - 1]["keyword_end"]
            text_keywords = keywords[start : start + posts[row]["text_keyword_count"]]
            scale = _encode_text(words, text_keywords, text)
            _add_scaled(text, 1.0, author, 1.0)
            positive_count, size = sample_training_tags(
                posts, post_tags, row, new_row, sample, weights
            )
            for index in range(size):
                errors[index] = _compute_dot(text, tags[sample[index], 0])
            compute_softmax_gradient(errors[:size], weights[:positive_count])
            gradient[:] = 0
            mean_square = _compute_dot(text, text) / _DIMENSION
            for index in range(size):
                tag = tags[sample[index], 0]
                _add_scaled(gradient, 1.0, tag, errors[index])
                # The accumulator decays, so that a tag's meaning can drift.
                tag[_DIMENSION] = 0.995 * tag[_DIMENSION] + 0.00025 if tag[_DIMENSION] else 0.05
                _apply_adagrad(tag, text, mean_square, errors[index], _TAG_LEARNING_RATE)
            mean_square = _compute_dot(gradient, gradient) / _DIMENSION
            for keyword in text_keywords:
                word = words[keyword % _WORD_ROW_COUNT]
                _apply_adagrad(word, gradient, mean_square, scale, _WORD_LEARNING_RATE)
            _apply_adagrad(author, gradient, mean_square, 1.0, _WORD_LEARNING_RATE)
        _encode_text(words, all_keywords, text)
        author = authors[post["author"]]
        for index in range(positive_count):
            rows, elapsed = tags[sample[index]], post["time"] - tag_times[sample[index]]
            for kind, (half_life, occurrence_decay) in enumerate(_CENTROID_DECAYS):
                decay = exponential_decay(elapsed, half_life) * occurrence_decay ** weights[index]
                _add_scaled(rows[1 + kind], decay, text, weights[index] / _compute_norm(text))
                _add_scaled(rows[3 + kind], decay, author, weights[index] / _compute_norm(author))
            tag_times[sample[index]] += max(elapsed, 0.0)


@jit_entry
def _compute_similarities(
    parameters: _Parameters, offsets: Offsets, keywords: Ids, draft_authors: Ids, candidates: Ids
) -> Scores:
    words, authors, tags, _ = parameters
    result = np.zeros((*candidates.shape, 6), np.float32)
    text, unknown_author = np.empty(_DIMENSION, np.float32), np.zeros(_DIMENSION, np.float32)
    for draft, author_id in enumerate(draft_authors):
        _encode_text(words, keywords[offsets[draft] : offsets[draft + 1]], text)
        author = authors[author_id] if author_id >= 0 else unknown_author
        norms = _compute_norm(text), _compute_norm(author)
        for column, tag in enumerate(candidates[draft]):
            if tag >= 0:
                result[draft, column, 0] = _compute_dot(text, tags[tag, 0])
                result[draft, column, 1] = _compute_dot(author, tags[tag, 0])
                for kind in range(4):
                    centroid = tags[tag, 1 + kind]
                    dot = _compute_dot(author if kind // 2 else text, centroid)
                    result[draft, column, 2 + kind] = dot / (
                        norms[kind // 2] * _compute_norm(centroid)
                    )
    return result


@jit_entry
def _score_tags(
    parameters: _Parameters, offsets: Offsets, keywords: Ids, draft_authors: Ids, candidates: Ids
) -> Scores:
    words, authors, tags, _ = parameters
    scores, text = np.zeros(candidates.shape, np.float32), np.empty(_DIMENSION, np.float32)
    for draft, author_id in enumerate(draft_authors):
        _encode_text(words, keywords[offsets[draft] : offsets[draft + 1]], text)
        if author_id >= 0:
            _add_scaled(text, 1.0, authors[author_id], 1.0)
        for column, tag in enumerate(candidates[draft]):
            if tag >= 0:
                scores[draft, column] = _compute_dot(text, tags[tag, 0])
    return scores
