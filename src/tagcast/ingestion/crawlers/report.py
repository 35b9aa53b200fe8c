"""The result of one crawl of one source."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from tagcast.errors import is_transient
from tagcast.ingestion.crawlers.errors import CrawlError
from tagcast.ingestion.crawlers.history import Gap
from tagcast.storage.batches import IngestBatch


@dataclass
class CrawlReport:
    """What a crawl stored, removed and spent.

    Attributes:
        batch: The new and edited posts.
        restored_batch: Withdrawn or withheld posts that became available. They are no live
            traffic, so they have their own batch.
        withheld_counts: The number of posts not stored for lack of consent, by reason.
        deleted: Posts that rechecks removed from the store, `withdrawn` included.
        withdrawn: Posts removed without proof of deletion, which can be restored.
        limits: Each limit that deferred work to a later run, with the feeds that it stopped.
        transient: Whether a retry may resolve one of `errors`.
    """

    source: str
    batch: IngestBatch | None = None
    restored_batch: IngestBatch | None = None
    withheld_counts: Counter[str] = field(default_factory=Counter)
    rechecked: int = 0
    deleted: int = 0
    withdrawn: int = 0
    dollars: float = 0
    gaps: list[Gap] = field(default_factory=list)
    limits: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    transient: bool = False

    @property
    def withheld(self) -> int:
        return self.withheld_counts.total()

    @property
    def held(self) -> bool:
        return any(batch.held for batch in self.batches)

    @property
    def batches(self) -> list[IngestBatch]:
        return [batch for batch in (self.batch, self.restored_batch) if batch]

    @property
    def restored(self) -> int:
        return self.restored_batch.added if self.restored_batch else 0

    @property
    def error(self) -> str | None:
        return "\n".join(self.errors) or None

    @property
    def stopped(self) -> str | None:
        limits = (f"{limit} ({', '.join(feeds)})" for limit, feeds in self.limits.items())
        return "; ".join(limits) or None

    def add_error(self, error: Exception, feed_key: str | None = None) -> None:
        """Record `error`, which concerns the whole source unless `feed_key` is given."""
        message = f"{feed_key}: {error}" if feed_key else str(error)
        if message not in self.errors:
            self.errors.append(message)
        self.transient |= is_transient(error)

    def add_limit(self, limit: str, feed_key: str) -> None:
        """Record that `limit` stopped the feed `feed_key`."""
        feed_keys = self.limits.setdefault(limit, [])
        if feed_key not in feed_keys:
            feed_keys.append(feed_key)

    def raise_if_failed(self) -> None:
        """Raise the recorded errors as one `CrawlError`."""
        if self.error:
            raise CrawlError(f"{self.source}: {self.error}", self.transient)

    def to_dict(self) -> dict[str, Any]:
        """Return this source's entry in the output of `tagcast crawl --json`."""
        batch_counts = ("added", "updated", "unchanged", "rejected")
        return {
            "source": self.source,
            "batch": self.batches[0].id if self.batches else None,
            "held": self.held,
            **{name: sum(getattr(batch, name) for batch in self.batches) for name in batch_counts},
            "withheld": self.withheld,
            "withheld_reasons": dict(self.withheld_counts),
            "rechecked": self.rechecked,
            "deleted": self.deleted,
            "withdrawn": self.withdrawn,
            "restored": self.restored,
            "dollars": self.dollars,
            "gaps": [asdict(gap) for gap in self.gaps],
            "stopped": self.stopped,
            "error": self.error,
            "transient": self.transient,
        }

    def format_summary(self) -> str:
        """Return the report as text, without `errors`."""
        no_batch = "nothing stored" if self.errors or self.limits else "nothing new"
        lines = [batch.format_summary() for batch in self.batches] or [f"{self.source}: {no_batch}"]
        lines += [f"{n:,} withheld: {reason}" for reason, n in self.withheld_counts.items()]
        if self.rechecked:
            lines.append(
                f"{self.rechecked:,} rechecked: {self.deleted - self.withdrawn:,} erased, "
                f"{self.withdrawn:,} withdrawn until they are available again"
            )
        if self.dollars:
            lines.append(f"cost at most ${self.dollars:,.3f}")
        if self.stopped:
            lines.append(f"stopped: {self.stopped}; the next crawl continues from there")
        return "\n  ".join([*lines, *(f"gap in {gap}" for gap in self.gaps), *self.notes])
