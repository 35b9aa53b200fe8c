"""Hashed character n-grams, which match inside compounds and across inflections."""

import numpy as np

from tagcast.jit import jit_allocating, jit_internal
from tagcast.models.kernels.arrays import CodePoints, Ids, Offsets

NGRAM_LENGTH = 4
BUCKET_COUNT = 1 << 17
_MAX_NGRAMS = 1_000  # of one draft


@jit_internal
def hash_ngram(code_points: CodePoints, start: int) -> int:
    """Return the bucket of the n-gram that begins at `code_points[start]`."""
    key = np.int64(0)
    for index in range(start, start + NGRAM_LENGTH):
        key = (key + np.int64(code_points[index])) * 0x2545F4914F6CDD1D
    return int(key >> 40) & (BUCKET_COUNT - 1)


@jit_allocating
def hash_draft_ngrams(offsets: Offsets, spans: Offsets, code_points: CodePoints, draft: int) -> Ids:
    """Return the buckets of the n-grams of row `draft` of a batch's `words`, ignoring spaces."""
    first_word, word_end = offsets[2 * draft], offsets[2 * draft + 2]
    if first_word == word_end:
        return np.empty(0, np.int32)
    start = spans[first_word, 0]
    count = min(spans[word_end - 1, 1] - NGRAM_LENGTH + 1 - start, _MAX_NGRAMS)
    buckets = np.empty(max(count, 0), np.int32)
    for index in range(count):
        buckets[index] = hash_ngram(code_points, start + index)
    return buckets
