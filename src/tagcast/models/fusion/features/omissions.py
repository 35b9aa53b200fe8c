"""Whether words seem to be missing from the draft.

In a complete draft, the tags are often among its words. In one that leaves blanks for its tags,
they are not, so the ranker needs to tell the two apart.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np
from numpy.typing import NDArray

from tagcast.jit import jit_allocating, jit_entry, jit_internal
from tagcast.models.batch import Batch
from tagcast.models.fusion.components import Candidates, ComponentContainer, FeatureGroup, Query
from tagcast.models.kernels.arrays import CodePoints, Keys, Offsets, Scores, Times
from tagcast.models.kernels.regression import create_weights, sum_weights, update_weights
from tagcast.models.kernels.sampling import hash_pair
from tagcast.models.serialization import stored_as
from tagcast.text.hashtags import split_at_hashtags
from tagcast.text.tokenizer import create_class_table, tokenize_with_case

_PATTERNS = (
    re.compile(r" [,.:;!?)](?![.)(\w])"),  # punctuation with no word before it
    re.compile(r" [-'’]\w|-(?<=\w-) |\( |[\"„“] [\"“”]"),  # half a compound, or of a pair
)
_MAX_LENGTH = 1_000
_RATE_DECAY = 0.995
_SHAPE_PATTERNS = (r"\p{Lu}+", r"\p{Nd}+")  # of a word's first character
_LEARNING_RATE, _INITIAL_LOGIT = 0.25, -2.5
# A context combines attributes of the four tokens around a position: one letter for each token,
# "w" for the whole word, "e" for its ending, "s" for its shape and "-" for none.
_CONTEXTS = np.array(
    [
        ["-wes".index(letter) for letter in context]
        for context in (
            *("-w--", "--w-", "-ww-", "ww--", "--ww", "-e--", "--e-", "-we-", "-ew-", "-ee-"),
            *("-ws-", "-sw-", "-es-", "ssss", "wss-", "-ssw", "sws-", "-se-"),
        )
    ]
)

_Texts = tuple[Offsets, Offsets, Keys, Offsets, CodePoints, NDArray[np.uint8]]


class OmissionFeatures(FeatureGroup):
    """Counts detached punctuation, and predicts blanks with an online logistic regression."""

    name = "omissions"
    feature_names = (
        "detached_punctuation_count",
        "detached_affix_count",
        "starts_in_lowercase",
        # The same three, averaged over recent natural drafts.
        "detached_punctuation_rate",
        "detached_affix_rate",
        "lowercase_start_rate",
        "blank_evidence",  # minus the log-probability that no position holds a blank
        "max_blank_odds",
    )
    weights: Scores = stored_as("weights")
    pattern_totals: Times = stored_as("pattern_totals")  # decayed; the last counts the posts

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self.weights = create_weights(container.context.settings.fusion.wording_bits - 2)
        self.pattern_totals = np.zeros(len(_PATTERNS) + 2)

    def observe(self, posts: Batch) -> None:
        drafts = []  # each as the segments between its blanks
        for published, text in zip(posts.published, posts.texts, strict=True):
            self.pattern_totals = _RATE_DECAY * self.pattern_totals + (*_count_patterns(text), 1)
            segments = split_at_hashtags(published[:_MAX_LENGTH])[::2]
            if any(map(str.strip, segments[1:])):
                drafts += [segments, [text[:_MAX_LENGTH]]]
        if drafts:
            offsets = np.fromiter(accumulate(map(len, drafts), initial=0), np.int64)
            _train_on_drafts(self.weights, _tokenize(list(chain.from_iterable(drafts))), offsets)

    def compute_features(self, query: Query, candidates: Candidates) -> Scores:
        texts = [text[:_MAX_LENGTH] for text in query.drafts.texts]
        features = np.empty((len(texts), 1, len(self.feature_names)), np.float32)
        features[:, 0, :3] = list(map(_count_patterns, texts))
        features[:, 0, 3:6] = (self.pattern_totals[:-1] + 0.2) / (self.pattern_totals[-1] + 4)
        features[:, 0, 6:] = _predict_blanks(self.weights, _tokenize(texts))
        return features.repeat(candidates.tags.shape[1], 1)


def _count_patterns(text: str) -> list[int]:
    text = " ".join(["", *text[:_MAX_LENGTH].split()])
    return [*(min(len(pattern.findall(text)), 3) for pattern in _PATTERNS), text[1:2].islower()]


def _tokenize(texts: Sequence[str]) -> _Texts:
    words = tokenize_with_case([text.replace("\n", " ") for text in texts])
    shapes = create_class_table(_SHAPE_PATTERNS)
    return words.token_offsets, words.tokens, words.keys, words.spans, words.code_points, shapes


@jit_allocating
def _hash_contexts(texts: _Texts, start: int, end: int) -> Keys:
    """Return the hash of each context of the position before each token from `start` to `end`."""
    _, tokens, keys, spans, code_points, shapes = texts
    attributes = np.zeros((end - start + 3, 4), np.uint64)  # padded by two tokens, and by one
    for index, token in enumerate(tokens[start:end]):
        row = attributes[index + 2]
        if token < 0:
            row[1] = row[2] = row[3] = -token
        else:
            first, last = spans[token, 0], spans[token, 1] - 1
            row[1], row[3] = keys[token], shapes[code_points[first]] + 1
            row[2] = hash_pair(code_points[max(last - 1, first)], code_points[last]) + row[3]
    contexts = np.empty((end - start, len(_CONTEXTS)), np.uint64)
    for position in range(end - start):
        for kind in range(len(_CONTEXTS)):
            key = np.uint64(kind)
            for offset in range(4):
                key = hash_pair(key, attributes[position + offset, _CONTEXTS[kind, offset]])
            contexts[position, kind] = key
    return contexts


@jit_internal
def _compute_odds(weights: Scores, contexts: Keys) -> float:
    return np.exp(min(_INITIAL_LOGIT + sum_weights(weights, contexts), 20.0))


@jit_entry
def _train_on_drafts(weights: Scores, texts: _Texts, segment_offsets: Offsets) -> None:
    for draft in range(len(segment_offsets) - 1):
        bounds = texts[0][segment_offsets[draft] : segment_offsets[draft + 1] + 1]
        contexts = _hash_contexts(texts, bounds[0], bounds[-1])
        labels = np.zeros(len(contexts) + 1, np.bool_)
        for bound in bounds[1:]:
            labels[bound - bounds[0]] = True
        for position in range(len(contexts)):
            odds = _compute_odds(weights, contexts[position])
            error = labels[position] - odds / (1 + odds)
            update_weights(weights, contexts[position], error, _LEARNING_RATE, 1.0)


@jit_entry
def _predict_blanks(weights: Scores, texts: _Texts) -> Scores:
    offsets = texts[0]
    features = np.zeros((len(offsets) - 1, 2), np.float32)
    for draft, row in enumerate(features):
        for contexts in _hash_contexts(texts, offsets[draft], offsets[draft + 1]):
            odds = _compute_odds(weights, contexts)
            row[0], row[1] = row[0] + np.log1p(odds), max(row[1], odds)
    return features
