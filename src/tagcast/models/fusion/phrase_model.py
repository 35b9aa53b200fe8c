"""An online logistic regression for the probability that a phrase of a draft becomes a tag.

It trains on the natural draft of each tagged post, so it learns which shapes, neighbors and words
this community and each author turn into tags. A fixed prior on names stands in at the start.
"""

from typing import NamedTuple

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.batch import Batch
from tagcast.models.fusion.components import Component, ComponentContainer, Query
from tagcast.models.generated_tags import FIRST_GENERATED_ID, WORD_STRIDE
from tagcast.models.kernels.arrays import (
    MISSING_ID,
    CodePoints,
    Ids,
    Keys,
    Offsets,
    Scores,
    Table,
    compute_idf,
    ensure_capacity,
)
from tagcast.models.kernels.regression import create_weights, sum_weights, update_weights
from tagcast.models.kernels.sampling import hash_pair
from tagcast.models.serialization import stored_as
from tagcast.text.phrases import (
    ALPHANUMERIC,
    CAPITALIZED,
    INITIALS,
    LOWERCASE,
    UNDERSCORED,
    UNSPACED,
    Phrases,
    extract_phrases,
)

_TERM_COUNT = 17
_LEARNING_RATE = 0.2
_MIN_ERROR = 0.003
_SENTENCE_ENDS = (1, *(2 * ord(mark) + spaced for mark in ".!?:¶" for spaced in (0, 1)))
# The columns of `tag_counts` and `author_counts`. All decay with each occurrence that they count.
SPELLED, SPELLED_AND_TAGGED, TAGGED, TAGGED_AND_SPELLED, NEW, NEW_AND_SPELLED = range(6)
_COUNT_DECAY = 0.98

_Tables = tuple[Scores, Ids, Offsets]
_Texts = tuple[Offsets, Keys, Offsets, CodePoints, Table, Offsets, Table, Keys]


class PhraseMatches(NamedTuple):
    """The phrases of a batch of drafts. The arrays have one value for each phrase."""

    phrases: Phrases
    tags: Ids  # the known tag that it spells, or its generated id, or MISSING_ID
    probabilities: Scores
    idfs: Scores  # of each word


class PhraseModel(Component):
    """Also counts how often each tag, and each author's tags, are spelled by the draft."""

    name = "phrase_model"
    weights: Scores = stored_as("weights")
    word_counts: Ids = stored_as("word_counts")  # hashed
    totals: Offsets = stored_as("totals")  # the numbers of posts and of tags observed
    tag_counts: Scores = stored_as("tag_counts")
    author_counts: Scores = stored_as("author_counts")  # by author id plus one; row 0 is everyone

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self.weights = create_weights(container.context.settings.fusion.wording_bits - 2)
        self.word_counts, self.totals = np.zeros(len(self.weights), np.int32), np.zeros(2, np.int64)
        self.tag_counts = np.zeros((1, 4), np.float32)
        self.author_counts = np.zeros((1, 6), np.float32)

    def observe(self, posts: Batch) -> None:
        interactions, phrases = self._interactions, extract_phrases(posts.texts)
        self.tag_counts = ensure_capacity(self.tag_counts, len(interactions.tags))
        self.author_counts = ensure_capacity(self.author_counts, len(interactions.authors) + 1)
        _train_on_posts(
            self._tables,
            (self.tag_counts, self.author_counts),
            _get_texts(phrases),
            interactions.tags.find(phrases.keys),
            (posts.authors, posts.author_keys, posts.tag_offsets, posts.tags, posts.usage_weights),
        )

    def match_phrases(self, query: Query) -> PhraseMatches:
        """Return the phrases of the drafts of `query`, with the tag and probability of each."""
        interactions, phrases = self._interactions, extract_phrases(query.drafts.texts)
        tags = interactions.tags.find(phrases.keys)
        probabilities = _predict_phrases(
            self._tables, _get_texts(phrases), tags, query.drafts.author_keys
        )
        words = interactions.words.find(phrases.words.keys)
        idfs = _compute_idfs(interactions.document_frequencies, len(interactions.posts), words)
        _assign_generated_ids(
            phrases.words.offsets,
            phrases.offsets,
            phrases.items,
            phrases.keys,
            tags,
            WORD_STRIDE,
            FIRST_GENERATED_ID,
        )
        return PhraseMatches(phrases, tags, probabilities, idfs)

    @property
    def _tables(self) -> _Tables:
        return self.weights, self.word_counts, self.totals


