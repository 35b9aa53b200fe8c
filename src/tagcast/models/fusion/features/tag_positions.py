"""Where in a draft a tag would stand, and which tags have occurred in such contexts.

A position lies between two tokens. An online logistic regression finds the positions most likely
to hold a tag. Counts then say how well each candidate fits their contexts: the counts of its
occurrences as a tag, and those with its occurrences as a plain word added.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.batch import Batch
from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.kernels.arrays import (
    MISSING_ID,
    CodePoints,
    Ids,
    Keys,
    Offsets,
    Scores,
    Table,
    ensure_capacity,
)
from tagcast.models.kernels.regression import create_weights, sum_weights, update_weights
from tagcast.models.kernels.sampling import hash_pair
from tagcast.models.kernels.top_k import insert_top_k
from tagcast.models.serialization import stored_as
from tagcast.text.hashtags import normalize_tag, split_at_hashtags
from tagcast.text.tokenizer import Words, hash_strings, tokenize

_FEATURE_NAMES = (
    "position_left_word",
    "position_right_word",
    "position_both_words",
    "position_left_bigram",
    "position_right_bigram",
    "position_lift",
    "position_lift_as_word",
    "position_suffix_lift",
    "position_bigram_lift",
    "position_count",
    "inner_position_count",
    "inner_position_lift",
    "final_position_lift",
    "final_position_odds",
    "position_share",
    "position_bigram_share",
)
_FEATURE_COUNT, _LIFT = len(_FEATURE_NAMES), _FEATURE_NAMES.index("position_lift")
_INNER_COUNT, _INNER_LIFT, _FINAL_LIFT, _FINAL_ODDS, _SHARE = range(_LIFT + 5, _LIFT + 10)
# The contexts of a position. Tags are counted in these seven; the regression has three more.
_LEFT, _RIGHT, _BOTH, _LEFT_BIGRAM, _RIGHT_BIGRAM, _LEFT_SUFFIX, _RIGHT_SUFFIX = range(7)
_COUNTED_CONTEXTS, _CONTEXT_COUNT = 7, 10
_AS_TAG, _AS_TAG_OR_WORD, _FINGERPRINT = range(3)  # the columns of the count tables
_FINAL = 2  # the third column of `tag_totals`: occurrences after a post's last token
_MAX_TOKENS = 160
_TOP_POSITIONS, _MIN_PROBABILITY = 6, 1 / 32
_LEARNING_RATE = 0.38
_PSEUDO_COUNT = 30.0  # added to each context, distributed as the prior
_MIN_USAGE_WEIGHT = 0.1
_MAX_WORDS_PER_TAG = 9  # a word that is rarely written as a tag says little about the tag

_Tables = tuple[Scores, Ids, NDArray[np.uint16], Offsets]
_Texts = tuple[Offsets, Offsets, Keys, Offsets, CodePoints]


class TagPositionFeatures(FeatureGroup):
    """Scores each candidate against the most probable tag positions of the draft."""

    name = "tag_positions"
    feature_names = _FEATURE_NAMES
    # These two are hashed without a fingerprint.
    weights: Scores = stored_as("weights")
    context_counts: Ids = stored_as("context_counts")
    # By (context, tag). A colliding pair decrements a slot's counts until it can take the slot.
    pair_counts: NDArray[np.uint16] = stored_as("pair_counts")
    tag_totals: Offsets = stored_as("tag_totals")  # by tag id plus one; row 0 sums all tags

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        bits = container.context.settings.fusion.wording_bits
        self.weights = create_weights(bits - 2)
        self.context_counts = np.zeros((len(self.weights), 2), np.int32)
        self.pair_counts = np.zeros((1 << bits, 3), np.uint16)
        self.tag_totals = np.zeros((1, 3), np.int64)

    def observe(self, posts: Batch) -> None:
        self.tag_totals = ensure_capacity(self.tag_totals, len(self._interactions.tags) + 1)
        splits = [split_at_hashtags(text) for text in posts.published]
        hashtag_counts = (len(pieces) // 2 for pieces in splits)
        hashtags = (
            np.fromiter(itertools.accumulate(hashtag_counts, initial=0), np.int64),
            tokenize([piece for pieces in splits for piece in pieces[:-1:2]]).token_offsets,
            hash_strings([normalize_tag(tag) for pieces in splits for tag in pieces[1::2]]),
        )
        occurrences = posts.tag_offsets, posts.tags, posts.tag_keys, posts.usage_weights
        word_tags = self._interactions.tags.find(posts.words.keys)
        _train_on_posts(self._tables, _get_texts(posts.words), word_tags, hashtags, occurrences)

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        return _compute_features(self._tables, _get_texts(query.drafts.words), *candidates)

    @property
    def _tables(self) -> _Tables:
        return self.weights, self.context_counts, self.pair_counts, self.tag_totals


def _get_texts(words: Words) -> _Texts:
    return words.token_offsets, words.tokens, words.keys, words.spans, words.code_points


@jit_internal
def _hash_tokens(texts: _Texts, row: int, hashes: Keys) -> int:
    """Write each token's key and suffix hash, padded by two; return the number of positions."""
    offsets, tokens, keys, spans, code_points = texts
    count = min(offsets[2 * row + 1] - offsets[2 * row], _MAX_TOKENS)
    for index in range(-2, count + 2):
        token = tokens[offsets[2 * row] + index] if 0 <= index < count else MISSING_ID
        hashes[index + 2, 0] = hashes[index + 2, 1] = -token
        if token >= 0:
            end = spans[token, 1]
            suffix = hash_pair(code_points[max(end - 2, spans[token, 0])], code_points[end - 1])
            hashes[index + 2, 0], hashes[index + 2, 1] = keys[token], suffix
    return count + 1


