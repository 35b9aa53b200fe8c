"""Queries the decision log for the pages that list decisions."""

from tagcast.releases.decision_log import decisions
from tagcast.releases.records import Decision
from tagcast.storage.store import Store


def list_visible_decisions(
    store: Store, limit: int, before_id: int | None = None
) -> list[Decision]:
    """Return up to `limit` decisions with an id below `before_id`, newest first.

    Decisions that only updated checkpoints are excluded, because one may be logged every hour.
    """
    query = decisions.select().where(decisions.c.verdict.not_in(["refreshed", "skipped"]))
    if before_id is not None:
        query = query.where(decisions.c.id < before_id)
    with store.connect() as connection:
        rows = connection.execute(query.order_by(decisions.c.id.desc()).limit(limit))
        return [Decision(**row) for row in rows.mappings()]
