"""The `monitoring:` section of `params.yaml`."""

from pydantic import Field

from tagcast.settings import Settings


class MonitoringSettings(Settings):
    """Thresholds for alerts, retraining requests and automatic rollbacks.

    Attributes:
        rollback_risk: Probability of ever rolling back a release that equals the previous one.
        rollback_margin: Minimum Hits@5 by which the previous release must beat the champion.
        min_pairs: Minimum (post, tag) pairs for a decision, and minimum posts for drift.
        fall_share: Relative loss of Hits@5, against earlier periods, that opens a `fall` alert.
        tag_drift: Limit on the drift of tags, from 0 to 1. The value 1 disables it.
        word_drift: Limit on the drift of words, likewise.
        stale_hours: Maximum age of a source's last successful crawl, and of unscored live posts.
    """

    rollback_risk: float = Field(default=0.005, gt=0, lt=0.5)
    rollback_margin: float = Field(default=0.01, ge=0, le=1)
    min_pairs: int = Field(default=100, ge=10)
    fall_share: float = Field(default=0.3, gt=0, le=1)
    tag_drift: float = Field(default=0.6, gt=0, le=1)
    word_drift: float = Field(default=0.13, gt=0, le=1)
    stale_hours: float = Field(default=48, gt=0, le=24 * 3650)
