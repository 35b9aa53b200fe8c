"""Online logistic regression over a hash table of weights, trained by Adagrad."""

import numpy as np

from tagcast.jit import jit_internal
from tagcast.models.kernels.arrays import Keys, Scores


def create_weights(bits: int) -> Scores:
    """Return `2 ** bits` zero weights, each with its sum of squared gradients beside it."""
    return np.zeros((1 << bits, 2), np.float32)


@jit_internal
def sum_weights(weights: Scores, keys: Keys) -> float:
    """Return the sum of the `weights` of the terms with the hashes `keys`."""
    total, mask = 0.0, np.uint64(len(weights) - 1)
    for key in keys:
        total += weights[key & mask, 0]
    return total


@jit_internal
def update_weights(
    weights: Scores, keys: Keys, error: float, learning_rate: float, initial_accumulator: float
) -> None:
    """Take one step for the terms `keys`. `error` is the label minus the predicted probability."""
    mask = np.uint64(len(weights) - 1)
    for key in keys:
        slot = key & mask
        weights[slot, 1] += error * error
        weights[slot, 0] += learning_rate * error / np.sqrt(initial_accumulator + weights[slot, 1])