def _get_texts(phrases: Phrases) -> _Texts:
    words = phrases.words
    return words.offsets, words.keys, words.spans, words.code_points, *phrases[1:]


@jit_entry
def _compute_idfs(document_frequencies: Ids, post_count: int, words: Ids) -> Scores:
    idfs = np.empty(len(words), np.float32)
    for index, word in enumerate(words):
        idfs[index] = compute_idf(
            0 if word == MISSING_ID else document_frequencies[word], post_count
        )
    return idfs


@jit_entry
def _assign_generated_ids(
    word_offsets: Offsets,
    offsets: Offsets,
    items: Table,
    keys: Keys,
    tags: Ids,
    word_stride: int,
    first_id: int,
) -> None:
    """Give each unknown, generatable phrase the id of its first occurrence in its draft."""
    for draft in range(len(offsets) - 1):
        for index in range(offsets[draft], offsets[draft + 1]):
            item = items[index]
            if tags[index] == MISSING_ID and item["is_generatable"]:
                position = (item["first_word"] - word_offsets[draft]) * word_stride
                tags[index] = first_id - position - 2 * (item["word_count"] - 1) - item["form"]
                for earlier in range(offsets[draft], index):
                    if keys[earlier] == keys[index] and tags[earlier] != MISSING_ID:
                        tags[index] = tags[earlier]


@jit_internal
def _is_name(shape: int) -> bool:
    return CAPITALIZED <= shape <= ALPHANUMERIC or shape == UNSPACED


@jit_internal
def _get_frequency_bucket(tables: _Tables, word_key: np.uint64) -> int:
    """Return 0 for an unseen word, and otherwise a bucket that grows with its frequency."""
    _, word_counts, totals = tables
    count = word_counts[word_key & np.uint64(len(word_counts) - 1)]
    return (
        (count > 0)
        + (count > 2)
        + (500 * count > totals[0] + 2000)
        + (50 * count > totals[0] + 150)
        + (8 * count > totals[0] + 24)
    )


