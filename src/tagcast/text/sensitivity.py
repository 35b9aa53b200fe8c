"""Detects drafts about death, disaster, danger, job losses or an apology.

The lexicons' scores are added to the logit of a logistic regression over static subword
embeddings. That model is linear, so `sensitivity_weights.npz` stores one weight per subword instead
of the embeddings. `benchmarks/sensitivity.py` trains it, from the embeddings of
minishlab/potion-multilingual-128M (Minish Lab, MIT licence).
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np

from tagcast.text.sensitivity_patterns import (
    compute_slot_mask,
    count_stop_words,
    fills_scoring_pattern,
    score_patterns,
    split_tokens,
    split_words,
)

WEIGHTS_FILE = Path(__file__).with_name("sensitivity_weights.npz")
WORD_START = "\u2581"  # the prefix of a word's first subword
_TRAINED_LANGUAGES = frozenset({"en", "de", "es"})
_MAX_WORD_LENGTH = 30
_PATTERN_WEIGHT, _PENALTY_WEIGHT, _THRESHOLD = 0.8, 1.2, 0.6  # in logits


class _Model(NamedTuple):
    hashes: Sequence[int]  # of the subwords, sorted
    subword_weights: Sequence[int]  # int8, in the order of `hashes`
    scale: float  # logits per unit of `subword_weights`
    intercept: float


def is_sensitive(text: str) -> bool:
    """Return whether `text` is about death, disaster, danger, job losses or an apology.

    In a language that has a lexicon but no training drafts, the lexicon alone decides.

    >>> is_sensitive("My father died this morning."), is_sensitive("Our killer feature is here")
    (True, False)
    """
    model, subword_total, slot_mask = _load_model(), 0, 0
    words: list[str] = []
    for token_words, token_total, token_mask in map(_analyze_token, split_tokens(text)):
        words += token_words
        subword_total += token_total
        if token_mask:
            slot_mask |= token_mask
    logit = model.intercept + model.scale * subword_total / compute_divisor(words)
    if logit < _THRESHOLD and not fills_scoring_pattern(slot_mask):
        return False
    scores = score_patterns(words, slot_mask)
    penalty = _PENALTY_WEIGHT * (scores.playful + scores.idiom_count)
    predicted = logit + _PATTERN_WEIGHT * scores.sensitive - penalty >= _THRESHOLD
    if predicted != scores.reaches_threshold() and _is_untrained_language(words):
        return not predicted
    return predicted


def compute_divisor(words: list[str]) -> float:
    """Return the divisor of the summed embeddings of `words`."""
    return (len(words) + 4) ** 0.5


def hash_subword(subword: str) -> int:
    """Return the 32-bit key of `subword` in the weights file."""
    return crc32(subword.encode())


def find_subwords(word: str, hashes: Sequence[int]) -> Iterator[int]:
    """Split `word` by longest match, and yield each subword's index in the sorted `hashes`."""
    rest = WORD_START + word[:_MAX_WORD_LENGTH]
    while rest:
        for size in range(len(rest), 0, -1):
            key = hash_subword(rest[:size])
            index = bisect_left(hashes, key)
            if index < len(hashes) and hashes[index] == key:
                yield index
                break
        rest = rest[size:]


def _is_untrained_language(words: list[str]) -> bool:
    votes = count_stop_words(words)
    return max(votes.values(), default=0) > max(votes[code] for code in _TRAINED_LANGUAGES)


@lru_cache(maxsize=1 << 16)
def _analyze_token(token: str) -> tuple[list[str], int, int]:
    """Return the words of `token`, the sum of their subwords' weights, and their slot mask."""
    words = split_words(token)
    return words, sum(map(_score_word, words)), compute_slot_mask(words)


@lru_cache(maxsize=1 << 16)
def _score_word(word: str) -> int:
    model = _load_model()
    return sum(model.subword_weights[index] for index in find_subwords(word, model.hashes))


@cache
def _load_model() -> _Model:
    with np.load(WEIGHTS_FILE) as arrays:
        return _Model(
            arrays["hashes"].data,
            arrays["subword_weights"].data,
            arrays["scale"].item(),
            arrays["intercept"].item(),
        )
