"""Compares the models of both papers, their baselines and three common methods with fusion."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from tagcast.evaluation.experiments.results import (
    ExperimentResult,
    ResultRow,
    compare_variants,
    mark_hits,
)
from tagcast.evaluation.experiments.tasks import (
    EvaluationTask,
    ExperimentConfig,
    create_amen_task,
    create_pmhrec_task,
    create_single_author_tasks,
)
from tagcast.evaluation.metrics import WEIGHT
from tagcast.models.registry import EXPERIMENT_MODELS, get_model_class
from tagcast.text.drafts import create_natural_draft

_PUBLISHED_HITS = {  # Hits@1 and Hits@5 in AMEN's Table 2
    "ibm1": (0.2322, 0.3043),
    "topicwa": (0.3023, 0.3975),
    "tweet2vec": (0.3116, 0.4021),
    "lstm-attention": (0.3413, 0.4430),
    "tplda": (0.2737, 0.5359),
    "hmemn2n": (0.3843, 0.5460),
    "ntm": (0.4021, 0.5936),
    "amen": (0.4732, 0.6744),
}
_PMHREC_MODELS = ("hashtagger", "hashtag-lda", "pmhrec")
_COMMON_MODELS = ("popular", "recent", "bll", "neighbors", "fasttext", "fusion")
_REFERENCE = "fusion"
_MAX_SUGGESTIONS = 15


def compare_baselines(config: ExperimentConfig) -> ExperimentResult:
    """Return AMEN's Table 2 and PM-HRec's Figure 5b, for `config.models` or else all models."""
    for name in config.models:
        get_model_class(name)  # rejects an unknown name before anything is trained
    amen_tasks, pmhrec_tasks, method = _create_tasks(config)
    amen_names = [
        name
        for name in config.models or (*_PUBLISHED_HITS, *_COMMON_MODELS)
        if name not in _PMHREC_MODELS
    ]
    pmhrec_names = [
        name
        for name in config.models or (*_PMHREC_MODELS, *_COMMON_MODELS)
        if name not in _PUBLISHED_HITS
    ]
    rows = []
    pairs = {name: _evaluate_model(config, amen_tasks, name) for name in amen_names}
    for index, k in enumerate((1, 5)):
        published = {name: values[index] for name, values in _PUBLISHED_HITS.items()}
        rows += _compare_models(config, pairs, k, False, published)
    pairs = {name: _evaluate_model(config, pmhrec_tasks, name) for name in pmhrec_names}
    for k in (1, 5, _MAX_SUGGESTIONS):
        rows += _compare_models(config, pairs, k, True, {})
    finding = (
        "AMEN leads seven baselines in Hits@k (its Table 2), and PM-HRec leads Hashtagger+ and "
        "Hashtag-LDA in hit rate (its Figure 5b)"
    )
    method = f"protocol {config.protocol}; {method}; seeds: {config.seed_count}"
    return ExperimentResult("Baselines", finding, method, rows)


def _create_tasks(
    config: ExperimentConfig,
) -> tuple[dict[str, EvaluationTask], dict[str, EvaluationTask], str]:
    """Return the tasks of AMEN's table and of PM-HRec's, by name, and their description."""
    if config.protocol == "paper":
        amen, pmhrec = create_amen_task(config), create_pmhrec_task(config)
        method = f"Hits@k: {amen}; hit rate: {pmhrec}"
        return {"AMEN's split": amen}, {"PM-HRec's split": pmhrec}, method
    if config.protocol == "single-author":
        tasks = create_single_author_tasks(config)
        post_count = sum(len(task.test) for task in tasks.values())
        return tasks, tasks, f"the mean of {len(tasks)} authors; {post_count:,} test posts, live"
    task = replace(create_amen_task(config), natural_drafts=config.protocol == "natural-draft")
    return {"all authors": task}, {"all authors": task}, str(task)


def _evaluate_model(
    config: ExperimentConfig, tasks: Mapping[str, EvaluationTask], name: str
) -> list[pl.DataFrame]:
    """Return the test pairs of all `tasks` for each seed."""
    return [
        pl.concat(
            config.runs.load_or_run(name, label, seed, partial(_run_task, config, task, name, seed))
            for label, task in tasks.items()
        )
        for seed in range(config.seed_count)
    ]


def _run_task(config: ExperimentConfig, task: EvaluationTask, name: str, seed: int) -> pl.DataFrame:
    if task.natural_drafts and name in EXPERIMENT_MODELS:
        # A baseline learns from texts with the tags cut out, unless they are plain words already.
        text = pl.col("text").map_elements(create_natural_draft, pl.String)
        history, test = task.history.with_columns(text), task.test.with_columns(text)
        task = replace(task, history=history, test=test)
    state = task.train_model(name, config.get_seeded_settings(seed))
    return task.rank_test_pairs(state, name, _MAX_SUGGESTIONS)


def _compare_models(
    config: ExperimentConfig,
    pairs_by_model: Mapping[str, Sequence[pl.DataFrame]],
    k: int,
    by_post: bool,
    published: Mapping[str, float],
) -> list[ResultRow]:
    hits = {
        name: pl.concat(mark_hits(pairs, k, by_post) for pairs in seeds)
        for name, seeds in pairs_by_model.items()
    }
    if config.protocol == "single-author":
        weight = (1 / pl.len().over("user")).alias(WEIGHT)
        hits = {name: pairs.with_columns(weight) for name, pairs in hits.items()}
    measure, table = (f"hit rate at {k}", "PM-HRec") if by_post else (f"Hits@{k}", "AMEN")
    return compare_variants(measure, table, hits, hits.get(_REFERENCE), published)
