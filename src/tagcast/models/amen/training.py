"""Trains AMEN's weights, with early stopping and warm starts."""

import math
import sys
import time
from copy import deepcopy

import numpy as np
import polars as pl
import torch

from tagcast.errors import TagcastError
from tagcast.models.amen.cell_state import CellState
from tagcast.models.amen.corpus import TrainingCorpus, filter_written_posts
from tagcast.models.amen.hardware import enable_determinism
from tagcast.models.amen.initialization import (
    initialize_network,
    initialize_word_embeddings,
    load_warm_start,
)
from tagcast.models.amen.network import AmenNetwork
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.amen.trainer import AmenTrainer
from tagcast.models.kernels.arrays import Times
from tagcast.models.weights import Tensors

LearningCurve = list[dict[str, float]]

_FINAL_RATE_FACTOR = 0.5  # applied to the learning rate for the pass over the validation split
_FULL_RATE_POST_COUNT = 10_000


def train_amen(
    training: pl.DataFrame,
    validation: pl.DataFrame,
    settings: AmenSettings,
    warm_start: Tensors | None = None,
) -> tuple[Tensors, Tensors, LearningCurve]:
    """Return the holdout weights, the final weights, and the metrics of each epoch.

    Args:
        training: A `POST` frame. The holdout weights are trained on it alone.
        validation: Later posts, possibly none. They select the epoch, and the final weights
            continue from the holdout weights with one pass over them.
        settings: The `amen` section of the parameters.
        warm_start: Earlier weights. They are ignored if they were trained on `validation`, have
            other shapes, or have not seen more than `settings.warm_share` of the posts.
    """
    training_posts = filter_written_posts(training, settings).tail(settings.max_posts)
    if training_posts["is_repost"].all():
        raise TagcastError("AMEN cannot be trained: no post in the training split has a hashtag")
    posts = pl.concat([training_posts, filter_written_posts(validation, settings)])
    corpus, training_end = TrainingCorpus(posts, settings), len(training_posts)
    with enable_determinism(settings):
        network = initialize_network(settings, corpus.create_vocabularies(training_end))
        start = _apply_warm_start(network, corpus, training_end, warm_start) if warm_start else None
        if start is None:
            initialize_word_embeddings(network, training)
        holdout, state, curve = _train_epochs(network, corpus, start, training_end)
        final = holdout
        if training_end < len(corpus):
            network = initialize_network(settings, corpus.create_vocabularies(len(corpus)))
            load_warm_start(network, holdout)
            rate = _get_learning_rate(settings, len(corpus) - training_end) * _FINAL_RATE_FACTOR
            trainer = AmenTrainer(network, corpus, rate)
            trainer.train_epoch(state, training_end, len(corpus))
            final = network.to_tensors()
    times = corpus.posts.times
    return holdout | _create_metadata(times[:training_end]), final | _create_metadata(times), curve


def _get_learning_rate(settings: AmenSettings, post_count: int) -> float:
    """Return the rate for a pass over `post_count` posts.

    The post memory is accurate before any training, and the noisy gradients of a short pass,
    which has small batches, would degrade it.
    """
    if not settings.has_post_memory:
        return settings.learning_rate
    return settings.learning_rate * math.sqrt(min(post_count / _FULL_RATE_POST_COUNT, 1))


def _create_metadata(post_times: Times) -> Tensors:
    return {"learned_until": post_times[-1:], "learned_posts": np.array([len(post_times)])}


def _apply_warm_start(
    network: AmenNetwork, corpus: TrainingCorpus, training_end: int, tensors: Tensors
) -> int | None:
    """Load `tensors` and return the index of the first post to train on, or None if unusable."""
    times, trained_until = corpus.posts.times, tensors["learned_until"][0]
    start = int(np.searchsorted(times[:training_end], trained_until, side="right"))
    start = min(start, training_end - 1)
    # An archive that was ingested later adds old posts that the weights have not seen.
    new_count = training_end - min(start, tensors["learned_posts"][0])
    has_validation = training_end < len(times)
    if trained_until >= times[training_end] if has_validation else trained_until > times[-1]:
        _log_progress("starting cold: the warm start has seen the validation split or later posts")
    elif new_count > network.settings.warm_share * training_end:
        _log_progress(
            f"starting cold: {new_count:,} of {training_end:,} posts are new to the warm start, "
            f"and amen.warm_share is {network.settings.warm_share}"
        )
    elif not load_warm_start(network, tensors):
        _log_progress("starting cold: the warm start does not match these settings")
    else:
        count = training_end - start
        _log_progress(f"starting warm, on the newest {count:,} of {training_end:,} posts")
        return start
    return None


def _train_epochs(
    network: AmenNetwork, corpus: TrainingCorpus, first_new_post: int | None, training_end: int
) -> tuple[Tensors, CellState, LearningCurve]:
    """Return the best epoch's weights, its cells at `training_end`, and each epoch's metrics.

    `first_new_post` is None for a cold start.
    """
    settings, start_time = network.settings, time.perf_counter()
    start = first_new_post or 0
    trainer = AmenTrainer(network, corpus, _get_learning_rate(settings, training_end - start))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(
        trainer.optimizer, settings.learning_rate_decay
    )
    curve: LearningCurve = []
    initial_state = trainer.build_state(start)
    best, best_epoch, best_quality = None, 0, (-np.inf, -np.inf)
    # Trained weights overfit posts that they see again, so a warm start makes a single pass.
    epoch_count = settings.epochs if first_new_post is None else 1
    for epoch in range(1, epoch_count + 1):
        state = deepcopy(initial_state)
        metrics = {"loss": trainer.train_epoch(state, start, training_end)}
        quality = (0.0, float(epoch))
        if training_end < len(corpus):
            loss, hits_at_5 = trainer.evaluate(deepcopy(state), training_end, len(corpus))
            metrics |= {"tuning_loss": loss, "tuning_hits_at_5": hits_at_5}
            quality = (hits_at_5, -loss)
        summary = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        _log_progress(f"epoch {epoch}: {summary} ({time.perf_counter() - start_time:.0f} s)")
        if not np.isfinite(metrics["loss"]):
            break
        curve.append({"epoch": epoch, **metrics})
        if quality > best_quality:
            best, best_epoch, best_quality = (network.to_tensors(), state), epoch, quality
        if epoch - best_epoch >= settings.patience:
            break
        scheduler.step()
    if not best:
        raise TagcastError(
            f"AMEN's training diverged: lower amen.learning_rate, which is {settings.learning_rate}"
        )
    return *best, curve


def _log_progress(message: str) -> None:
    print(f"AMEN: {message}", file=sys.stderr)
