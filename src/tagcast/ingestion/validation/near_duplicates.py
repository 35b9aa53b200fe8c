"""Finds the largest cluster of near-duplicate texts, by MinHash over their words."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tagcast.text.tokenizer import tokenize

# The estimated Jaccard similarity to its centroid at which a text belongs to a cluster.
CLUSTER_SIMILARITY = 0.7
_MIN_WORD_COUNT = 3
_HASH_COUNT = 64
_BAND_COUNT, _ROWS_PER_BAND = 4, 3
_MULTIPLIERS = np.random.default_rng(0).integers(2**64, size=_HASH_COUNT, dtype=np.uint64) | 1

Signatures = NDArray[np.uint64]


def find_cluster_centroid(texts: pl.Series) -> Signatures:
    """Return the signature at the center of the largest cluster, shape (hash_count, 1).

    Membership is measured from one centroid, so a chain of loosely similar texts is no cluster.
    """
    signatures, _ = _compute_signatures(texts)
    if not signatures.size:
        return np.zeros((_HASH_COUNT, 1), np.uint64)
    bands = np.split(signatures[: _BAND_COUNT * _ROWS_PER_BAND], _BAND_COUNT)
    return max(
        (_get_largest_bucket_centroid(signatures, band) for band in bands),
        key=lambda centroid: np.sum((signatures == centroid).mean(axis=0) >= CLUSTER_SIMILARITY),
    )


def compute_similarities(texts: pl.Series, centroid: Signatures) -> NDArray[np.float64]:
    """Estimate each text's Jaccard similarity to `centroid`; 0 for fewer than three words."""
    signatures, is_long = _compute_signatures(texts)
    similarities = np.zeros(len(texts))
    similarities[is_long] = (signatures == centroid).mean(axis=0)
    return similarities


def _compute_signatures(texts: pl.Series) -> tuple[Signatures, NDArray[np.bool_]]:
    """Return the signatures, shape (hash_count, n), and the mask of the n texts that have one."""
    words = tokenize(texts.str.replace_all(r"(?i)https?://\S*", " ").to_list())
    word_counts = np.diff(words.offsets)
    is_long = word_counts >= _MIN_WORD_COUNT
    keys = words.keys[np.repeat(is_long, word_counts)]
    offsets = np.cumsum(word_counts[is_long]) - word_counts[is_long]
    minima = [np.minimum.reduceat(keys * multiplier, offsets) for multiplier in _MULTIPLIERS]
    return np.stack(minima), is_long


def _get_largest_bucket_centroid(signatures: Signatures, band: Signatures) -> Signatures:
    buckets = band.sum(axis=0)
    distinct_buckets, sizes = np.unique(buckets, return_counts=True)
    members = signatures[:, buckets == distinct_buckets[sizes.argmax()]]
    return np.sort(members)[:, [members.shape[1] // 2]]  # a majority value is also the median
