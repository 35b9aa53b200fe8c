"""The release gate: tests whether a candidate may replace the champion."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tagcast.evaluation.metrics import SLICES, WEIGHT, estimate_difference, is_hit
from tagcast.evaluation.splits import get_max_author_share
from tagcast.releases.records import Check, Interval, Verdict
from tagcast.releases.settings import GateSettings

NO_REGRESSION = "no_regression"
# The candidate's rank columns that are compared with the champion's.
COMPARED_MODELS = ("best", "amen", "pmhrec")
_BASELINE = "recent"
# An author's total weight is never reduced below this many pairs.
_MIN_AUTHOR_CAP = 50
# A window distinguishes models only if they differ on at least this many pairs.
_MIN_DISCRIMINATING_PAIRS = 5
# With no event in n trials, the upper 97.5% bound on its rate is this divided by n.
_ZERO_EVENT_BOUND = 3.69


class GateResult(NamedTuple):
    """The gate's verdict, its reason as a phrase, and every check."""

    verdict: Verdict
    reason: str
    checks: list[Check]


def create_basic_check(name: str, problems: Sequence[str], success_detail: str) -> Check:
    """Return a check that has failed if there are `problems`."""
    detail = "; ".join(problems) or success_detail
    return Check(name=name, status="failed" if problems else "passed", detail=detail)


def join_champion_ranks(candidate: pl.DataFrame, champion: pl.DataFrame) -> pl.DataFrame:
    """Join two replays of the same posts; the champion's columns get the prefix `champion_`."""
    return candidate.hstack(champion.select(pl.col(COMPARED_MODELS).name.prefix("champion_")))


def evaluate_gate(
    basic_checks: list[Check],
    pairs: pl.DataFrame | None,
    undecided_periods: int,
    settings: GateSettings,
    completes_erasure: bool = False,
) -> GateResult:
    """Compare the candidate with the champion and the baseline, and return the verdict.

    Args:
        basic_checks: The results of the checks that need no comparison.
        pairs: The output of `join_champion_ranks`; the candidate's ranks alone if the champion
            cannot be scored; None if there is no champion.
        undecided_periods: The number of consecutive undecided periods before this one.
        completes_erasure: Only a promotion removes erased posts from production's weights, and
            more evidence may never arrive. Then a candidate need only not be shown to be worse.
    """
    checks = basic_checks + ([] if pairs is None else _run_comparisons(pairs, settings))
    failed = [check for check in checks if check.status == "failed"]
    failure_reason = "; ".join(f"{check.name}: {check.detail}" for check in failed)
    if pairs is None:
        verdict: Verdict = "rejected" if failed else "promoted"
        return GateResult(verdict, failure_reason or "the first release", checks)

    main_check = next(check for check in checks if check.name == NO_REGRESSION)
    difference = main_check.difference
    if not failed:
        reason = main_check.detail
        if difference and round(difference.estimate, 3) < 0:
            reason += f"; the loss is within the margin of {settings.margin}"
        return GateResult("promoted", reason, checks)
    if failed != [main_check] or (difference and difference.high < 0):
        return GateResult("rejected", failure_reason, checks)

    if completes_erasure and (pairs.is_empty() or pairs.select(is_hit("best").sum()).item()):
        reason = (
            "the champion's weights predate an erasure, and the candidate is not shown to be "
            f"worse, on only {len(pairs):,} pairs"
        )
        return GateResult("promoted", reason, checks)
    if undecided_periods >= settings.patience and difference and _is_no_lower(pairs, difference):
        reason = (
            f"{undecided_periods} periods in a row were undecided, and the estimate is no lower "
            f"than the champion's, on only {len(pairs):,} pairs"
        )
        return GateResult("promoted", reason, checks)
    return GateResult("undecided", failure_reason, checks)


def add_author_weights(pairs: pl.DataFrame) -> pl.DataFrame:
    """Add the column `WEIGHT`, in (0, 1], which caps each author's share of the total weight.

    >>> pairs = pl.DataFrame({"user": ["a"] * 800 + ["b"] * 200})
    >>> add_author_weights(pairs)[WEIGHT].unique(maintain_order=True).to_list()
    [0.25, 1.0]
    """
    counts = np.sort(pairs["user"].value_counts()["count"].to_numpy().astype(np.float64))[::-1]
    max_share = get_max_author_share(len(counts))
    cap = counts[0]
    # With the n largest authors at the cap, it solves cap = max_share * (n * cap + remainder).
    for capped_count, count in enumerate(counts):
        cap = max_share * counts[capped_count:].sum() / max(1 - max_share * capped_count, 1e-9)
        if count <= cap:
            break
    weight = max(cap, _MIN_AUTHOR_CAP) / pl.len().over("user")
    return pairs.with_columns(weight.clip(upper_bound=1).alias(WEIGHT))


