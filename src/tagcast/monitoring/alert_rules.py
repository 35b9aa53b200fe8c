"""Decides from the live metrics when to roll back and when to alert.

No single author decides. Each author's weight is capped, a comparison omits the author who most
favours the champion, and every test must also pass with any one more author left out.

An open alert has lower thresholds (hysteresis), so a metric near its limit is one incident.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import polars as pl

from tagcast.monitoring.drift import REFERENCE_PERIOD_COUNT
from tagcast.monitoring.quality import (
    Period,
    compute_quality,
    pool_newest_periods,
    split_into_periods,
)
from tagcast.monitoring.records import AlertCondition, Drift
from tagcast.monitoring.statistics import (
    PairedComparison,
    ReferenceModel,
    cap_author_weights,
    compare_with_champion,
    estimate_hits_at_5,
    trim_champion_outlier,
)
from tagcast.releases.history import get_rolled_back_versions
from tagcast.releases.records import Decision
from tagcast.workspace.monitoring_settings import MonitoringSettings

# The prefix of an automatic rollback's reason in the decision log.
AUTOMATIC_REASON_PREFIX = "automatic: "
_HYSTERESIS_FACTOR = 0.8
_OPEN_ALERT_RISK = 0.5


@dataclass(frozen=True)
class AlertRules:
    """The rules for one workspace.

    Attributes:
        is_single_author: Whether the store has only one author, whose posts then do decide.
        open_kinds: The kinds of the open alerts, to which hysteresis applies.
    """

    settings: MonitoringSettings
    is_single_author: bool = False
    open_kinds: Collection[str] = ()

    def get_rollback_reason(self, aggregates: pl.DataFrame, history: list[Decision]) -> str | None:
        """Describe the evidence that the previous release beats the champion, if it suffices."""
        if not history:
            return None
        champion, previous = history[-1].champion, history[-1].previous
        if not champion or not previous or previous.version in get_rolled_back_versions(history):
            return None
        paired_rows = aggregates.filter(release=champion.version, previous=previous.version)
        samples = {"live": paired_rows}
        if paired_rows["assisted"].any():
            # Accepted suggestions bias Hits@5 towards the champion, and could hide a regression.
            samples["unassisted"] = paired_rows.filter(assisted=False)
        risk = self.settings.rollback_risk / len(samples)
        for name, rows in samples.items():
            if comparison := self._find_clear_lead(rows, "previous", risk):
                return (
                    f"release {previous.version} reached Hits@5 {comparison.reference:.3f} against "
                    f"release {champion.version}'s {comparison.champion:.3f} on the same "
                    f"{comparison.pair_count:,.0f} {name} pairs"
                )
        return None

    def check_quality(
        self, aggregates: pl.DataFrame, champion_version: int, period_days: float
    ) -> Iterator[AlertCondition]:
        """Yield the `floor` and `fall` conditions of the newest periods."""
        periods, min_pairs = split_into_periods(aggregates, period_days), self.settings.min_pairs
        if not periods:
            return
        recent = pool_newest_periods(periods, min_pairs)
        yield from self._check_baseline(recent, champion_version)
        if earlier_periods := [period for period in periods if period.end <= recent.start]:
            reference = pool_newest_periods(earlier_periods, min_pairs, REFERENCE_PERIOD_COUNT)
            yield from self._check_fall(recent, reference)

    def check_drift(self, points: list[Drift]) -> Iterator[AlertCondition]:
        """Yield the `drift` condition if the newest of `points` exceeds a limit."""
        if not points:
            return
        factor = _HYSTERESIS_FACTOR if "drift" in self.open_kinds else 1
        measures = (
            ("tags", points[-1].tags, self.settings.tag_drift),
            ("words", points[-1].words, self.settings.word_drift),
        )
        violations = [
            f"{name} by {value:.2f} (limit {limit:g})"
            for name, value, limit in measures
            if value is not None and limit < 1 and value > factor * limit
        ]
        if violations:
            yield AlertCondition(
                kind="drift",
                message="Live posts have drifted from earlier periods: "
                f"{' and '.join(violations)}.",
                advice="Airflow starts a retrain; without it, use `tagcast run`.",
            )

    def _check_baseline(self, recent: Period, version: int) -> Iterator[AlertCondition]:
        rows = recent.aggregates.filter(release=version)
        risk = _OPEN_ALERT_RISK if "floor" in self.open_kinds else self.settings.rollback_risk
        if comparison := self._find_clear_lead(rows, "baseline", risk):
            yield AlertCondition(
                kind="floor",
                subject=str(version),
                message=f"Release {version} is below the baseline: Hits@5 "
                f"{comparison.champion:.3f} against {comparison.reference:.3f} on "
                f"{comparison.pair_count:,.0f} live pairs.",
                advice="Retrain with `tagcast run`.",
            )

    def _check_fall(self, recent: Period, reference: Period) -> Iterator[AlertCondition]:
        samples = recent.aggregates, reference.aggregates
        if not self._passes_robustly(self._has_fallen, *samples):
            return
        old, new = compute_quality(reference).champion, compute_quality(recent).champion
        assert old and new
        message = f"Live Hits@5 fell from {old.estimate:.3f} to {new.estimate:.3f}"
        has_previous = not recent.aggregates["previous"].has_nulls()
        if self._has_fallen(*samples, "baseline", "baseline") or (
            has_previous and self._has_fallen(*samples, "previous")
        ):
            message += ", and other models fell too, so the posts have changed"
        advice = "Look at the drift, the share of new tags and the volume of each source."
        yield AlertCondition(kind="fall", message=f"{message}.", advice=advice)

    def _passes_robustly(self, test: Callable[..., bool], *samples: pl.DataFrame) -> bool:
        """Return whether `test(*samples)` passes, also with any one author group left out.

        A sample with fewer than `min_pairs` pairs fails every test.
        """
        if any(rows["pairs"].sum() < self.settings.min_pairs for rows in samples):
            return False
        if not test(*samples):
            return False
        return self.is_single_author or all(
            test(*(rows.remove(author_group=group) for rows in samples))
            for group in pl.concat(rows["author_group"] for rows in samples).unique()
        )

    def _find_clear_lead(
        self, rows: pl.DataFrame, reference: ReferenceModel, risk: float
    ) -> PairedComparison | None:
        """Return the comparison if `reference` beats the champion significantly, by the margin."""

        def is_clear_lead(sample: pl.DataFrame) -> bool:
            if sample["pairs"].sum() == 0:
                return False
            comparison = compare_with_champion(cap_author_weights(sample), reference, risk)
            difference = comparison.reference - comparison.champion
            return comparison.lower_bound > 0 and difference >= self.settings.rollback_margin

        rows = trim_champion_outlier(rows, reference)
        if not self._passes_robustly(is_clear_lead, rows):
            return None
        return compare_with_champion(rows, reference, risk)

    def _has_fallen(
        self,
        recent_rows: pl.DataFrame,
        reference_rows: pl.DataFrame,
        recent_model: str = "champion",
        reference_model: str = "champion",
    ) -> bool:
        new = estimate_hits_at_5(cap_author_weights(recent_rows), recent_model)
        old = estimate_hits_at_5(cap_author_weights(reference_rows), reference_model)
        if not new or not old:
            return False
        is_open = "fall" in self.open_kinds
        share = self.settings.fall_share * (_HYSTERESIS_FACTOR if is_open else 1)
        return new.estimate < (1 - share) * old.estimate and (is_open or new.high < old.low)


def check_automatic_rollback(history: list[Decision]) -> Iterator[AlertCondition]:
    """Yield the `rollback` condition if the monitor made the last change of champion."""
    changes = [row for row in history if row.verdict in ("promoted", "rolled_back")]
    for row in changes[-1:]:
        is_automatic = row.reason.startswith(AUTOMATIC_REASON_PREFIX)
        if row.verdict == "rolled_back" and row.previous and is_automatic:
            evidence = row.reason.removeprefix(AUTOMATIC_REASON_PREFIX)
            yield AlertCondition(
                kind="rollback",
                subject=str(row.id),
                message=f"Release {row.previous.version} was rolled back: {evidence}.",
                advice="Look at what changed in its code, parameters or data. "
                "The next promotion closes this alert.",
            )
