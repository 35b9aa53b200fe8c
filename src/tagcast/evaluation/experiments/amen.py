"""The experiments of AMEN's section 3.4."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import polars as pl

from tagcast.evaluation.experiments.results import ExperimentResult, compare_variants, mark_hits
from tagcast.evaluation.experiments.tasks import (
    CREATED_AT,
    EvaluationTask,
    ExperimentConfig,
    create_amen_task,
)
from tagcast.models.amen.corpus import filter_written_posts
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.amen.training import train_amen
from tagcast.models.batch import filter_tagged_originals
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.weights import Weights

Variants = dict[str, dict[str, Any]]  # the settings that each variant overrides
PublishedHits = Mapping[str, tuple[float, float]]  # Hits@1 and Hits@5 of each variant

_PUBLISHED_AMEN = (0.4732, 0.6744)
_VALIDATION_SHARE = 0.1
_HISTORY_PERCENTAGES = (0, 20, 40, 60, 80, 100)


def run_ablation(config: ExperimentConfig) -> ExperimentResult:
    """Remove each component of the model (Table 2)."""
    published = {
        "AMEN": _PUBLISHED_AMEN,
        "without hashtag history": (0.4251, 0.6237),
        "without the out-of-memory gate": (0.4372, 0.6414),
        "plain NTM": (0.4021, 0.5936),
        "last five posts": (0.3843, 0.5460),  # HMemN2N
    }
    finding = "hashtag history, the out-of-memory gate and a long history each help (Table 2)"
    variants = get_ablation_variants(config.settings.amen)
    return _compare_settings(config, "AMEN: ablation", finding, variants, "AMEN", published)


def get_ablation_variants(settings: AmenSettings) -> Variants:
    """Return the paper's variants, and one for each further component that `settings` enables."""
    cells = {"memory": settings.memory if settings.has_cells else "adaptive", "habits": False}
    untagged_cells = cells | {"written_tags": "words", "out_of_memory_gate": False}
    variants: Variants = {
        "AMEN": {},
        "without hashtag history": cells | {"written_tags": "none"},
        "without the out-of-memory gate": {"out_of_memory_gate": False},
        "plain NTM": untagged_cells | {"similarity": "cosine", "write_gate": False},
        "last five posts": untagged_cells | {"memory": "latest", "cells": 5},
        "no memory": {"memory": "none"},
    }
    if settings.has_post_memory:
        variants["the paper's cells"] = cells
        variants["without shared posts"] = {"shared_posts": 0}
    if settings.habits:
        variants |= {"habits only": {"memory": "habits"}, "without habits": {"habits": False}}
    if settings.trends:
        variants["without trends"] = {"trends": False}
    return variants


