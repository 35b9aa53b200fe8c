"""The monitor's records. Metrics are dated by the posts' own timestamps, in UTC."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tagcast.releases.records import Interval, Record

Severity = Literal["warning", "critical"]
AlertKind = Literal[
    "regression",  # The previous release beats the champion, which is still in production.
    "rollback",
    "floor",  # The baseline beats the champion.
    "fall",
    "drift",
    "stale_source",
    "recheck_backlog",
    "held_batch",
    "inbox",
    "erasure",
    "monitor",
    "database",  # Sent to the webhook, and never stored.
    "task",  # Opened and resolved by Airflow's callbacks.
]


class Quality(Record):
    """Metrics of the live posts in [`start`, `end`).

    Each interval is a Hits@5, or None if there is no (post, tag) pair.

    Attributes:
        releases: Versions that were the champion for these posts.
        previous: None unless the previous release was scored on all pairs.
        assisted: The champion's Hits@5 on posts whose author was shown suggestions.
        unassisted: The champion's Hits@5 on the other posts.
        acceptance_rate: Share of the assisted posts that contain a suggested tag.
        new_tag_share: Share of the pairs whose tag had never occurred before.
    """

    start: datetime
    end: datetime
    releases: list[int]
    posts: int
    pairs: int
    champion: Interval | None
    previous: Interval | None
    baseline: Interval | None
    assisted: Interval | None
    unassisted: Interval | None
    assisted_posts: int
    acceptance_rate: float | None
    new_tag_share: float | None


class Drift(Record):
    """Divergence of the period up to `end` from the earlier periods.

    `tags` and `words` range from 0 (same distribution) to 1 (disjoint), and are None if there are
    too few posts.
    """

    end: datetime
    posts: int
    tags: float | None
    words: float | None


class Report(Record):
    """The metrics of the monitor's last run. Lists are ordered oldest first.

    Attributes:
        revision: Store revision up to which the metrics are complete.
        periods: The last period ends with the day of the newest scored post.
        recent: The newest periods, pooled until they contain `monitoring.min_pairs` pairs.
        watched_since: When the monitor first saw each source of `params.yaml`.
    """

    checked_at: datetime | None = None
    revision: int = 0
    days: list[Quality] = Field(default_factory=list)
    periods: list[Quality] = Field(default_factory=list)
    recent: Quality | None = None
    drift: list[Drift] = Field(default_factory=list)
    watched_since: dict[str, datetime] = Field(default_factory=dict)


class SourceFreshness(Record):
    """The crawl status of one source.

    Attributes:
        added_at: When a crawl last stored new posts.
        error: The error of the last crawl, if it failed.
    """

    source: str
    platform: str
    succeeded_at: datetime | None
    added_at: datetime | None
    error: str | None
    is_stale: bool


class AlertCondition(Record):
    """A condition that currently holds. `kind` and `subject` identify its incident."""

    kind: AlertKind
    subject: str = ""
    severity: Severity = "warning"
    message: str
    advice: str


class Alert(AlertCondition):
    """A stored incident. `sent_at` is when the webhook accepted it."""

    id: int
    opened_at: datetime
    resolved_at: datetime | None
    sent_at: datetime | None


class Health(Record):
    """The overall status of a workspace. `concerns` is ordered by descending severity."""

    verdict: Literal["healthy", "warning", "critical", "empty"]
    cause: str
    advice: str = ""
    concerns: list[AlertCondition] = Field(default_factory=list)
