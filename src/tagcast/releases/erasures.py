"""The erasures that a release's weights predate."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tagcast.releases.records import Release
from tagcast.storage.schema import erasures
from tagcast.storage.store import Store

# A platform's deletion, which may yet be reversed, is due only after this many periods.
_MAX_WAIT_PERIODS = 2


def list_pending_erasures(store: Store, champion: Release | None) -> list[sa.Row[Any]]:
    """Return the erasures whose posts may have influenced the champion's weights, oldest first."""
    if champion is None:
        return []
    query = (
        sa.select(*erasures.c["id", "cause", "created_at", "revision", "posts"])
        .where(erasures.c.revision > champion.cold_revision, erasures.c.posts > 0)
        .order_by(erasures.c.id)
    )
    with store.connect() as connection:
        return list(connection.execute(query))


def list_overdue_erasures(store: Store, champion: Release | None) -> list[sa.Row[Any]]:
    """Return the pending erasures that may not wait for an ordinary promotion, oldest first."""
    if champion is None:
        return []
    deadline = datetime.now(UTC) - _MAX_WAIT_PERIODS * champion.period
    pending = list_pending_erasures(store, champion)
    return [row for row in pending if row.cause == "request" or row.created_at < deadline]
