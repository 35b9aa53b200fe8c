"""Computes tag logits at inference: dot products, copy attention and the prior (section 2.3).

Shapes: B drafts, C candidate tags, S slots, H heads.
"""

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.amen.count_features import PRIOR_HIDDEN_DIM, get_prior_input_dim
from tagcast.models.amen.inference.layers import WeightReader
from tagcast.models.amen.post_memory import (
    BANK_COUNT,
    COPY_SCALE,
    HEAD_COUNT,
    SLOT_FEATURES,
    Slots,
    match_slot_tags,
)
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.kernels.arrays import Ids, Offsets, Scores

_BLOCK_SIZE = 256  # the features of this many tags fit in the CPU cache


class CompiledCopyAttention:
    """The forward pass of `CopyAttention`."""

    def __init__(self, reader: WeightReader) -> None:
        shape = BANK_COUNT, HEAD_COUNT
        self._weight = reader.read_array("attention.weight", *shape, len(SLOT_FEATURES)).copy()
        self._gate = reader.read_array("attention.gate", *shape).copy()

    def compute_attention(self, slots: Slots) -> Scores:
        """Return each head's attention, shape (2, B, S, H). The gate has the remainder to 1."""
        return _compute_attention(slots.features, slots.counts, self._weight, self._gate)

    def __call__(self, slots: Slots, candidates: Ids, author_counts: Ids) -> Scores:
        """Return each head's log-scaled attention on `candidates`, shape (2H, B, C).

        The arguments are those of `match_slot_tags`.
        """
        attention = self.compute_attention(slots).reshape(-1, HEAD_COUNT)
        sources, targets = match_slot_tags(slots, candidates, author_counts)
        totals = _sum_attention(attention, sources, targets, BANK_COUNT * candidates.size)
        return np.log(totals, out=totals).reshape(BANK_COUNT * HEAD_COUNT, *candidates.shape)


class CompiledPrior:
    """The forward pass of `PriorNetwork`."""

    def __init__(self, settings: AmenSettings, reader: WeightReader) -> None:
        input_dim = get_prior_input_dim(settings)
        self._hidden = reader.read_dense("prior.hidden", input_dim, PRIOR_HIDDEN_DIM)
        self._output = reader.read_array("prior.out.weight", 1, PRIOR_HIDDEN_DIM)[0].copy()

    def __call__(self, count_features: Scores, memory_features: Scores) -> Scores:
        """Map two feature groups, each of shape (features, B, C), to offsets of shape (B, C)."""
        groups = tuple(
            group.reshape(len(group), group[0].size) for group in (count_features, memory_features)
        )
        return _apply_prior(groups, *self._hidden, self._output).reshape(count_features.shape[1:])


@jit_entry
def compute_dot_products(queries: Scores, tag_vectors: Scores, tags: Ids) -> Scores:
    """Return the exponent of Eq. 18 for `tags`, shape (B, C); 0 for negative ids."""
    products = np.zeros(tags.shape, np.float32)
    for row in range(len(tags)):
        for column, tag in enumerate(tags[row]):
            if tag >= 0:
                total = np.float32(0)
                for j in range(queries.shape[1]):
                    total += queries[row, j] * tag_vectors[tag, j]
                products[row, column] = total
    return products


@jit_entry
def _compute_attention(features: Scores, counts: Ids, weight: Scores, gate: Scores) -> Scores:
    _, draft_count, feature_count, slot_count = features.shape
    attention = np.zeros((len(weight), draft_count, slot_count, weight.shape[1]), np.float32)
    logits = np.empty(slot_count)
    for bank, draft, head in np.ndindex(len(weight), draft_count, weight.shape[1]):
        maximum = float(gate[bank, head])
        for slot in range(counts[bank, draft]):
            logits[slot] = 0
            for feature in range(feature_count):
                logits[slot] += weight[bank, head, feature] * features[bank, draft, feature, slot]
            maximum = max(maximum, logits[slot])
        total = np.exp(gate[bank, head] - maximum)
        for slot in range(counts[bank, draft]):
            logits[slot] = np.exp(logits[slot] - maximum)
            total += logits[slot]
        for slot in range(counts[bank, draft]):
            attention[bank, draft, slot, head] = logits[slot] / total
    return attention


@jit_entry
def _sum_attention(attention: Scores, sources: Offsets, targets: Offsets, size: int) -> Scores:
    """Return 1 + COPY_SCALE × the attention that each target receives, shape (H, size)."""
    totals = np.ones((attention.shape[1], size), np.float32)
    for index, source in enumerate(sources):
        for head in range(attention.shape[1]):
            totals[head, targets[index]] += COPY_SCALE * attention[source, head]
    return totals


@jit_entry
def _apply_prior(
    groups: tuple[Scores, ...], weights: Scores, bias: Scores, output_weights: Scores
) -> Scores:
    """The size of each group must be a multiple of 4.

    The inner loops run over tags, because the layers are too narrow to fill a vector register.
    """
    offsets, hidden = np.zeros(groups[0].shape[1], np.float32), np.empty(_BLOCK_SIZE, np.float32)
    for start in range(0, len(offsets), _BLOCK_SIZE):
        end = min(start + _BLOCK_SIZE, len(offsets))
        for unit in range(len(output_weights)):
            hidden[:], row = bias[unit], 0
            for group in groups:
                for i in range(0, len(group), 4):
                    a, b = weights[row, unit], weights[row + 1, unit]
                    c, d = weights[row + 2, unit], weights[row + 3, unit]
                    for j in range(np.uint64(end - start)):
                        tag = np.uint64(start) + np.uint64(j)
                        hidden[j] += (a * group[i, tag] + b * group[i + 1, tag]) + (
                            c * group[i + 2, tag] + d * group[i + 3, tag]
                        )
                    row += 4
            for j in range(np.uint64(end - start)):
                tag = np.uint64(start) + np.uint64(j)
                offsets[tag] += output_weights[unit] * max(hidden[j], np.float32(0))
    return offsets
