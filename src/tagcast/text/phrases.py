"""Enumerates the phrases of a text that could be written as a hashtag."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tagcast.jit import jit_entry, jit_internal
from tagcast.text.tokenizer import (
    UNSPACED_PATTERN,
    Words,
    create_class_table,
    decode_code_points,
    hash_spans,
    tokenize,
    tokenize_with_case,
)

# How the words of a phrase make a tag. Underscores stand where case cannot show a boundary.
JOINED, UNDERSCORED, INITIALS = range(3)
# The shape of a word. Those from CAPITALIZED to ALPHANUMERIC look like names.
LOWERCASE, CAPITALIZED, UPPERCASE, MIXED_CASE, ALPHANUMERIC, NUMBER = range(6)
CASELESS, UNSPACED, EMOJI = range(6, 9)

# A punctuation mark is 2 * code point + (preceded by a space); 0 is none, and 1 a text boundary.
WORD = np.dtype([("shape", np.int32), ("mark_before", np.int32), ("mark_after", np.int32)])
PHRASE = np.dtype(
    [
        ("first_word", np.int32),
        ("word_count", np.int32),
        ("form", np.int32),
        ("is_generatable", np.bool_),  # whether it would be acceptable as a new tag
    ],
    align=True,
)
MAX_PHRASE_WORDS = 12  # reached only by the bigrams of scripts without spaces
_MAX_SPACED_WORDS = 5
_MAX_WORDS = 100  # of a text; later ones are in no phrase
_MAX_TAG_LENGTH, _MAX_HAN_COUNT = 40, 6

_CASELESS, _LOWER, _UPPER, _DIGIT, _OTHER_UNSPACED, _HAN, _HIRAGANA, _KATAKANA = range(1, 9)
_CLASS_PATTERNS = (
    r"\p{L}+",
    r"\p{Ll}+",
    r"[\p{Lu}\p{Lt}]+",
    r"\p{Nd}+",
    UNSPACED_PATTERN,
    r"\p{Han}+",
    r"\p{Hiragana}+",
    r"[\p{Katakana}\u30fc]+",
)
_INNER_MARKS = (0, *(2 * ord(mark) for mark in "-_'’&"))
_MENTION, _APOSTROPHES = ord("@"), (2 * ord("'"), 2 * ord("’"))
# Hiragana after a whole noun: particles, and the start of the copula or of the verb "to do".
_PARTICLES = tuple(map(ord, "のをにがはでともへやだす"))

_Array = NDArray[Any]


class Phrases(NamedTuple):
    """The phrases of many texts. Text i has `items[offsets[i]:offsets[i + 1]]`."""

    words: Words
    word_attributes: _Array  # of dtype WORD
    offsets: NDArray[np.int64]
    items: _Array  # of dtype PHRASE
    keys: NDArray[np.uint64]  # of the normalized tag that each phrase spells


def extract_phrases(texts: Sequence[str]) -> Phrases:
    """Return the runs of words in `texts`, and the initials of runs of three and four."""
    words, cased = tokenize(texts), tokenize_with_case(texts)
    classes = create_class_table(_CLASS_PATTERNS)
    attributes = _describe_words(
        cased.token_offsets, cased.tokens, cased.spans, cased.code_points, classes
    )
    offsets, items = _enumerate_phrases(
        words.offsets, words.spans, words.code_points, attributes, classes
    )
    keys = hash_spans(*_spell_phrases(items, words.spans, words.code_points))
    return Phrases(words, attributes, offsets, items, keys)


def format_phrase(cased_words: Words, first_word: int, word_count: int, form: int) -> str:
    """Return a phrase as a tag in CamelCase, given the result of `tokenize_with_case`.

    >>> format_phrase(tokenize_with_case(["It's NASA's open week"]), 2, 4, JOINED)
    'NASAsOpenWeek'
    """
    parts: list[str] = []
    end = cased_words.spans[first_word, 0]
    for word in range(first_word, first_word + word_count):
        start, end = end, cased_words.spans[word, 1]  # bigrams overlap
        part = decode_code_points(cased_words.code_points[start:end])
        is_suffix = (
            parts and len(part) <= 2 and cased_words.punctuation_hashes[word, 0] in _APOSTROPHES
        )
        parts.append(part[0].title() + part[1:] if part.islower() and not is_suffix else part)
    return ("_" if form == UNDERSCORED else "").join(parts)


@jit_entry
def _describe_words(
    token_offsets: _Array, tokens: _Array, spans: _Array, code_points: _Array, classes: _Array
) -> _Array:
    attributes = np.zeros(len(spans), WORD)
    for row in range(len(token_offsets) - 1):
        start, end = token_offsets[row], token_offsets[row + 1]
        for index in range(start, end):
            word = tokens[index]
            if word >= 0:
                shape = _get_shape(code_points[spans[word, 0] : spans[word, 1]], classes)
                attributes[word]["shape"] = shape
                attributes[word]["mark_before"] = max(-tokens[index - 1], 0) if index > start else 1
                attributes[word]["mark_after"] = (
                    max(-tokens[index + 1], 0) if index < end - 1 else 1
                )
    return attributes


@jit_internal
def _get_shape(code_points: _Array, classes: _Array) -> int:
    lower_count = upper_count = digit_count = 0
    for code_point in code_points:
        lower_count += classes[code_point] == _LOWER
        upper_count += classes[code_point] == _UPPER
        digit_count += classes[code_point] == _DIGIT
    first_class = classes[code_points[0]]
    if first_class == 0:
        return EMOJI
    if first_class >= _OTHER_UNSPACED:
        return UNSPACED
    if digit_count:
        return ALPHANUMERIC if digit_count < len(code_points) else NUMBER
    if not upper_count:
        return LOWERCASE if lower_count else CASELESS
    if upper_count == 1 and first_class == _UPPER:
        return CAPITALIZED
    return MIXED_CASE if lower_count else UPPERCASE


@jit_entry
def _enumerate_phrases(
    word_offsets: _Array, spans: _Array, code_points: _Array, attributes: _Array, classes: _Array
) -> tuple[_Array, _Array]:
    offsets, count = np.zeros(len(word_offsets), np.int64), 0
    items = np.empty(len(spans) * (MAX_PHRASE_WORDS + 2), PHRASE)
    for row in range(len(word_offsets) - 1):
        start, text_end = word_offsets[row], word_offsets[row + 1]
        end = min(text_end, start + _MAX_WORDS)
        for first in range(start, end):
            is_unspaced, before = (
                attributes[first]["shape"] == UNSPACED,
                attributes[first]["mark_before"],
            )
            is_suffix = before in _APOSTROPHES and spans[first, 1] - spans[first, 0] <= 2
            is_clean, has_letter = before // 2 != _MENTION and not is_suffix, False
            limit = MAX_PHRASE_WORDS if is_unspaced else _MAX_SPACED_WORDS
            for last in range(first, min(first + limit, end)):
                shape, word_count = attributes[last]["shape"], last - first + 1
                is_clean &= shape != EMOJI and (shape == UNSPACED) == is_unspaced
                is_clean &= last == first or attributes[last]["mark_before"] in _INNER_MARKS
                has_letter |= shape != NUMBER
                length = spans[last, 1] - spans[first, 0]
                is_generatable = is_clean and has_letter and 2 <= length <= _MAX_TAG_LENGTH
                if is_generatable and is_unspaced:
                    is_generatable = _is_whole_word(
                        spans[start:text_end], first - start, last - start, code_points, classes
                    )
                needs_separator = word_count > 1 and shape == CASELESS
                count = _append_phrase(
                    items, count, first, word_count, JOINED, is_generatable and not needs_separator
                )
                if (
                    2 <= word_count <= 3
                    and (shape == NUMBER or needs_separator)
                    and not is_unspaced
                ):
                    count = _append_phrase(
                        items, count, first, word_count, UNDERSCORED, is_generatable
                    )
                if 3 <= word_count <= 4 and not is_unspaced:
                    count = _append_phrase(items, count, first, word_count, INITIALS, False)
        offsets[row + 1] = count
    return offsets, items[:count]


@jit_internal
def _append_phrase(
    items: _Array, count: int, first_word: int, word_count: int, form: int, is_generatable: bool
) -> int:
    item = items[count]
    item["first_word"], item["word_count"] = first_word, word_count
    item["form"], item["is_generatable"] = form, is_generatable
    return count + 1


@jit_internal
def _is_whole_word(
    spans: _Array, first: int, last: int, code_points: _Array, classes: _Array
) -> bool:
    """Return whether bigrams `first` to `last` start and end at a change of script or a space."""
    start, end, han_count = spans[first, 0], spans[last, 1], 0
    if end - start != last - first + 2:  # a space or punctuation lies between them
        return False
    for index in range(start, end):
        han_count += classes[code_points[index]] == _HAN
        if classes[code_points[index]] == _HIRAGANA or han_count > _MAX_HAN_COUNT:
            return False
    is_continuation = first > 0 and spans[first - 1, 1] > start
    if is_continuation and classes[code_points[start - 1]] == classes[code_points[start]]:
        return False
    if last + 1 == len(spans) or spans[last + 1, 0] == end:
        return True
    last_class, next_class = classes[code_points[end - 1]], classes[code_points[end]]
    if last_class == _HAN and next_class == _HIRAGANA:  # otherwise, the stem of an inflected word
        return code_points[end] in _PARTICLES
    return last_class != next_class


@jit_entry
def _spell_phrases(items: _Array, spans: _Array, code_points: _Array) -> tuple[_Array, _Array]:
    """Return a buffer of code points, and the range in it of the tag that each phrase spells."""
    buffer = np.empty(7 * len(code_points) + 12 * len(spans), np.uint32)
    for index, code_point in enumerate(code_points):
        buffer[index] = code_point
    ranges, size = np.empty((len(items), 2), np.int64), len(code_points)
    for row, item in enumerate(items):
        first, last = item["first_word"], item["first_word"] + item["word_count"] - 1
        if item["form"] == JOINED:
            ranges[row, 0], ranges[row, 1] = spans[first, 0], spans[last, 1]
            continue
        ranges[row, 0] = size
        for word in range(first, last + 1):
            word_end = spans[word, 0] + 1 if item["form"] == INITIALS else spans[word, 1]
            for index in range(spans[word, 0], word_end):
                buffer[size] = code_points[index]
                size += 1
            if item["form"] == UNDERSCORED and word < last:
                buffer[size] = ord("_")
                size += 1
        ranges[row, 1] = size
    return buffer, ranges
