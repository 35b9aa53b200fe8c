"""The networks that turn the features of candidates into logits.

A network is a dict of arrays, and `xp` is their library: torch for training, and NumPy for
inference, which spares a server torch's import time and per-call overhead.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tagcast.models.kernels.arrays import Mask, Scores
from tagcast.models.weights import Tensors

Array = Any  # a NumPy array or a torch tensor
Network = dict[str, Array]

PADDING_LOGIT = -30.0
STANDARDIZATION_KEYS = ("offset", "mean", "scale")
IDENTITY_CALIBRATION = np.array([1, 0, 0, 1, 0], np.float32)
_NAMES_KEY = "feature_names"
# The arrays with one row for each feature, and the row that makes a network ignore a feature.
_NEUTRAL_ROWS = {"offset": 1.0} | dict.fromkeys(
    ("mean", "scale", "linear", "cut_linear", "hidden"), 0.0
)

# The linear weights before any training.
_PRIOR = {
    **dict.fromkeys(("neighbors_share", "author_neighbors_share", "pmhrec_share"), 0.6),
    **{"history_share": 0.4, "trending_share": 0.2, "phrase_share": 0.2, "ngram_share": 0.1},
    "phrase_probability": 0.5,
}
_PRIOR_OFFSET = 0.02


class Logits(NamedTuple):
    """A network's outputs for B drafts with C candidates each.

    A complete draft often spells its tags, and one that leaves blanks for them does not. So each
    kind has its own head, and a gate estimates which kind a draft is.
    """

    natural: Array  # (B, C): that a complete draft gets the tag, given that it gets any
    cut: Array  # (B, C): the same for a draft whose tags were cut out
    gate: Array  # (B,): that the draft is of the second kind
    tagging: Array  # (B,): that it gets any tag

    def mix_heads(self) -> Scores:
        """Return the logarithm of both heads' odds, averaged by the gate, shape (B, C)."""
        gate = self.gate[:, None]
        return np.logaddexp(self.natural, self.cut + gate) - np.logaddexp(gate, 0)


