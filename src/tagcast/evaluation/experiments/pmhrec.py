"""The experiments of PM-HRec's section V. Most of its results were published only as plots."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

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
    count_tags,
    create_pmhrec_task,
    restrict_tags,
)
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.models.weights import Weights

PMHREC, HASHTAGGER, LDA = "PM-HRec", "Hashtagger+", "Hashtag-LDA"
_MODEL_NAMES = {PMHREC: "pmhrec", HASHTAGGER: "hashtagger", LDA: "hashtag-lda"}
_MAX_SUGGESTIONS = 15
_DRAFTS_PER_BATCH = 10_000
_SIZE_FRACTIONS = (0.1, 0.25, 0.5, 1.0)
# Table 4: the keywords of each topic, and the two best tags of each model.
_PUBLISHED_CASES = {
    "pharmacy health": {
        PMHREC: ("#Healthcare", "#Food"),
        HASHTAGGER: ("#Healthcare", "#Hospitality"),
        LDA: ("#Healthcare", "#Nursing"),
    },
    "movies cinema": {
        PMHREC: ("#Movies", "#Western"),
        HASHTAGGER: ("#Movies", "#Horrormovies"),
        LDA: ("#Movies", "#Geek"),
    },
    "baseball game coach": {
        PMHREC: ("#Sport", "#afl15"),
        HASHTAGGER: ("#Sport", "#NBA"),
        LDA: ("#Sport", "#BlueJays"),
    },
}

StateGetter = Callable[[str, int], ModelState]  # from a model's title and a seed


def run_k_sweep(config: ExperimentConfig) -> ExperimentResult:
    """Vary `pmhrec.k`, the number of patterns (Figure 4)."""
    finding = "the hit rate rises from k = 100 to 800, and then stays level (Figure 4)"
    return _sweep_setting(config, "k", (100, 200, 400, 600, 800, 1000), finding)


def run_gamma_sweep(config: ExperimentConfig) -> ExperimentResult:
    """Vary `pmhrec.gamma`, the similarity threshold (Figure 4)."""
    finding = "the hit rate rises from γ = 0.1 to 0.3, and then falls (Figure 4)"
    return _sweep_setting(config, "gamma", (0.1, 0.2, 0.3, 0.5, 0.7, 1.0), finding)


def run_tag_count_sweep(config: ExperimentConfig) -> ExperimentResult:
    """Train on only the most frequent tags; test posts retain all tags (Figures 5a and 5d)."""
    full_task, rows = _create_frozen_task(config), []
    all_tags = count_tags(full_task.history)["tag"]
    for count in sorted({max(1, int(len(all_tags) * fraction)) for fraction in _SIZE_FRACTIONS}):
        task = replace(full_task, history=restrict_tags(full_task.history, all_tags.head(count)))
        variant, get_state = f"{count:,} tags", cache(partial(_train_model, config, task))
        pairs = _rank_models(config, task, variant, get_state)
        rows += _compare_with_lda(config, variant, pairs, _get_cutoff(config))
        for model in _MODEL_NAMES:
            rows.append(ResultRow("size, MB", model, variant, _measure_size(get_state(model, 0))))
    finding = (
        "from 1,000 to 10,000 tags, PM-HRec's hit rate rises while Hashtag-LDA's falls, and "
        "PM-HRec takes 1,244 MB against Hashtag-LDA's 300 (Figures 5a and 5d)"
    )
    rows.sort(key=lambda row: (row.measure, row.model))
    return _create_result(config, full_task, "number of tags", finding, rows)


def run_suggestion_count_sweep(config: ExperimentConfig) -> ExperimentResult:
    """Compare the models at 1 to 10 suggestions (Figure 5b)."""
    task, rows = _create_frozen_task(config), []
    pairs = _rank_models(config, task, "all tags", partial(_train_model, config, task))
    for count in range(1, 11):
        comparison = _compare_with_lda(config, f"k = {count}", pairs, count)
        rows += [row._replace(measure=_get_measure_name(config, "k")) for row in comparison]
    finding = "PM-HRec is ahead of both baselines at each of 1 to 10 suggestions (Figure 5b)"
    rows.sort(key=lambda row: row.model)
    return _create_result(config, task, "number of suggestions", finding, rows)


def measure_runtime(config: ExperimentConfig) -> ExperimentResult:
    """Measure each model's CPU time on batches of several sizes (Figure 5c)."""
    task, rows = _create_frozen_task(config), []
    drafts, measure = task.get_drafts(), "CPU seconds for 1M drafts"
    for name, model in _create_suggesters(config, task).items():
        model.suggest_tags(drafts.head(1), _MAX_SUGGESTIONS)  # loads the compiled code
        published = 102.0 if name == PMHREC else "over 400"
        for fraction in _SIZE_FRACTIONS:
            count = max(1, int(4 * len(drafts) * fraction))
            batch = drafts.sample(count, with_replacement=True, seed=0)
            start_time = time.process_time()
            model.suggest_tags(batch, _MAX_SUGGESTIONS)
            seconds = (time.process_time() - start_time) / count * 1e6
            rows.append(ResultRow(measure, name, f"{count:,} drafts", seconds, published=published))
    finding = "PM-HRec answers 1M drafts in 102 s, and the baselines in over 400 s (Figure 5c)"
    return _create_result(config, task, "run time", finding, rows)


