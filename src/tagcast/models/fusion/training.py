"""Trains fusion's networks on examples, and fits their calibration."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus
from tqdm import trange

from tagcast.models.amen.hardware import supports_bf16
from tagcast.models.fusion import ranker
from tagcast.models.fusion.examples import DraftForm, Examples
from tagcast.models.kernels.arrays import Scores
from tagcast.models.weights import Tensors

Curve = list[dict[str, float]]

# Relative to the ranking loss: the losses that make each output a probability.
_PROBABILITY_LOSS_WEIGHT, _TAGGING_LOSS_WEIGHT = 0.3, 0.5
_CUT_HEAD_WEIGHT, _GATE_LOSS_WEIGHT = 1.5, 0.5
_CALIBRATION_DEPTH, _CALIBRATION_PENALTY = 8, 20.0
_CHUNK_SIZE = 256


class Schedule(NamedTuple):
    """The settings of one training run."""

    epochs: int
    learning_rate: float
    batch_size: int
    weight_decay: float  # towards the initial weights
    seed: int


def train_network(
    network: Tensors, examples: Examples, schedule: Schedule
) -> tuple[Tensors, Curve]:
    """Return `network` trained on `examples`, whose features are overwritten, and its losses.

    The standardization of each feature that `network` ignores so far is fitted first.
    """
    if not examples.labels.any():
        return network, []
    network = network | _fit_standardization(network, examples)
    for chunk in examples.features.split(_CHUNK_SIZE):
        chunk.copy_(torch.from_numpy(ranker.standardize_features(network, chunk.float().numpy())))
    trained_keys = [key for key in network if key not in ranker.STANDARDIZATION_KEYS]
    initial = {key: torch.from_numpy(network[key]) for key in trained_keys}
    deltas = {key: torch.zeros_like(value, requires_grad=True) for key, value in initial.items()}
    example_count = len(examples.labels)
    optimizer = torch.optim.AdamW(deltas.values(), weight_decay=schedule.weight_decay, fused=True)
    step_count = schedule.epochs * -(-example_count // schedule.batch_size)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, schedule.learning_rate, total_steps=step_count + 10, pct_start=0.1
    )
    generator = torch.Generator().manual_seed(schedule.seed)
    dtype = torch.bfloat16 if supports_bf16(examples.features.device) else torch.float32
    curve = []
    for epoch in trange(schedule.epochs, desc="fusion", unit="epoch", delay=2, disable=None):
        total_loss = 0.0
        for rows in torch.randperm(example_count, generator=generator).split(schedule.batch_size):
            batch = Examples._make(tensor[rows] for tensor in examples)
            weights = {key: (initial[key] + delta).to(dtype) for key, delta in deltas.items()}
            outputs = ranker.compute_logits(
                weights, batch.features.to(dtype), batch.is_valid, torch
            )
            loss = _compute_loss(ranker.Logits._make(part.float() for part in outputs), batch)
            optimizer.zero_grad()
            (loss / len(rows)).backward()
            torch.nn.utils.clip_grad_norm_(deltas.values(), 10.0)
            optimizer.step()
            scheduler.step()
            total_loss += loss.item()
        curve.append({"epoch": epoch + 1, "loss": total_loss / example_count})
    trained = {key: (initial[key] + delta).detach().numpy() for key, delta in deltas.items()}
    return network | trained, curve


def predict_examples(network: Tensors, examples: Examples) -> tuple[Tensor, Tensor]:
    """Return the logits (N, C) and the tagging logits (N,) of `network` on raw `examples`."""
    outputs = [
        ranker.predict_logits(network, features.float().numpy(), is_valid.numpy())
        for features, is_valid in zip(
            examples.features.split(_CHUNK_SIZE), examples.is_valid.split(_CHUNK_SIZE), strict=True
        )
    ]
    logits, tagging_logits = map(np.concatenate, zip(*outputs, strict=True))
    return torch.from_numpy(logits), torch.from_numpy(tagging_logits)


def fit_calibration(network: Tensors, examples: Examples, initial: Scores) -> Scores:
    """Return the calibration of `network` on natural drafts, with an L2 penalty from `initial`."""
    if not examples.labels.any():
        return initial
    logits, tagging_logits = predict_examples(network, examples)
    top_columns = logits.topk(_CALIBRATION_DEPTH).indices
    labels, is_valid = (
        examples.labels.gather(1, top_columns),
        examples.is_valid.gather(1, top_columns),
    )
    start = torch.tensor(initial)
    calibration = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([calibration], max_iter=50, line_search_fn="strong_wolfe")

    def evaluate_loss() -> Tensor:
        optimizer.zero_grad()
        calibrated, tagging = ranker.calibrate_logits(calibration, logits, tagging_logits, torch)
        loss = _compute_probability_loss(
            calibrated.gather(1, top_columns), labels, is_valid, examples.tag_counts > 0
        )
        loss = loss + _compute_tagging_loss(tagging, examples)
        loss = loss + _CALIBRATION_PENALTY * (calibration - start).square().sum()
        loss.backward()
        return loss

    optimizer.step(evaluate_loss)
    return calibration.detach().numpy()


def _fit_standardization(network: Tensors, examples: Examples) -> Tensors:
    """Choose each ignored feature's offset, and the mean and scale of its logarithm."""
    is_fixed = (network["scale"] != 0) & network["output"].any()
    if is_fixed.all():
        return {}
    step = max(1, len(examples.labels) // 3000)
    sample = examples.features[::step][examples.is_valid[::step]].float()
    typical = sample.where(sample > 1e-6, torch.nan).nanquantile(0.3, dim=0).nan_to_num(1.0)
    # Far from zero a logarithm is nearly linear, which suits a feature that can be negative.
    is_signed = (sample < 0).any(0)
    offset = torch.where(is_signed, 20 * sample.abs().amax(0) + 1, typical)
    logs = (sample + offset).log()
    deviation = logs.std(0, correction=0).clamp(min=torch.where(is_signed, 1e-3, 0.25))
    fitted = zip(ranker.STANDARDIZATION_KEYS, (offset, logs.mean(0), 1 / deviation), strict=True)
    return {key: np.where(is_fixed, network[key], values.numpy()) for key, values in fitted}


def _compute_loss(logits: ranker.Logits, batch: Examples) -> Tensor:
    """The heads are conditional on the post having a tag, so untagged posts do not train them."""
    is_natural = (batch.forms != DraftForm.CUT) & (batch.tag_counts > 0)
    gate_losses = softplus(logits.gate) * is_natural + softplus(-logits.gate) * batch.cut_weights
    return (
        _compute_head_loss(logits.natural, batch, is_natural)
        + _CUT_HEAD_WEIGHT * _compute_head_loss(logits.cut, batch, batch.cut_weights > 0)
        + _GATE_LOSS_WEIGHT * gate_losses.sum()
        + _TAGGING_LOSS_WEIGHT * _compute_tagging_loss(logits.tagging, batch)
    )


def _compute_head_loss(logits: Tensor, batch: Examples, is_included: Tensor) -> Tensor:
    # Each true tag competes in a softmax with all the false ones, but not with other true ones.
    negatives = logits.where(~batch.labels, ranker.PADDING_LOGIT).logsumexp(1, keepdim=True)
    ranking_loss = (softplus(negatives - logits) * (batch.labels & is_included[:, None])).sum()
    probability_loss = _compute_probability_loss(logits, batch.labels, batch.is_valid, is_included)
    return ranking_loss + _PROBABILITY_LOSS_WEIGHT * probability_loss


def _compute_probability_loss(
    logits: Tensor, labels: Tensor, is_valid: Tensor, is_included: Tensor
) -> Tensor:
    weights = (is_valid & is_included[:, None]).float()
    return binary_cross_entropy_with_logits(logits, labels.float(), weights, reduction="sum")


def _compute_tagging_loss(tagging_logits: Tensor, batch: Examples) -> Tensor:
    labels = (batch.tag_counts > 0).float()
    return binary_cross_entropy_with_logits(
        tagging_logits, labels, batch.tagging_weights, reduction="sum"
    )