@jit_internal
def _hash_contexts(hashes: Keys, left: int, right: int, contexts: Keys) -> None:
    contexts[_LEFT], contexts[_RIGHT] = (
        hash_pair(hashes[left, 0], 1),
        hash_pair(hashes[right, 0], 2),
    )
    contexts[_LEFT_SUFFIX] = hash_pair(hashes[left, 1], 3)
    contexts[_RIGHT_SUFFIX] = hash_pair(hashes[right, 1], 4)
    contexts[_BOTH] = hash_pair(contexts[_LEFT], contexts[_RIGHT])
    contexts[_LEFT_BIGRAM] = hash_pair(contexts[_LEFT], hashes[left - 1, 0])
    contexts[_RIGHT_BIGRAM] = hash_pair(contexts[_RIGHT], hashes[right + 1, 0])
    contexts[_COUNTED_CONTEXTS] = hash_pair(contexts[_LEFT], contexts[_RIGHT_SUFFIX])
    contexts[_COUNTED_CONTEXTS + 1] = hash_pair(contexts[_RIGHT], contexts[_LEFT_SUFFIX])
    contexts[_COUNTED_CONTEXTS + 2] = hash_pair(contexts[_LEFT_SUFFIX], contexts[_RIGHT_SUFFIX])


@jit_internal
def _get_slot(table: Table, key: np.uint64) -> np.uint64:
    return key & np.uint64(len(table) - 1)


@jit_internal
def _predict_positions(
    weights: Scores, hashes: Keys, position_count: int, contexts: Keys, probabilities: Scores
) -> None:
    """Write each position's `contexts`, and the probability that it holds a tag."""
    for position in range(position_count):
        _hash_contexts(hashes, position + 1, position + 2, contexts[position])
    for position in range(position_count):
        logit = -2.5 + sum_weights(weights, contexts[position])
        probabilities[position] = 1 / (1 + np.exp(-logit))


@jit_internal
def _count_occurrence(tables: _Tables, contexts: Keys, tag: int, first_column: int) -> None:
    _, context_counts, pairs, tag_totals = tables
    for column in range(first_column, _FINGERPRINT):
        tag_totals[0, column] += 1
        tag_totals[tag + 1, column] += 1
    for kind in range(_COUNTED_CONTEXTS):
        key = contexts[kind] ^ hash_pair(tag, 1)
        slot, fingerprint = _get_slot(pairs, key), key >> np.uint64(48)
        if pairs[slot, _FINGERPRINT] != fingerprint and pairs[slot, _AS_TAG_OR_WORD] <= 1:
            pairs[slot, _AS_TAG], pairs[slot, _AS_TAG_OR_WORD] = 0, 0
            pairs[slot, _FINGERPRINT] = fingerprint
        is_match = pairs[slot, _FINGERPRINT] == fingerprint
        if not is_match:
            pairs[slot, _AS_TAG_OR_WORD] -= 1
            pairs[slot, _AS_TAG] = min(pairs[slot, _AS_TAG], pairs[slot, _AS_TAG_OR_WORD])
        for column in range(first_column, _FINGERPRINT):
            context_counts[_get_slot(context_counts, contexts[kind]), column] += 1
            pairs[slot, column] += is_match & (pairs[slot, column] < 0xFFFF)