def run_case_study(config: ExperimentConfig) -> ExperimentResult:
    """List each model's two best tags for each of `config.topics` (Table 4)."""
    task, rows = _create_frozen_task(config), []
    suggesters = _create_suggesters(config, task)
    for topic in config.topics or _PUBLISHED_CASES:
        for model, suggester in suggesters.items():
            scores = {item.tag: item.score for item in suggester.suggest(topic, k=2)}
            published_tags = _PUBLISHED_CASES.get(topic, {}).get(model, (None, None))
            for (tag, score), published in zip(scores.items(), published_tags, strict=False):
                measure = f"score for {topic}"
                rows.append(ResultRow(measure, model, f"#{tag}", score, published=published))
    finding = "PM-HRec's two best tags for a topic are more specific than the baselines' (Table 4)"
    return _create_result(config, task, "case study", finding, rows)


def _sweep_setting(
    config: ExperimentConfig, key: str, values: Sequence[float], finding: str
) -> ExperimentResult:
    task, configured = create_pmhrec_task(config), getattr(config.settings.pmhrec, key)
    hits, cutoff = {}, _get_cutoff(config)

    def run_variant(value: float) -> pl.DataFrame:
        return _rank_pmhrec(config, task, _build_state(config, task, **{key: value}))

    for value in sorted({*values, configured}):
        variant = f"{key} = {value}"
        pairs = config.runs.load_or_run("pmhrec", variant, 0, partial(run_variant, value))
        hits[variant] = mark_hits(pairs, cutoff, config.protocol == "paper")
    reference = hits[f"{key} = {configured}"]
    rows = compare_variants(_get_measure_name(config, cutoff), PMHREC, hits, reference)
    return _create_result(config, task, key, finding, rows)


def _create_frozen_task(config: ExperimentConfig) -> EvaluationTask:
    """Hashtag-LDA has no online updates, so PM-HRec is frozen when it is compared with it."""
    return replace(create_pmhrec_task(config), live=False)


def _build_state(config: ExperimentConfig, task: EvaluationTask, **overrides: Any) -> ModelState:
    if config.protocol == "paper":
        overrides["best_pattern_only"] = True
    settings = ModelSettings(pmhrec=config.settings.pmhrec.model_copy(update=overrides))
    return ModelState.build(Weights(settings), task.history, ["pmhrec"])


def _rank_pmhrec(config: ExperimentConfig, task: EvaluationTask, state: ModelState) -> pl.DataFrame:
    if config.protocol == "tagcast":
        return task.rank_test_pairs(state, "pmhrec", _MAX_SUGGESTIONS)
    # The paper scores only the best pattern's tags, not the popular tags that pad a short list.
    suggester, suggestions = Suggester(state, "pmhrec"), []
    for drafts in task.get_drafts().iter_slices(_DRAFTS_PER_BATCH):
        texts, users = drafts["text"].to_list(), drafts["user"].to_list()
        times = drafts["at"].dt.epoch("s").cast(pl.Float64).to_numpy()
        ranking = suggester.rank(texts, users, times, _MAX_SUGGESTIONS)
        for row, count in enumerate((ranking.scores > 0).sum(1)):
            suggestions.append(suggester.get_tag_names(ranking, row)[:count])
    return task.rank_suggestions(pl.Series(suggestions, dtype=pl.List(pl.String)))


def _train_model(
    config: ExperimentConfig, task: EvaluationTask, model: str, seed: int
) -> ModelState:
    if model == PMHREC:
        return _build_state(config, task)
    return task.train_model(_MODEL_NAMES[model], config.get_seeded_settings(seed))


def _create_suggesters(config: ExperimentConfig, task: EvaluationTask) -> dict[str, Suggester]:
    return {
        model: Suggester(_train_model(config, task, model, 0), name)
        for model, name in _MODEL_NAMES.items()
    }


def _measure_size(state: ModelState) -> float:
    """Return the size of the checkpoint and the weights of `state`, in MB."""
    with TemporaryDirectory(prefix="tagcast-") as directory:
        state.save(Path(directory))
        state.weights.save(Path(directory) / "weights")
        return sum(file.stat().st_size for file in Path(directory).rglob("*.*")) / 1e6


def _rank_models(
    config: ExperimentConfig, task: EvaluationTask, variant: str, get_state: StateGetter
) -> dict[str, list[pl.DataFrame]]:
    """Return the test pairs of each model, for each seed."""

    def run_model(model: str, seed: int) -> pl.DataFrame:
        if model == PMHREC:
            return _rank_pmhrec(config, task, get_state(model, seed))
        return task.rank_test_pairs(get_state(model, seed), _MODEL_NAMES[model], _MAX_SUGGESTIONS)

    return {
        model: [
            config.runs.load_or_run(name, variant, seed, partial(run_model, model, seed))
            for seed in range(config.seed_count)
        ]
        for model, name in _MODEL_NAMES.items()
    }


def _compare_with_lda(
    config: ExperimentConfig,
    variant: str,
    pairs_by_model: dict[str, list[pl.DataFrame]],
    cutoff: int,
) -> list[ResultRow]:
    by_post, measure = config.protocol == "paper", _get_measure_name(config, cutoff)
    hits = {
        model: pl.concat(mark_hits(pairs, cutoff, by_post) for pairs in seeds)
        for model, seeds in pairs_by_model.items()
    }
    return [
        row
        for model in hits
        for row in compare_variants(measure, model, {variant: hits[model]}, hits[LDA])
    ]


def _get_cutoff(config: ExperimentConfig) -> int:
    return _MAX_SUGGESTIONS if config.protocol == "paper" else 5


def _get_measure_name(config: ExperimentConfig, cutoff: int | str) -> str:
    return f"hit rate at {cutoff}" if config.protocol == "paper" else f"Hits@{cutoff}"


def _create_result(
    config: ExperimentConfig, task: EvaluationTask, title: str, finding: str, rows: list[ResultRow]
) -> ExperimentResult:
    method = f"preset {config.settings.pmhrec.preset}; {task}"
    return ExperimentResult(f"PM-HRec: {title}", finding, method, rows)
