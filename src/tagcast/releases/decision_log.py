"""The decision log: an append-only table whose newest row defines production."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tagcast.errors import ConflictError, TagcastError
from tagcast.releases.records import Decision, Release, Verdict
from tagcast.storage.database import Database
from tagcast.storage.schema import UtcTime, metadata

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("decided_at", UtcTime, nullable=False),
    sa.Column("verdict", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("checks", sa.JSON, nullable=False),
    sa.Column("candidate", sa.JSON),
    sa.Column("run_id", sa.Text),
    sa.Column("champion", sa.JSON),
    sa.Column("previous", sa.JSON),
    sa.Column("paused", sa.Boolean, nullable=False),
)


def create_next_decision(
    last: Decision | None, verdict: Verdict, reason: str, **changes: Any
) -> Decision:
    """Return the row after `last`, with the same production state except for `changes`."""
    state = {name: getattr(last, name) for name in ("champion", "previous", "paused") if last}
    return Decision(
        id=last.id + 1 if last else 1,
        decided_at=datetime.now(UTC),
        verdict=verdict,
        reason=reason,
        **state | changes,
    )


class DecisionLog:
    """Reads and appends decisions in `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def list_decisions(self) -> list[Decision]:
        """Return all decisions, oldest first."""
        return self._read_decisions(decisions.select().order_by(decisions.c.id))

    def get_latest(self) -> Decision | None:
        """Return the newest decision, or None if the log is empty."""
        rows = self._read_decisions(decisions.select().order_by(decisions.c.id.desc()).limit(1))
        return rows[0] if rows else None

    def get_champion(self) -> Release:
        """Return the champion, or raise `TagcastError` if there is none."""
        latest = self.get_latest()
        if latest is None or latest.champion is None:
            raise TagcastError(
                "no model has been promoted in this workspace yet; train one with "
                "`tagcast run FILE`, or try `tagcast demo`"
            )
        return latest.champion

    def append(self, decision: Decision) -> None:
        """Commit `decision`, or raise `ConflictError` if a concurrent one has taken its id."""
        row = decision.model_dump(mode="json") | {"decided_at": decision.decided_at}
        with self._database.write() as connection:
            if connection.scalar(sa.exists().where(decisions.c.id == decision.id).select()):
                raise ConflictError(
                    "production was changed from elsewhere meanwhile; see `tagcast status`, "
                    "then run the command again"
                )
            connection.execute(decisions.insert(), row)

    def _read_decisions(self, query: sa.Select[Any]) -> list[Decision]:
        with self._database.connect() as connection:
            return [Decision(**row) for row in connection.execute(query).mappings()]
