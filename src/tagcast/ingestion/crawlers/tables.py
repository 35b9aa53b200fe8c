"""The tables in which crawls persist their state."""

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tagcast.storage.schema import Key, UtcTime, metadata

# Keyed by server, not by source: renaming a source must not fetch its posts again.
checkpoints = sa.Table(
    "crawl_checkpoints",
    metadata,
    sa.Column("server", Key, primary_key=True),
    sa.Column("feed", Key, primary_key=True),
    sa.Column("position", sa.JSON, nullable=False),
    sa.Column("served_at", UtcTime, nullable=False),
)

# The posts to recheck. A row holds no text, and outlives the withdrawal of its post.
crawled_posts = sa.Table(
    "crawled_posts",
    metadata,
    sa.Column("post_id", Key, primary_key=True),
    sa.Column("server", Key, primary_key=True),
    sa.Column("account", Key, nullable=False),
    sa.Column("platform_id", Key, nullable=False),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Column("due_at", UtcTime, nullable=False),
    # Since when the server has not provided the post; null while it is available.
    sa.Column("withdrawn_at", UtcTime),
    sa.Column("has_delete_event", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("is_token_owner", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index("ix_crawled_posts_due", "server", "due_at"),
    sa.Index("ix_crawled_posts_account", "account"),
)

# `amount` is in microdollars, per UTC month.
spend = sa.Table(
    "crawl_spend",
    metadata,
    sa.Column("month", sa.Text, primary_key=True),
    sa.Column("purpose", sa.Text, primary_key=True),
    sa.Column("amount", sa.BigInteger, nullable=False),
)

gaps = sa.Table(
    "crawl_gaps",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("feed", sa.Text, nullable=False),
    sa.Column("starts_at", UtcTime),
    sa.Column("ends_at", UtcTime, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("found_at", UtcTime, nullable=False),
)

outcomes = sa.Table(
    "crawl_outcomes",
    metadata,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("tried_at", UtcTime, nullable=False),
    sa.Column("succeeded_at", UtcTime),
    sa.Column("error", sa.Text),
    sa.Column("stopped", sa.Text),
)


def upsert_rows(connection: sa.Connection, table: sa.Table, rows: list[dict]) -> None:
    """Insert `rows`. On a primary key conflict, update the columns that `rows` contain."""
    if not rows:
        return
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    changes = {name: insert.excluded[name] for name in rows[0] if not table.c[name].primary_key}
    connection.execute(
        insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes), rows
    )