@jit_entry
def _train_on_posts(
    tables: _Tables,
    texts: _Texts,
    word_tags: Ids,
    hashtags: tuple[Offsets, Offsets, Keys],
    occurrences: tuple[Offsets, Ids, Keys, Scores],
) -> None:
    weights, _, _, tag_totals = tables
    token_offsets, tokens = texts[:2]
    offsets, preceding_tokens, hashtag_keys = hashtags
    tag_offsets, tags, tag_keys, usage_weights = occurrences
    hashes = np.empty((_MAX_TOKENS + 4, 2), np.uint64)
    contexts = np.empty((_MAX_TOKENS + 1, _CONTEXT_COUNT), np.uint64)
    probabilities, labels = np.empty(len(contexts), np.float32), np.empty(len(contexts), np.bool_)
    for post in range(len(offsets) - 1):
        position_count = _hash_tokens(texts, post, hashes)
        _predict_positions(weights, hashes, position_count, contexts, probabilities)
        labels[:] = False
        for hashtag in range(offsets[post], min(offsets[post + 1], offsets[post] + _MAX_TOKENS)):
            position = preceding_tokens[hashtag + 1] - preceding_tokens[offsets[post]]
            if position >= position_count:
                break
            for index in range(tag_offsets[post], tag_offsets[post + 1]):
                if tag_keys[index] == hashtag_keys[hashtag]:
                    labels[position] = True
                    if usage_weights[index] >= _MIN_USAGE_WEIGHT:
                        _count_occurrence(tables, contexts[position], tags[index], _AS_TAG)
                        tag_totals[tags[index] + 1, _FINAL] += position == position_count - 1
        for position in range(position_count):
            error = labels[position] - probabilities[position]
            update_weights(weights, contexts[position], error, _LEARNING_RATE, 1.0)
        for index in range(position_count - 1):
            token = tokens[token_offsets[2 * post] + index]
            tag = word_tags[token] if token >= 0 else MISSING_ID
            count = tag_totals[tag + 1, _AS_TAG] if tag != MISSING_ID else 0
            if count >= 2 and tag_totals[tag + 1, _AS_TAG_OR_WORD] < _MAX_WORDS_PER_TAG * count:
                _hash_contexts(hashes, index + 1, index + 3, contexts[0])
                _count_occurrence(tables, contexts[0], tag, _AS_TAG_OR_WORD)


@jit_entry
def _compute_features(
    tables: _Tables, texts: _Texts, candidates: Ids, candidate_probabilities: Scores
) -> Scores:
    weights, _, _, tag_totals = tables
    size = candidates.shape[1]
    features = np.zeros((*candidates.shape, _FEATURE_COUNT), np.float32)
    hashes = np.empty((_MAX_TOKENS + 4, 2), np.uint64)
    contexts = np.empty((_MAX_TOKENS + 1, _CONTEXT_COUNT), np.uint64)
    probabilities = np.empty(len(contexts), np.float32)
    top_positions = np.empty(_TOP_POSITIONS, np.int32)
    top_probabilities = np.empty(_TOP_POSITIONS, np.float32)
    salts, priors = np.empty(size, np.uint64), np.empty((_FINGERPRINT, size), np.float32)
    counts = np.empty((_COUNTED_CONTEXTS, _FINGERPRINT, size), np.float32)
    totals = np.empty((_COUNTED_CONTEXTS, _FINGERPRINT), np.float32)
    lifts = np.empty((2, size), np.float32)
    for draft, tags in enumerate(candidates):
        position_count = _hash_tokens(texts, draft, hashes)
        _predict_positions(weights, hashes, position_count, contexts, probabilities)
        top_probabilities[:] = _MIN_PROBABILITY
        for position in range(position_count):
            if probabilities[position] > top_probabilities[-1]:
                insert_top_k(top_positions, top_probabilities, position, probabilities[position])
        for column, tag in enumerate(tags):
            salts[column], is_known = hash_pair(tag, 1), tag >= 0
            row = tag + 1 if is_known else 0
            for kind in range(_FINGERPRINT):
                count = is_known * tag_totals[row, kind]
                priors[kind, column] = (count + 0.5) / (tag_totals[0, kind] + 100)
            final_count = tag_totals[row, _FINAL]
            odds = (final_count + 0.5) / (tag_totals[row, _AS_TAG] - final_count + 0.5)
            features[draft, column, _FINAL_ODDS] = is_known * odds
        for rank in range(_TOP_POSITIONS):
            probability = top_probabilities[rank]
            if probability > _MIN_PROBABILITY:
                position = int(top_positions[rank])
                is_final = position == position_count - 1
                _read_counts(tables, contexts[position], salts, counts, totals)
                _add_lifts(features[draft], (counts, totals, priors), probability, is_final, lifts)
                _add_shares(features[draft], candidate_probabilities[draft], probability, lifts)
    return features