@jit_internal
def _compute_logit(
    tables: _Tables,
    texts: _Texts,
    row: int,
    index: int,
    author: np.uint64,
    is_known: bool,
    term_keys: Keys,
) -> float:
    """Return the logit of phrase `index` of text `row`, and write its `term_keys`."""
    word_offsets, word_keys, spans, code_points, attributes, _, items, keys = texts
    first, size, form = (
        np.int64(items[index]["first_word"]),
        items[index]["word_count"],
        items[index]["form"],
    )
    last = first + size - 1
    first_shape, last_shape = attributes[first]["shape"], attributes[last]["shape"]
    before, after = attributes[first]["mark_before"], attributes[last]["mark_after"]
    previous_shape = -1 if before else attributes[first - 1]["shape"]
    next_shape = -1 if after else attributes[last + 1]["shape"]
    previous = np.uint64(before) if before else word_keys[first - 1]
    following = np.uint64(after) if after else word_keys[last + 1]
    first_bucket = _get_frequency_bucket(tables, word_keys[first])
    last_bucket = _get_frequency_bucket(tables, word_keys[last])
    name_count = 0
    for word in range(first, last + 1):
        name_count += _is_name(attributes[word]["shape"])
    end, length = spans[last, 1], spans[last, 1] - spans[first, 0]
    suffix = hash_pair(
        code_points[end - 1], code_points[max(end - 2, 0)] * 2**21 + code_points[max(end - 3, 0)]
    )
    kind = (size * 4 + form) * 2 + is_known
    shapes = (first_shape * 16 + last_shape) * 2 + (name_count == size)
    terms = (
        hash_pair(kind, shapes),
        hash_pair(before * 512 + (previous_shape + 1) * 16 + first_shape, size == 1),
        hash_pair(after * 512 + (next_shape + 1) * 16 + last_shape, size == 1),
        keys[index],
        hash_pair(keys[index], shapes),
        hash_pair(author, keys[index]),
        hash_pair(word_keys[first], size == 1),
        hash_pair(word_keys[last], size == 1),
        hash_pair(previous, _is_name(first_shape)),
        hash_pair(following, _is_name(last_shape)),
        hash_pair(author, kind * 512 + shapes),
        hash_pair(author, hash_pair(previous, size)),
        hash_pair(author, is_known),
        hash_pair(kind, (first_bucket * 8 + last_bucket) * 16 + first_shape),
        hash_pair(kind, min(length // 2, 12)),
        hash_pair(suffix, last_shape),
        hash_pair(min((first - word_offsets[row] + 3) // 4, 8), is_known),
    )
    is_initial = before in _SENTENCE_ENDS
    logit = (
        -4.0 + 2.0 * is_known - 2.0 * (form == UNDERSCORED) - 0.4 * max(first_bucket, last_bucket)
    )
    if name_count == size:
        logit += 1.5 - 1.0 * (is_initial and size == 1) - 0.3 * (size > 3)
        logit -= 1.0 * (first_shape != UNSPACED) * (_is_name(previous_shape) + _is_name(next_shape))
    else:
        logit -= 1.2 * (size - 1) - 1.5 * (_is_name(first_shape) and last_shape != LOWERCASE)
    for edge in (first, last):
        logit -= 0.8 * (
            spans[edge, 1] - spans[edge, 0] <= 3 and attributes[edge]["shape"] <= CAPITALIZED
        )
    for term in range(_TERM_COUNT):
        term_keys[term] = hash_pair(terms[term], term)
    return logit + sum_weights(tables[0], term_keys)


@jit_entry
def _predict_phrases(tables: _Tables, texts: _Texts, tags: Ids, author_keys: Keys) -> Scores:
    offsets, items = texts[5], texts[6]
    probabilities, term_keys = np.zeros(len(tags), np.float32), np.empty(_TERM_COUNT, np.uint64)
    for draft, author in enumerate(author_keys):
        for index in range(offsets[draft], offsets[draft + 1]):
            is_known = tags[index] != MISSING_ID
            if items[index]["is_generatable"] or (is_known and items[index]["form"] != INITIALS):
                logit = _compute_logit(tables, texts, draft, index, author, is_known, term_keys)
                probabilities[index] = 1 / (1 + np.exp(-logit))
    return probabilities


@jit_internal
def _update_ratio(counts: Scores, row: int, column: int, is_positive: bool, decay: float) -> None:
    counts[row, column] = decay * counts[row, column] + 1
    counts[row, column + 1] = decay * counts[row, column + 1] + is_positive


@jit_entry
def _train_on_posts(
    tables: _Tables,
    counts: tuple[Scores, Scores],
    texts: _Texts,
    phrase_tags: Ids,
    posts: tuple[Ids, Keys, Offsets, Ids, Scores],
) -> None:
    weights, word_counts, totals = tables
    tag_counts, author_counts = counts
    word_offsets, word_keys, offsets, items = texts[0], texts[1], texts[5], texts[6]
    authors, author_keys, tag_offsets, tags, usage_weights = posts
    term_keys, is_spelled = np.empty(_TERM_COUNT, np.uint64), np.zeros(len(tags), np.bool_)
    for post, author in enumerate(author_keys):
        start, end, known_count = tag_offsets[post], tag_offsets[post + 1], totals[1]
        for index in range(offsets[post], offsets[post + 1]):
            # The interaction store may be a batch ahead, but it assigns ids in order.
            tag, label, is_ignored = phrase_tags[index], False, False
            is_known = 0 <= tag < known_count
            if items[index]["form"] == INITIALS or not (items[index]["is_generatable"] or is_known):
                continue
            for occurrence in range(start, end if tag != MISSING_ID else start):
                if tags[occurrence] == tag:
                    label = is_spelled[occurrence] = True
                    is_ignored = usage_weights[occurrence] == 0
            if is_ignored:
                continue
            if is_known:
                _update_ratio(tag_counts, tag, SPELLED, label, _COUNT_DECAY)
            logit = _compute_logit(tables, texts, post, index, author, is_known, term_keys)
            error = label - 1 / (1 + np.exp(-logit))
            if abs(error) > _MIN_ERROR:
                update_weights(weights, term_keys, error, _LEARNING_RATE, 0.5)
        for occurrence in range(start, end):
            tag, spelled = tags[occurrence], is_spelled[occurrence]
            totals[1] = max(totals[1], tag + 1)
            _update_ratio(tag_counts, tag, TAGGED, spelled, _COUNT_DECAY)
            for row, decay in ((0, 0.999), (authors[post] + 1, _COUNT_DECAY)):
                _update_ratio(author_counts, row, TAGGED, spelled, decay)
                author_counts[row, NEW] = decay * author_counts[row, NEW] + (tag >= known_count)
                previous = decay * author_counts[row, NEW_AND_SPELLED]
                author_counts[row, NEW_AND_SPELLED] = previous + (tag >= known_count and spelled)
        totals[0] += 1
        for word in range(word_offsets[post], word_offsets[post + 1]):
            word_counts[word_keys[word] & np.uint64(len(word_counts) - 1)] += 1
