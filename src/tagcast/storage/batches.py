"""The record of each batch: a file, one crawl of one source, or the posts sent over HTTP."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa

from tagcast.errors import NotFoundError, TagcastError
from tagcast.storage.schema import batches, quarantine
from tagcast.storage.store import Store

# open: a crawl is still adding pages. unchecked: stored, but the batch checks have not run.
BatchStatus = Literal["open", "unchecked", "accepted", "held", "dropped"]
CheckOutcome = Literal["passed", "warning", "failed"]


@dataclass(frozen=True)
class ValidationCheck:
    """The outcome of one expectation. `detail` never quotes a post or names an author."""

    name: str
    outcome: CheckOutcome
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.detail}"


@dataclass
class IngestBatch:
    """A row of the `batches` table. The field names are also the keys of the commands' JSON.

    Attributes:
        live: Whether the posts arrived as they were published, and not as imported history.
        rejected: The number of quarantined or erased rows.
        waiting: The number of staged rows, which are valid but not stored.
        fingerprint: For a file, a hash of its rows, which identifies a repeated import.
    """

    id: int
    source: str
    live: bool
    demo: bool
    status: BatchStatus
    created_at: datetime
    added: int
    updated: int
    unchanged: int
    rejected: int
    waiting: int
    checks: list[ValidationCheck]
    fingerprint: str | None

    @property
    def held(self) -> bool:
        return self.status == "held"

    @property
    def row_count(self) -> int:
        """The number of rows that were merged or rejected."""
        return self.added + self.updated + self.unchanged + self.rejected

    def format_summary(self) -> str:
        """Return the counts, the checks that did not pass and, if held, how to resolve it."""
        outcome = f"{self.added:,} added, {self.updated:,} updated, {self.unchanged:,} unchanged"
        if self.status in ("held", "open"):
            outcome = f"{self.status}, {self.waiting:,} waiting"
        elif self.status == "dropped":
            outcome = "dropped"
        lines = [f"{self.source} (batch {self.id}): {outcome}, {self.rejected:,} rejected"]
        lines += [
            f"  {check.outcome}: {check}" for check in self.checks if check.outcome != "passed"
        ]
        if self.held:
            lines.append(
                f"  Nothing of it was stored. Resolve it with `tagcast batches accept {self.id}` "
                f"or `tagcast batches drop {self.id}`."
            )
        return "\n".join(lines)


def list_batches(
    store: Store, status: BatchStatus | None = None, limit: int | None = None
) -> list[IngestBatch]:
    """Return at most `limit` batches with `status` (any if None), newest first."""
    query = batches.select().order_by(batches.c.id.desc()).limit(limit)
    with store.read() as connection:
        rows = connection.execute(query.filter_by(status=status) if status else query)
        return list(map(_parse_batch, rows))


def list_quarantined_rows(
    store: Store, batch_id: int | None = None, limit: int | None = None
) -> list[dict[str, Any]]:
    """Return at most `limit` quarantined rows of `batch_id` (any if None), newest batch first.

    Each has the keys `batch_id`, `line`, `reason`, `user`, `id` and `text`.
    """
    columns = quarantine.c
    query = sa.select(
        *columns["batch_id", "line", "reason"], columns.handle.label("user"), *columns["id", "text"]
    ).order_by(columns.batch_id.desc(), columns.number)
    if batch_id is not None:
        query = query.where(columns.batch_id == batch_id)
    with store.read() as connection:
        return [row._asdict() for row in connection.execute(query.limit(limit))]


def get_batch(connection: sa.Connection, batch_id: int) -> IngestBatch:
    """Return the batch with `batch_id`, or raise `NotFoundError`."""
    has_id = batches.c.id == batch_id if abs(batch_id) < 2**31 else sa.false()
    row = connection.execute(batches.select().where(has_id)).first()
    if row is None:
        raise NotFoundError(f"there is no batch {batch_id}")
    return _parse_batch(row)


def find_batches(
    connection: sa.Connection, status: BatchStatus, **column_values: str
) -> list[IngestBatch]:
    """Return the batches with `status` and `column_values`, oldest first."""
    query = batches.select().filter_by(status=status, **column_values).order_by(batches.c.id)
    return list(map(_parse_batch, connection.execute(query)))


def find_batch(
    connection: sa.Connection, status: BatchStatus, **column_values: str
) -> IngestBatch | None:
    """Return the first result of `find_batches`, or None."""
    return next(iter(find_batches(connection, status, **column_values)), None)


def create_batch(
    connection: sa.Connection, source: str, status: BatchStatus, live: bool, demo: bool
) -> IngestBatch:
    """Insert and return an empty batch, after `check_demo_separation`."""
    check_demo_separation(connection, demo)
    counts = dict.fromkeys(["added", "updated", "unchanged", "rejected", "waiting"], 0)
    insert = batches.insert().values(
        source=source, live=live, demo=demo, status=status, created_at=datetime.now(UTC), checks=[]
    )
    return _parse_batch(connection.execute(insert.values(counts).returning(batches)).one())


def save_batch(connection: sa.Connection, batch: IngestBatch) -> None:
    """Write every field of `batch` to its row."""
    connection.execute(batches.update().filter_by(id=batch.id).values(asdict(batch)))


def check_demo_separation(connection: sa.Connection, demo: bool) -> None:
    """Raise `TagcastError` if a batch with this value of `demo` would mix demo and real posts.

    Synthetic posts would distort real suggestions, and a demo would expose real posts.
    """
    has_other_kind = sa.exists().where(batches.c.demo != demo, batches.c.status != "dropped")
    if not connection.scalar(has_other_kind.select()):
        return
    if demo:
        raise TagcastError(
            "this workspace contains real posts, which are never mixed with the demo's. "
            "Run the demo in another directory: `tagcast demo --workspace DIR`."
        )
    raise TagcastError(
        "this workspace contains the demo's generated posts, which are never mixed with real ones. "
        "Clear the demo with `tagcast demo --clear`, or start another workspace with "
        "`--workspace DIR`."
    )


def _parse_batch(row: sa.Row) -> IngestBatch:
    checks = [ValidationCheck(**fields) for fields in row.checks]
    return IngestBatch(**{**row._asdict(), "checks": checks})
