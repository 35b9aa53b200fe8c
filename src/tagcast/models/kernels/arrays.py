"""Array types, array growth, and the scalar weighting functions."""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from tagcast.jit import jit_internal

Ids = NDArray[np.int32]  # dense ids from an `IdMap`, or MISSING_ID
Keys = NDArray[np.uint64]  # 64-bit hashes
Offsets = NDArray[np.int64]
Scores = NDArray[np.float32]
Times = NDArray[np.float64]  # Unix seconds
Mask = NDArray[np.bool_]
CodePoints = NDArray[np.uint32]
Table = NDArray[Any]  # a structured array

MISSING_ID = -1
HOUR = 3_600.0
DAY = 86_400.0


@register_jitable
def ensure_capacity(array: Table, row_count: int) -> Table:
    """Return `array`, or a zero-padded copy if it has fewer than `row_count` rows."""
    if row_count <= len(array):
        return array
    resized = np.zeros((row_count + row_count // 2,) + array.shape[1:], array.dtype)  # noqa: RUF005
    source, target = array.reshape(-1), resized.reshape(-1)
    if len(source):
        target.view(np.uint8)[: source.nbytes] = source.view(np.uint8)
    return resized


@jit_internal
def exponential_decay(seconds: float, half_life: float) -> float:
    """Return 2 ** (-seconds / half_life), or 1 if `seconds` is negative."""
    return np.exp2(-max(seconds, 0.0) / half_life)


@jit_internal
def rational_decay(seconds: float, half_life: float) -> float:
    """Return 1 / (1 + (seconds / half_life) ** 2): cheap, and heavier-tailed than exponential."""
    return 1 / (1 + (max(seconds, 0.0) / half_life) ** 2)


@jit_internal
def compute_idf(document_frequency: int, post_count: int) -> float:
    """Return the smoothed inverse document frequency of a word among `post_count` posts."""
    return np.log((post_count + 2) / (document_frequency + 1))


@jit_internal
def set_column_lookup(column_lookup: Ids, tags: Ids, is_set: bool) -> None:
    """Write each tag's index in `tags`, plus one, to `column_lookup[tag]`; or reset it to 0."""
    for column, tag in enumerate(tags):
        if tag >= 0:
            column_lookup[tag] = (column + 1) * is_set
