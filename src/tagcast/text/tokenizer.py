"""Splits text into words, each identified by a stable 64-bit key.

Scripts that are written without spaces yield overlapping character bigrams, and each emoji is a
word of its own.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from tagcast.jit import jit_entry
from tagcast.text.hashtags import normalize_tag

_SEPARATOR, _PUNCTUATION, _LETTER, _UNSPACED, _EMOJI = range(5)
UNSPACED_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]+"
_CLASS_PATTERNS = (
    r"[\p{P}\p{Sm}\p{Sc}]+",
    r"[\p{L}\p{M}\p{Nd}--[\ufe0e\ufe0f\u20e3]]+",
    UNSPACED_PATTERN,
    r"\p{So}+",
)
_TEXT_BOUNDARY = 1  # the punctuation hash at each end of a text
_ASSIGNED_RANGE = 0x33480  # no letters are assigned above it
_TAG_SEGMENT = regex.compile(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?[\p{Ll}\p{Lo}\p{Lm}\p{M}]+|\p{Nd}+")


class Words(NamedTuple):
    """The words of many texts. Text i has words `offsets[i]` to `offsets[i + 1]`."""

    offsets: NDArray[np.int64]
    keys: NDArray[np.uint64]
    spans: NDArray[np.int64]  # (words, 2): each word's range in `code_points`
    code_points: NDArray[np.uint32]  # with nothing between the words
    # (words, 2): a hash of the punctuation before and after each word, and of whether it touches
    # the word; 0 where only spaces separate two words.
    punctuation_hashes: NDArray[np.uint32]
    # Words and punctuation in order: a word's index, or -(2 * code point + preceded by a space).
    token_offsets: NDArray[np.int64]
    tokens: NDArray[np.int64]

    def get_text(self, word: int) -> str:
        """Return the characters of the word with index `word`."""
        start, end = self.spans[word].tolist()
        return decode_code_points(self.code_points[start:end])


def tokenize(texts: Sequence[str]) -> Words:
    """Return the words of `texts`, normalized as `normalize_tag` does."""
    encoded = encode_code_points(list(map(normalize_tag, texts)))
    return Words(*_split_words(*encoded, create_class_table(_CLASS_PATTERNS)))


def tokenize_with_case(texts: Sequence[str]) -> Words:
    """Return the same words as `tokenize`, in their original case; line breaks are punctuation."""
    texts = [unicodedata.normalize("NFKC", text).replace("\n", " ¶ ") for text in texts]
    return Words(*_split_words(*encode_code_points(texts), create_class_table(_CLASS_PATTERNS)))


def hash_strings(strings: Sequence[str]) -> NDArray[np.uint64]:
    """Return the key of each string. A normalized word has the key that `tokenize` gives it."""
    return _hash_sequences(*encode_code_points(strings))


def encode_code_points(strings: Sequence[str]) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """Return the concatenated code points of `strings`, and the length of each string."""
    encoded = "".join(strings).encode("utf-32-le", "surrogatepass")
    return np.frombuffer(encoded, np.uint32), np.fromiter(map(len, strings), np.int64, len(strings))


def decode_code_points(code_points: NDArray[np.uint32]) -> str:
    """Return the string of `code_points`."""
    return code_points.tobytes().decode("utf-32-le", "surrogatepass")


@lru_cache(maxsize=1 << 16)
def segment_tag(tag: str) -> tuple[str, ...]:
    """Split `tag` at changes of case, and between letters and digits.

    >>> segment_tag("NASAMoonLanding2024")
    ('NASA', 'Moon', 'Landing', '2024')
    """
    return tuple(_TAG_SEGMENT.findall(tag)) or (tag,)


@cache
def create_class_table(patterns: tuple[str, ...]) -> NDArray[np.uint8]:
    """Return, for each code point, the last of `patterns` that it matches, numbered from 1."""
    characters = decode_code_points(np.arange(_ASSIGNED_RANGE, dtype=np.uint32))
    classes = np.zeros(0x110000, np.uint8)
    for number, pattern in enumerate(patterns, 1):
        for match in regex.finditer(pattern, characters, regex.V1):
            classes[match.start() : match.end()] = number
    return classes


@jit_entry
def _hash_range(code_points: NDArray[np.uint32], start: int, end: int) -> np.uint64:
    """FNV-1a over code points, then mixed. Stored weights are keyed by it: never change it."""
    key = np.uint64(0xCBF29CE484222325)
    for index in range(start, end):
        key = (key ^ np.uint64(code_points[index])) * np.uint64(0x100000001B3)
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return key ^ (key >> np.uint64(32))


@jit_entry
def hash_spans(code_points: NDArray[np.uint32], spans: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Return the key of each (start, end) range of `code_points`."""
    keys = np.empty(len(spans), np.uint64)
    for row in range(len(spans)):
        keys[row] = _hash_range(code_points, spans[row, 0], spans[row, 1])
    return keys


@jit_entry
def _hash_sequences(
    code_points: NDArray[np.uint32], lengths: NDArray[np.int64]
) -> NDArray[np.uint64]:
    keys = np.empty(len(lengths), np.uint64)
    start = 0
    for row, length in enumerate(lengths):
        keys[row] = _hash_range(code_points, start, start + length)
        start += length
    return keys


@jit_entry
def _split_words(
    codes: NDArray[np.uint32], lengths: NDArray[np.int64], classes: NDArray[np.uint8]
) -> tuple[NDArray[Any], ...]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    spans = np.empty((len(codes), 2), np.int64)
    word_codes = np.empty(len(codes), np.uint32)
    hashes = np.zeros((len(codes) + 1, 2), np.uint32)
    token_offsets, tokens = np.zeros_like(offsets), np.empty(len(codes), np.int64)
    index = word_count = code_count = punctuation_count = 0
    for row, length in enumerate(lengths):
        end, punctuation = index + length, _TEXT_BOUNDARY
        while index < end:
            kind, run_start = classes[codes[index]], code_count
            if kind == _PUNCTUATION:
                is_spaced = index == end - length or classes[codes[index - 1]] == _SEPARATOR
                tokens[word_count + punctuation_count] = -(2 * int(codes[index]) + is_spaced)
                punctuation_count += 1
                is_spaced &= word_count > offsets[row]
                punctuation = (punctuation * 31 + 2 * int(codes[index]) + is_spaced) & 0xFFFFFFFF
            if kind <= _PUNCTUATION:
                index += 1
                continue
            hashes[word_count, 0] = punctuation
            if word_count > offsets[row]:
                hashes[word_count - 1, 1] = punctuation
            punctuation = 0
            while index < end and classes[codes[index]] == kind:
                word_codes[code_count] = codes[index]
                code_count += 1
                index += 1
            run_length = code_count - run_start
            size = run_length if kind == _LETTER else 1 if kind == _EMOJI else min(run_length, 2)
            for start in range(run_start, code_count - size + 1):
                spans[word_count, 0], spans[word_count, 1] = start, start + size
                tokens[word_count + punctuation_count] = word_count
                word_count += 1
        if word_count > offsets[row]:
            hashes[word_count - 1, 1] = (punctuation * 31 + _TEXT_BOUNDARY) & 0xFFFFFFFF
        offsets[row + 1], token_offsets[row + 1] = word_count, word_count + punctuation_count
    spans, tokens = spans[:word_count], tokens[: word_count + punctuation_count]
    keys = hash_spans(word_codes, spans)
    return offsets, keys, spans, word_codes[:code_count], hashes[:word_count], token_offsets, tokens
