"""Calibrates fusion, and selects a release's best model on posts that nothing was fitted to."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from tagcast.evaluation.replay import replay_posts
from tagcast.models.batch import filter_originals
from tagcast.models.fusion.fine_tuning import calibrate_ranker
from tagcast.models.registry import RELEASE_MODELS
from tagcast.models.state import ModelState
from tagcast.models.suggester import WEEK
from tagcast.models.weights import Tensors

_CALIBRATION_SHARE = 0.7  # of the validation split; the rest selects the best model
_MIN_LEAD_IN_STANDARD_ERRORS = 2


class SelectionResult(NamedTuple):
    """What `calibrate_and_select` returns."""

    fusion: Tensors
    best: str
    hits_at_5: dict[str, float]  # of each model; empty if there was no post to select on


def calibrate_and_select(
    state: ModelState, fusion: Tensors, validation: pl.DataFrame, period: timedelta = WEEK
) -> SelectionResult:
    """Calibrate `fusion` on the start of `validation`, and compare all models on the rest.

    `state` holds every release model after the training posts, and observes `validation`. Neither
    its weights nor PM-HRec's patterns may have been fitted to `validation`.
    """
    validation = filter_originals(validation)
    split = round(len(validation) * _CALIBRATION_SHARE)
    fusion = calibrate_ranker(state, fusion, validation[:split])
    ranks = replay_posts(state, validation[split:], list(RELEASE_MODELS), period=period)
    hits = ranks.select(pl.col(*RELEASE_MODELS).le(5).fill_null(False))
    hit_rates = {} if hits.is_empty() else hits.mean().row(0, named=True)
    return SelectionResult(fusion, choose_best(hits), hit_rates)


def choose_best(hits: pl.DataFrame) -> str:
    """Return "fusion", unless another model leads it by two standard errors of a sign test.

    Args:
        hits: A Boolean column for each model, with a row for each (post, tag) pair.
    """
    best = max(reversed(RELEASE_MODELS), key=lambda model: hits[model].sum())
    leads = hits[best].to_numpy().astype(int) - hits["fusion"].to_numpy()
    return (
        best
        if leads.sum() > _MIN_LEAD_IN_STANDARD_ERRORS * np.count_nonzero(leads) ** 0.5
        else "fusion"
    )