@jit_internal
def _read_counts(
    tables: _Tables, contexts: Keys, salts: Keys, counts: Scores, totals: Scores
) -> None:
    """Write one position's `counts` by (context, column, candidate), and their `totals`."""
    _, context_counts, pairs, _ = tables
    counts[:] = 0
    for kind in range(_COUNTED_CONTEXTS):
        for column in range(_FINGERPRINT):
            totals[kind, column] = context_counts[_get_slot(context_counts, contexts[kind]), column]
        for candidate in range(len(salts) if totals[kind, _AS_TAG_OR_WORD] else 0):
            key = contexts[kind] ^ salts[candidate]
            slot = _get_slot(pairs, key)
            is_match = pairs[slot, _FINGERPRINT] == key >> np.uint64(48)
            for column in range(_FINGERPRINT):
                counts[kind, column, candidate] = pairs[slot, column] * is_match


@jit_internal
def _add_lifts(
    features: Scores,
    statistics: tuple[Scores, Scores, Scores],
    probability: float,
    is_final: bool,
    lifts: Scores,
) -> None:
    counts, totals, priors = statistics

    def get_lift(kind: int, column: int, smoothing: float, backoff: float, index: int) -> float:
        """Return P(tag | context) / P(tag), smoothed towards the lift `backoff`."""
        observed, pseudo_count = counts[kind, column, index], smoothing * _PSEUDO_COUNT
        numerator = observed / priors[column, index] + pseudo_count * backoff
        return numerator / (totals[kind, column] + pseudo_count)

    for index in range(len(features)):
        for kind in range(_LEFT_SUFFIX):
            share = counts[kind, _AS_TAG, index] / (totals[kind, _AS_TAG] + 1.5)
            features[index, kind] += probability * share
        lift = get_lift(_LEFT, _AS_TAG, 1, 1, index) * get_lift(_RIGHT, _AS_TAG, 1, 1, index)
        left = get_lift(_LEFT, _AS_TAG_OR_WORD, 2, 1, index)
        right = get_lift(_RIGHT, _AS_TAG_OR_WORD, 2, 1, index)
        suffix_lift = bigram_lift = 1.0
        for side in range(2):
            suffix = get_lift(_LEFT_SUFFIX + side, _AS_TAG_OR_WORD, 5, 1, index)
            word = get_lift(_LEFT + side, _AS_TAG_OR_WORD, 2, suffix, index)
            suffix_lift *= suffix
            bigram_lift *= get_lift(_LEFT_BIGRAM + side, _AS_TAG_OR_WORD, 1, word, index)
        for feature, value in enumerate((lift, left * right, suffix_lift, bigram_lift, 1.0), _LIFT):
            features[index, feature] += probability * value
        lifts[0, index], lifts[1, index] = np.sqrt(lift * left * right), np.sqrt(bigram_lift)
        if is_final:
            features[index, _FINAL_LIFT] = lift
        else:
            inner_lift = probability * min(left, right)
            features[index, _INNER_LIFT] = max(features[index, _INNER_LIFT], inner_lift)
            features[index, _INNER_COUNT] += probability


@jit_internal
def _add_shares(features: Scores, priors: Scores, probability: float, lifts: Scores) -> None:
    """Add each candidate's posterior for one position, for which the candidates compete."""
    for kind in range(len(lifts)):
        total = 0.05
        for index in range(len(features)):
            total += priors[index] * lifts[kind, index]
        for index in range(len(features)):
            features[index, _SHARE + kind] += (
                probability * priors[index] * lifts[kind, index] / total
            )
