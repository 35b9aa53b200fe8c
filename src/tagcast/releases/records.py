"""The record types of the decision log. Their field names are stored, as JSON."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel, ConfigDict

Verdict = Literal[
    "promoted",
    "undecided",
    "rejected",
    # The candidate did not go through the gate; the reason says why.
    "skipped",
    "rolled_back",
    "paused",
    "resumed",
    # Only the checkpoints changed.
    "refreshed",
]


class Record(BaseModel):
    """An immutable record."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Interval(Record):
    """A point estimate and its two-sided 95% confidence interval, as stored."""

    estimate: float
    low: float
    high: float


class Check(Record):
    """One check of the gate. One that compares Hits@5 also has the numeric fields."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    pairs: int | None = None
    candidate: float | None = None
    # The champion's Hits@5; for the check `floor`, the baseline's.
    reference: float | None = None
    difference: Interval | None = None


class Candidate(Record):
    """The provenance and metrics of the weights that one pipeline run produced."""

    # A hash of the code and parameters that determine the weights.
    recipe: str
    data_hash: str
    revision: int
    best: str
    learned_until: datetime
    # The store revision of the cold training from which these weights descend. Posts erased
    # at or before it did not influence them.
    cold_revision: int
    # The number of pairs after `learned_until` (the gate split), and of those up to it.
    window_pairs: int
    earlier_pairs: int
    # Live Hits@5 of each model on the gate split.
    hits_at_5: dict[str, float]


class Release(Record):
    """An MLflow model version, and the checkpoint that production reads it with."""

    version: int
    run_id: str
    best: str
    learned_until: datetime
    cold_revision: int
    period_days: float
    # Paths are relative to the artifact root.
    weights: str
    checkpoint: str
    # The checkpoint holds the store up to this revision.
    revision: int

    @property
    def period(self) -> timedelta:
        """The retraining period that the release was trained with."""
        return timedelta(days=self.period_days)


class Decision(Record):
    """One row of the log. The newest row defines production."""

    id: int
    decided_at: datetime
    verdict: Verdict
    reason: str
    checks: list[Check] = []
    candidate: Candidate | None = None
    # The MLflow run of a candidate that went through the gate.
    run_id: str | None = None
    champion: Release | None = None
    previous: Release | None = None
    paused: bool = False

    @property
    def releases(self) -> list[Release]:
        """The champion and the previous release, in that order, where they exist."""
        return [release for release in (self.champion, self.previous) if release]