def run_filter_sweep(config: ExperimentConfig) -> ExperimentResult:
    """Vary `amen.filters` from 50% to 125% of its value (Table 3)."""
    filter_count = config.settings.amen.filters
    counts = [max(1, filter_count * quarters // 4) for quarters in (2, 3, 4, 5)]
    published = [(0.4454, 0.6628), (0.4663, 0.6768), _PUBLISHED_AMEN, (0.4500, 0.6637)]
    return _compare_settings(
        config,
        "AMEN: filters for each n-gram size",
        "at 100, 150, 200 and 250 filters, quality changes little, and falls past 200 (Table 3)",
        {str(count): {"filters": count} for count in counts},
        str(filter_count),
        dict(zip(map(str, counts), published, strict=True)),
    )


def run_cell_sweep(config: ExperimentConfig) -> ExperimentResult:
    """Vary `amen.cells` (Table 4). Settings without cells get the paper's."""
    settings = config.settings.amen
    memory = settings.memory if settings.has_cells else "adaptive"
    counts = sorted({2, 3, 5, 7, settings.cells})
    return _compare_settings(
        config,
        "AMEN: memory size",
        "3 and 5 cells do better than 2 and 7 (Table 4)",
        {str(count): {"memory": memory, "cells": count} for count in counts},
        str(settings.cells),
        {"2": (0.4483, 0.6683), "3": (0.4698, 0.6757), "5": _PUBLISHED_AMEN, "7": (0.4555, 0.6674)},
    )


def run_history_sweep(config: ExperimentConfig) -> ExperimentResult:
    """Build the memory from only the newest part of each author's posts (Figure 2)."""
    task = create_amen_task(config)
    pairs_by_variant: dict[str, list[pl.DataFrame]] = {}
    for seed in range(config.seed_count):
        get_weights = cache(partial(_train_weights, config, task, {}, seed))
        for percentage in _HISTORY_PERCENTAGES:
            name = f"latest {percentage}%"
            run = partial(_evaluate_weights, get_weights, task, percentage)
            pairs = config.runs.load_or_run("amen", name, seed, run)
            pairs_by_variant.setdefault(name, []).append(pairs)
    finding = "quality rises with the share of history, and more slowly as it grows (Figure 2)"
    title, reference = "AMEN: portion of history", "latest 100%"
    published = {reference: _PUBLISHED_AMEN}
    return _create_result(config, task, title, finding, pairs_by_variant, reference, published)


def _compare_settings(
    config: ExperimentConfig,
    title: str,
    finding: str,
    variants: Variants,
    reference: str,
    published: PublishedHits,
) -> ExperimentResult:
    task = create_amen_task(config)
    pairs_by_variant: dict[str, list[pl.DataFrame]] = {name: [] for name in variants}
    for name, overrides in variants.items():
        for seed in range(config.seed_count):
            get_weights = partial(_train_weights, config, task, overrides, seed)
            run = partial(_evaluate_weights, get_weights, task)
            pairs_by_variant[name].append(config.runs.load_or_run("amen", name, seed, run))
    return _create_result(config, task, title, finding, pairs_by_variant, reference, published)


def _train_weights(
    config: ExperimentConfig, task: EvaluationTask, overrides: dict[str, Any], seed: int
) -> Weights:
    times = filter_tagged_originals(task.history)["created_at"]
    is_training = times[int((len(times) - 1) * (1 - _VALIDATION_SHARE))] >= CREATED_AT
    training, validation = task.history.filter(is_training), task.history.filter(~is_training)
    settings = config.get_seeded_settings(seed).amen.model_copy(update=overrides)
    return Weights(ModelSettings(amen=settings), amen=train_amen(training, validation, settings)[1])


def _evaluate_weights(
    get_weights: Callable[[], Weights], task: EvaluationTask, history_percentage: int = 100
) -> pl.DataFrame:
    """Rank the test pairs, with the newest `history_percentage` of each author's posts."""
    weights = get_weights()
    posts = filter_written_posts(task.history, weights.settings.amen)
    later_post_count = (pl.len() - 1 - pl.int_range(pl.len())).over("user")
    is_retained = 100 * later_post_count < history_percentage * pl.len().over("user")
    # Older posts move to a placeholder author, so that the tag set and the trends are unchanged.
    user = pl.when(is_retained).then("user").otherwise(pl.lit("\0") + pl.col("user"))
    state = ModelState.build(weights, posts.with_columns(user=user, is_repost=False), ["amen"])
    return task.rank_test_pairs(state, "amen", 5)


def _create_result(
    config: ExperimentConfig,
    task: EvaluationTask,
    title: str,
    finding: str,
    pairs_by_variant: Mapping[str, list[pl.DataFrame]],
    reference: str,
    published: PublishedHits,
) -> ExperimentResult:
    rows = []
    for index, k in enumerate((1, 5)):
        hits = {name: mark_hits(pl.concat(seeds), k) for name, seeds in pairs_by_variant.items()}
        published_hits = {name: values[index] for name, values in published.items()}
        rows += compare_variants(f"Hits@{k}", "AMEN", hits, hits[reference], published_hits)
    method = f"preset {config.settings.amen.preset}; {task}; seeds: {config.seed_count}"
    return ExperimentResult(title, finding, method, rows)