def _run_comparisons(pairs: pl.DataFrame, settings: GateSettings) -> list[Check]:
    def check_not_worse(name: str, subset: pl.DataFrame, model: str, reference: str) -> Check:
        if len(subset) < settings.min_slice_pairs:
            detail = f"{len(subset)} pairs are too few"
            return Check(name=name, status="skipped", detail=detail, pairs=len(subset))
        check, difference = _compare_models(name, add_author_weights(subset), model, reference)
        margin = 0 if reference == _BASELINE else settings.slice_margin
        return _fail_check(check, "significantly worse") if difference.high < -margin else check

    baseline_check = check_not_worse("floor", pairs, "best", _BASELINE)
    if "champion_best" not in pairs.columns:
        detail = "the champion cannot be scored, so the baseline check decides"
        check = Check(name=NO_REGRESSION, status="skipped", detail=detail, pairs=len(pairs))
        if len(pairs) and not _has_discriminating_ranks(pairs):
            check = _fail_check(check, "but the window cannot tell models apart")
        return [baseline_check, check]
    return [
        baseline_check,
        _check_non_inferiority(pairs, settings),
        *(check_not_worse(name, pairs, name, f"champion_{name}") for name in COMPARED_MODELS[1:]),
        *(
            check_not_worse(name, pairs.filter(predicate), "best", "champion_best")
            for name, predicate in SLICES.items()
        ),
    ]


def _check_non_inferiority(pairs: pl.DataFrame, settings: GateSettings) -> Check:
    if pairs.is_empty():
        detail = "no post is newer than what both releases learned from"
        return Check(name=NO_REGRESSION, status="failed", detail=detail, pairs=0)
    pairs = add_author_weights(pairs)
    check, difference = _compare_models(NO_REGRESSION, pairs, "best", "champion_best")
    if _count_discriminating_pairs(pairs, is_hit) < _MIN_DISCRIMINATING_PAIRS:
        return _fail_check(check, "but the window cannot tell models apart")
    if _get_effective_size(pairs) < settings.min_pairs:
        return _fail_check(check, f"{settings.min_pairs} pairs of equal weight are needed")
    if not difference.low > -settings.margin:
        return _fail_check(check, f"the lower bound is not above -{settings.margin}")
    return check


def _compare_models(
    name: str, pairs: pl.DataFrame, model: str, reference: str
) -> tuple[Check, Interval]:
    """Return a passed check with the weighted Hits@5 of both rank columns, and their difference."""
    estimate, low, high = estimate_difference(pairs, model, reference)
    # A bootstrap interval has zero width if the models agree on every pair.
    min_radius = _ZERO_EVENT_BOUND / _get_effective_size(pairs)
    low, high = max(min(low, estimate - min_radius), -1), min(max(high, estimate + min_radius), 1)
    difference = Interval(estimate=estimate, low=low, high=high)
    model_rate = _compute_weighted_mean(pairs, is_hit(model))
    reference_rate = _compute_weighted_mean(pairs, is_hit(reference))
    reference_name = "the baseline's" if reference == _BASELINE else "the champion's"
    check = Check(
        name=name,
        status="passed",
        detail=(
            f"Hits@5 {model_rate:.3f} against {reference_name} {reference_rate:.3f} on "
            f"{len(pairs):,} pairs ({estimate:+.3f}, from {low:+.3f} to {high:+.3f})"
        ),
        pairs=len(pairs),
        candidate=model_rate,
        reference=reference_rate,
        difference=difference,
    )
    return check, difference


def _is_no_lower(pairs: pl.DataFrame, difference: Interval) -> bool:
    """Return whether the candidate's Hits@5 is no lower. Mean reciprocal rank breaks a tie."""
    if not _has_discriminating_ranks(pairs):
        return False
    if abs(difference.estimate) > 1e-9:
        return difference.estimate > 0
    gain = _get_reciprocal_rank("best") - _get_reciprocal_rank("champion_best")
    return _compute_weighted_mean(add_author_weights(pairs), gain) >= 0


def _has_discriminating_ranks(pairs: pl.DataFrame) -> bool:
    return _count_discriminating_pairs(pairs, _get_reciprocal_rank) >= _MIN_DISCRIMINATING_PAIRS


def _count_discriminating_pairs(pairs: pl.DataFrame, get_score: Callable[[str], pl.Expr]) -> int:
    """Count the pairs that a release's best model hits and on which some models' scores differ."""
    champion_columns = [name for name in pairs.columns if name.startswith("champion_")]
    columns = [*COMPARED_MODELS, _BASELINE, *champion_columns]
    scores = [get_score(name).alias(name) for name in columns]
    is_any_hit = pl.max_horizontal(is_hit(name) for name in columns if name.endswith("best")) > 0
    return len(pairs.filter(is_any_hit, pl.max_horizontal(scores) > pl.min_horizontal(scores)))


def _get_reciprocal_rank(model: str) -> pl.Expr:
    return (1 / pl.col(model)).fill_null(0)


def _compute_weighted_mean(pairs: pl.DataFrame, values: pl.Expr) -> float:
    return pairs.select((values * pl.col(WEIGHT)).sum() / pl.col(WEIGHT).sum()).item()


def _get_effective_size(pairs: pl.DataFrame) -> int:
    """Return Kish's effective sample size: the number of pairs, if all have the same weight."""
    return round(pairs.select(pl.col(WEIGHT).sum() ** 2 / (pl.col(WEIGHT) ** 2).sum()).item())


def _fail_check(check: Check, reason: str) -> Check:
    return check.model_copy(update={"status": "failed", "detail": f"{check.detail}, {reason}"})