def initialize_network(feature_names: Sequence[str], hidden_dim: int, seed: int = 0) -> Tensors:
    """Return an untrained network, which ranks by fixed weights on the sources' shares."""
    random, size, half = np.random.default_rng(seed), len(feature_names), max(hidden_dim // 2, 1)
    network = {
        "offset": np.full(size, _PRIOR_OFFSET),
        "mean": np.full(size, np.log(_PRIOR_OFFSET)),
        "scale": np.ones(size),
        "linear": np.array([_PRIOR.get(name, 0.0) for name in feature_names]),
        "hidden": random.uniform(-1, 1, (size, hidden_dim)) / size**0.5,
        "hidden_bias": np.zeros(hidden_dim),
        "second": random.uniform(-1, 1, (hidden_dim, half)) / hidden_dim**0.5,
        "context": random.uniform(-1, 1, (hidden_dim, half)) / hidden_dim**0.5,
        "second_bias": np.zeros(half),
        "output": np.zeros(half),
        "bias": np.full(1, -5.0),
        "cut_linear": np.zeros(size),
        "cut_output": np.zeros(half),
        "cut_bias": np.zeros(1),
    }
    for head in ("gate", "tagging"):
        shapes = {"pooled": hidden_dim, "second": half, "bias": 1}
        network |= {f"{head}_{key}": np.zeros(shape) for key, shape in shapes.items()}
    return {name: array.astype(np.float32) for name, array in network.items()}


def standardize_features(network: Tensors, features: Scores) -> Scores:
    """Return (log(features + offset) - mean) * scale: counts and ages span orders of magnitude."""
    inputs = features + network["offset"]
    np.log(np.maximum(inputs, 1e-12, out=inputs), out=inputs)
    inputs -= network["mean"]
    inputs *= network["scale"]
    return inputs


def compute_logits(network: Network, inputs: Array, is_valid: Array, xp: ModuleType = np) -> Logits:
    """Apply a perceptron to each candidate, with an attention-pooled summary of all of them.

    Args:
        network: Arrays of the library `xp`.
        inputs: Standardized features, shape (B, C, F).
        is_valid: False for padding, shape (B, C).
        xp: `numpy` or `torch`.
    """
    linear = xp.where(is_valid, inputs @ network["linear"], PADDING_LOGIT)
    attention = xp.exp(linear - xp.amax(linear, 1)[:, None])
    attention = attention / attention.sum(1)[:, None]
    hidden = (inputs @ network["hidden"] + network["hidden_bias"]).clip(0)
    pooled = attention[:, None] @ hidden
    hidden = (
        hidden @ network["second"] + (pooled @ network["context"] + network["second_bias"])
    ).clip(0)
    natural = hidden @ network["output"] + linear + network["bias"]
    cut_shift = hidden @ network["cut_output"] + inputs @ network["cut_linear"]
    # With one product for each draft, rounding does not depend on the batch.
    summary = attention[:, None] @ hidden
    gate, tagging = (
        (pooled @ network[f"{head}_pooled"] + summary @ network[f"{head}_second"])[:, 0]
        + network[f"{head}_bias"]
        for head in ("gate", "tagging")
    )
    return Logits(
        xp.where(is_valid, natural, PADDING_LOGIT),
        xp.where(is_valid, natural + cut_shift + network["cut_bias"], PADDING_LOGIT),
        gate,
        tagging,
    )


def predict_logits(network: Tensors, features: Scores, is_valid: Mask) -> tuple[Scores, Scores]:
    """Return the mixed logits (B, C) and the tagging logits (B,) of raw `features` (B, C, F)."""
    logits = compute_logits(network, standardize_features(network, features), is_valid)
    return logits.mix_heads(), logits.tagging


def calibrate_logits(
    calibration: Array, logits: Array, tagging_logits: Array, xp: ModuleType = np
) -> tuple[Array, Array]:
    """Return affine functions of the mixed logits, their log-partition and the tagging logits."""
    slope, partition_weight, bias, tagging_slope, tagging_bias = calibration
    return (
        abs(slope) * logits
        + (partition_weight * _compute_log_partition(logits, xp)[:, None] + bias),
        tagging_slope * tagging_logits + tagging_bias,
    )


def _compute_log_partition(logits: Array, xp: ModuleType) -> Array:
    return xp.log(xp.exp(logits.clip(PADDING_LOGIT, -PADDING_LOGIT)).sum(1))


def compute_sigmoid(logits: Scores) -> Scores:
    """Return the probabilities that `logits` stand for."""
    return 1 / (1 + np.exp(-np.maximum(logits, PADDING_LOGIT)))


def export_network(name: str, network: Tensors, feature_names: Sequence[str]) -> Tensors:
    """Return the arrays to store for `network`, with the names of its inputs as UTF-8."""
    encoded_names = np.frombuffer("\n".join(feature_names).encode(), np.uint8)
    arrays = network | {_NAMES_KEY: encoded_names}
    return {f"{name}.{key}": array for key, array in arrays.items()}


def import_network(name: str, tensors: Tensors, feature_names: Sequence[str]) -> Tensors:
    """Return the network `name` of `tensors`, rearranged to take `feature_names` as its inputs.

    It ignores a feature that it was not trained on. A feature that is no longer computed takes its
    training mean, which is 0 once standardized. An absent network is returned untrained.
    """
    prefix = f"{name}."
    network = {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}
    if not network:
        return initialize_network(feature_names, 1)
    stored_names = network.pop(_NAMES_KEY).tobytes().decode().split("\n")
    stored_rows = {feature: row for row, feature in enumerate(stored_names)}
    rows = [stored_rows.get(feature, -1) for feature in feature_names]
    for key, value in _NEUTRAL_ROWS.items():
        network[key] = np.concatenate([network[key], np.full_like(network[key][:1], value)])[rows]
    return network
