"""The result of one run of the monitor."""

from tagcast.errors import TagcastError
from tagcast.monitoring.records import Alert, Drift, Health, Quality
from tagcast.releases.records import Record


class MonitorResult(Record):
    """The output of `tagcast monitor`. The field names are its JSON keys.

    Attributes:
        scored: Live original posts that this run scored.
        skipped: Live original posts on which no release can be tested.
        quality: The newest periods, pooled until they contain `monitoring.min_pairs` pairs.
        rollback: The evidence, if this run rolled back.
        retrain: Identifies an incident that needs a retraining. It is the same in each run until
            the gate has decided.
        opened: The alerts that this run opened.
    """

    scored: int
    skipped: int
    quality: Quality | None
    drift: Drift | None
    rollback: str | None
    retrain: str | None
    opened: list[Alert]
    health: Health
    errors: list[str]

    def format_summary(self) -> str:
        """Format the result as a two-column table."""
        skipped = f"; {self.skipped:,} were too old to be a test" if self.skipped else ""
        rows = [("Scored", f"{self.scored:,} new live posts{skipped}")]
        if self.quality and self.quality.pairs:
            rows += _format_quality_rows(self.quality)
        if self.drift:
            values = {"tags": self.drift.tags, "words": self.drift.words}
            parts = [f"{name} {value:.2f}" for name, value in values.items() if value is not None]
            rows += [("Drift", ", ".join(parts))] if parts else []
        if self.retrain:
            rows.append(("Retrain", f"due, because of {self.retrain.partition('-')[0]}"))
        health = self.health
        for condition in health.concerns:
            rows.append(
                (condition.severity.capitalize(), f"{condition.message} {condition.advice}")
            )
        if not health.concerns:
            rows.append((health.verdict.capitalize(), f"{health.cause} {health.advice}".strip()))
        return "\n".join(f"{label + ':':10}{value}" for label, value in rows)

    def raise_if_failed(self) -> None:
        """Raise a `TagcastError` with all of `errors`, if there is any."""
        if self.errors:
            raise TagcastError("\n".join(self.errors))


def _format_quality_rows(quality: Quality) -> list[tuple[str, str]]:
    def format_intervals(*names: str) -> str:
        return ", ".join(
            f"{name} {interval.estimate:.3f} ({interval.low:.3f} to {interval.high:.3f})"
            for name in names
            if (interval := getattr(quality, name))
        )

    rows = [
        ("Period", f"{quality.pairs:,} pairs since {quality.start:%Y-%m-%d}"),
        ("Hits@5", format_intervals("champion", "previous", "baseline")),
        ("New tags", f"{quality.new_tag_share:.1%} of pairs"),
    ]
    if quality.assisted_posts:
        rows.insert(2, ("Champion", format_intervals("assisted", "unassisted")))
        share = f"{quality.acceptance_rate:.1%} of {quality.assisted_posts:,} assisted posts"
        rows.append(("Accepted", f"{share} kept a tag that was shown"))
    return rows
