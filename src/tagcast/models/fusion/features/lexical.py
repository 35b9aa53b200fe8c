"""An online softmax regression from a draft's exact terms to tags.

Its weights are in a fixed-size hash table. A slot holds a 16-bit weight and a 16-bit fingerprint
of its (term, tag) pair, so collisions add no noise; a larger update evicts a small weight.
"""

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.batch import Batch
from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.fusion.post_index import PostIndex
from tagcast.models.kernels.arrays import CodePoints, Ids, Keys, Offsets, Scores, Table
from tagcast.models.kernels.sampling import (
    SAMPLE_SIZE,
    compute_softmax_gradient,
    hash_pair,
    sample_training_tags,
)
from tagcast.models.serialization import stored_as

_WORDS, _BIGRAMS, _STYLE, _KIND_COUNT = range(4)
_MAX_WORDS = 80
_STEM_LENGTH = 5
_LEARNING_RATE = 3.0
_FIXED_POINT_SCALE = 1024
_MIN_ERROR, _MIN_ERROR_TO_INSERT = 0.01, 0.05

_Texts = tuple[Offsets, Keys, Offsets, CodePoints, CodePoints, Keys]


class HashedLinearModel(FeatureGroup):
    """Gives the logit of each candidate for each kind of term, and their sum."""

    name = "lexical"
    feature_names = ("lexical_words", "lexical_bigrams", "lexical_style", "lexical_logit")
    slots: Ids = stored_as("slots")

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._index = container.get(PostIndex)
        self.slots = np.zeros(1 << container.context.settings.fusion.wording_bits, np.int32)

    def observe(self, posts: Batch) -> None:
        index = self._index
        first_row = int(index.count[0]) - len(posts.times) + 1
        _train_on_posts(self.slots, index.posts, index.tags, first_row, _get_texts(posts))

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        return _compute_logits(self.slots, _get_texts(query.drafts), candidates.tags)


def _get_texts(batch: Batch) -> _Texts:
    words = batch.words
    return (
        *(words.offsets, words.keys, words.spans),
        *(words.code_points, words.punctuation_hashes, batch.author_keys),
    )


@jit_internal
def _extract_terms(texts: _Texts, row: int, terms: Keys, counts: Offsets) -> float:
    """Fill `terms` and `counts` by kind, and return the input value of each term.

    The kinds are words and stems; bigrams, punctuation included; and the author's punctuation.
    """
    offsets, keys, spans, code_points, punctuation, authors = texts
    counts[:] = 0
    _append_term(terms, counts, _STYLE, authors[row])
    for word in range(offsets[2 * row], min(offsets[2 * row + 1], offsets[2 * row] + _MAX_WORDS)):
        key = keys[word]
        before, after = np.uint64(punctuation[word, 0]), np.uint64(punctuation[word, 1])
        _append_term(terms, counts, _WORDS, key)
        if spans[word, 1] - spans[word, 0] > _STEM_LENGTH:
            stem = np.uint64(0)
            for index in range(spans[word, 0], spans[word, 0] + _STEM_LENGTH):
                stem = stem * np.uint64(0x100000001B3) + np.uint64(code_points[index])
            _append_term(terms, counts, _WORDS, hash_pair(stem, 0))
        _append_term(terms, counts, _BIGRAMS, hash_pair(key, after if after else keys[word + 1]))
        if before:
            _append_term(terms, counts, _BIGRAMS, hash_pair(before, key))
        if before or after:
            context = hash_pair(hash_pair(before, key), after)
            _append_term(terms, counts, _STYLE, hash_pair(authors[row], context))
        if after:
            _append_term(terms, counts, _STYLE, hash_pair(authors[row], after))
    return 1 / np.sqrt(counts[_WORDS] + counts[_BIGRAMS] + counts[_STYLE] + 10)


@jit_internal
def _append_term(terms: Keys, counts: Offsets, kind: int, term: np.uint64) -> None:
    terms[kind, counts[kind]] = term
    counts[kind] += 1


@jit_internal
def _sum_weights(slots: Ids, terms: Keys, tag: int) -> float:
    mask, salt, total = np.uint64(len(slots) - 1), hash_pair(tag, 1), 0
    for index in range(len(terms)):
        key = terms[index] ^ salt
        slot = slots[key & mask]
        total += (slot >> 16) * (slot & 0xFFFF == np.int64(key >> np.uint64(48)))
    return total / _FIXED_POINT_SCALE


@jit_internal
def _update_weights(slots: Ids, terms: Keys, tag: int, step: int, may_insert: bool) -> None:
    mask, salt = np.uint64(len(slots) - 1), hash_pair(tag, 1)
    for index in range(len(terms)):
        key = terms[index] ^ salt
        slot, fingerprint = slots[key & mask], np.int64(key >> np.uint64(48))
        if slot & 0xFFFF == fingerprint:
            slots[key & mask] = max(-30_000, min(30_000, (slot >> 16) + step)) << 16 | fingerprint
        elif may_insert and 2 * abs(step) > abs(slot >> 16):
            slots[key & mask] = step << 16 | fingerprint


@jit_entry
def _compute_logits(slots: Ids, texts: _Texts, candidates: Ids) -> Scores:
    logits = np.zeros((*candidates.shape, _KIND_COUNT + 1), np.float32)
    terms = np.empty((_KIND_COUNT, 2 * _MAX_WORDS + 1), np.uint64)
    counts = np.empty(_KIND_COUNT, np.int64)
    for draft in range(len(candidates)):
        scale = _extract_terms(texts, draft, terms, counts)
        for kind in range(_KIND_COUNT):
            kind_terms = terms[kind, : counts[kind]]
            for column, tag in enumerate(candidates[draft]):
                if tag >= 0:
                    logits[draft, column, kind] = scale * _sum_weights(slots, kind_terms, tag)
                    logits[draft, column, _KIND_COUNT] += logits[draft, column, kind]
    return logits


@jit_entry
def _train_on_posts(
    slots: Ids, posts: Table, post_tags: Table, first_row: int, texts: _Texts
) -> None:
    terms = np.empty((_KIND_COUNT, 2 * _MAX_WORDS + 1), np.uint64)
    counts, sample = np.empty(_KIND_COUNT, np.int64), np.empty(SAMPLE_SIZE + 1, np.int32)
    errors, weights = np.empty(SAMPLE_SIZE, np.float32), np.empty(SAMPLE_SIZE, np.float32)
    for post in range(len(texts[-1])):
        scale, row = _extract_terms(texts, post, terms, counts), first_row + post
        positive_count, size = sample_training_tags(posts, post_tags, row, row, sample, weights)
        errors[:] = 0
        for kind in range(_KIND_COUNT):
            kind_terms = terms[kind, : counts[kind]]
            for index in range(size):
                errors[index] += scale * _sum_weights(slots, kind_terms, sample[index])
        compute_softmax_gradient(errors[:size], weights[:positive_count])
        for kind in range(_KIND_COUNT):
            kind_terms = terms[kind, : counts[kind]]
            for index in range(size):
                if abs(errors[index]) > _MIN_ERROR:
                    step = int(_FIXED_POINT_SCALE * _LEARNING_RATE * scale * errors[index])
                    may_insert = abs(errors[index]) > _MIN_ERROR_TO_INSERT
                    _update_weights(slots, kind_terms, sample[index], step, may_insert)
