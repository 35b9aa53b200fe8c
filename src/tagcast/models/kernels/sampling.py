"""Hashing, negative sampling and the sampled softmax, for the models that learn online."""

from typing import Any

import numpy as np

from tagcast.jit import jit_internal
from tagcast.models.kernels.arrays import Ids, Scores, Table

_MAX_POSITIVES = 24
_CONTEMPORARY_NEGATIVES = 24
_AUTHOR_NEGATIVES = 12
SAMPLE_SIZE = _MAX_POSITIVES + _CONTEMPORARY_NEGATIVES + _AUTHOR_NEGATIVES


@jit_internal
def hash_pair(first: Any, second: Any) -> np.uint64:
    """Return a 64-bit hash of two integers."""
    key = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    for _ in range(2):
        key = (key ^ (key >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return key ^ (key >> np.uint64(32))


@jit_internal
def draw_integer(seed: Any, counter: int, limit: int) -> np.int64:
    """Return a pseudo-random integer in [0, limit). It is stateless, so replicas agree."""
    return np.int64(hash_pair(seed, counter) % np.uint64(limit))


@jit_internal
def sample_training_tags(
    posts: Table, post_tags: Table, row: int, newest_row: int, tags: Ids, weights: Scores
) -> tuple[int, int]:
    """Fill `tags` with a post's own tags, then negatives from nearby posts and from its author.

    Args:
        posts: The `posts` of a `PostIndex`.
        post_tags: The `tags` of that index.
        row: The post to train on.
        newest_row: The last row that may be read.
        tags: Output, shape (SAMPLE_SIZE + 1,).
        weights: Output: the weight of each positive, which is below 1 for a low usage weight.

    Returns:
        The number of positives, and the number of all tags.
    """
    start, end = posts[row - 1]["tag_end"], posts[newest_row]["tag_end"]
    size = positive_count = min(posts[row]["tag_end"] - start, _MAX_POSITIVES)
    for index in range(positive_count):
        entry = post_tags[start + index]
        tags[index], weights[index] = entry["tag"], min(1.0, 10 * entry["weight"])
    seed, earlier_row = hash_pair(row, newest_row), row
    for counter in range(_CONTEMPORARY_NEGATIVES + _AUTHOR_NEGATIVES):
        if counter < _CONTEMPORARY_NEGATIVES:
            window = min(end, 5_000 if counter % 3 else 250)
            window_end = min(end, max(start + window // 2, window))
            sampled = window_end - 1 - draw_integer(seed, counter, window)
        else:
            for _ in range(1 + (counter - _CONTEMPORARY_NEGATIVES) // 4):
                earlier_row = posts[earlier_row]["previous_row"]
            if not earlier_row:
                break
            first = posts[earlier_row - 1]["tag_end"]
            sampled = first + draw_integer(seed, counter, posts[earlier_row]["tag_end"] - first)
        tags[size], is_new = post_tags[sampled]["tag"], True
        for index in range(size):
            is_new &= tags[index] != tags[size]
        size += is_new
    return positive_count, size


@jit_internal
def compute_softmax_gradient(logits: Scores, weights: Scores) -> None:
    """Replace `logits` by the log-likelihood's gradient, each positive against all negatives.

    The first `len(weights)` logits are the positives.
    """
    negative_mass, total_error, max_logit = 1e-30, 0.0, logits[0]
    for logit in logits:
        max_logit = max(max_logit, logit)
    for index in range(len(logits)):
        logits[index] = np.exp(max(logits[index] - max_logit, -50))
        negative_mass += logits[index] * (index >= len(weights))
    for index in range(len(logits)):
        if index < len(weights):
            logits[index] = weights[index] * negative_mass / (negative_mass + logits[index])
            total_error += logits[index]
        else:
            logits[index] = max(-1.0, -total_error * logits[index] / negative_mass)
