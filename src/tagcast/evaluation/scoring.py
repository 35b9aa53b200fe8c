"""Scores one release's weights on a window of posts, from the posts before it."""

from collections.abc import Iterable
from datetime import timedelta

import polars as pl

from tagcast.evaluation.replay import replay_posts
from tagcast.models.registry import RELEASE_MODELS
from tagcast.models.state import ModelState, StateBuilder
from tagcast.models.suggester import WEEK
from tagcast.models.weights import Weights


def score_window(
    weights: Weights,
    best: str,
    earlier: pl.DataFrame,
    window: pl.DataFrame,
    models: Iterable[str] = RELEASE_MODELS,
    live: bool = True,
    period: timedelta = WEEK,
    build_state: StateBuilder = ModelState.build,
) -> pl.DataFrame:
    """Return the frame of `replay_posts` for `window`, from the state after `earlier`.

    If the model `best` is among `models`, its ranks are repeated in a column "best".
    """
    models = list(models)
    pairs = replay_posts(build_state(weights, earlier, models), window, models, live, period)
    return pairs.with_columns(best=best) if best in models else pairs
