"""The store's tables. Other packages declare theirs on the same `metadata`."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

metadata = sa.MetaData()

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


class UtcTime(sa.TypeDecorator[datetime]):
    """An aware time, stored as microseconds since 1970 so that both databases agree on it."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else (value - EPOCH) // MICROSECOND

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else EPOCH + value * MICROSECOND


# SQLite clusters a table by its primary key only if the key is declared INTEGER.
RowNumber = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Compared byte by byte, which is faster than by locale and the same on both databases.
Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

# One row. Every writing transaction updates it first, so writers commit in revision order.
state = sa.Table(
    "state",
    metadata,
    sa.Column("store_id", sa.Text, primary_key=True),
    sa.Column("changes", sa.BigInteger, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("removed_at", sa.BigInteger, nullable=False),
    sa.Column("last_post", sa.BigInteger, nullable=False),  # the highest post number used
    sa.Column("post_count", sa.BigInteger, nullable=False, server_default="0"),
)

authors = sa.Table(
    "authors",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", Key, nullable=False, unique=True),
    sqlite_autoincrement=True,
)

aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("alias", Key, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),  # "handle", or "account" for a platform's id
    sa.Column("author_id", sa.Integer, nullable=False, index=True),
)

batches = sa.Table(
    "batches",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("live", sa.Boolean, nullable=False),
    sa.Column("demo", sa.Boolean, nullable=False),
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Column("added", sa.Integer, nullable=False),
    sa.Column("updated", sa.Integer, nullable=False),
    sa.Column("unchanged", sa.Integer, nullable=False),
    sa.Column("rejected", sa.Integer, nullable=False),
    sa.Column("waiting", sa.Integer, nullable=False),
    sa.Column("checks", sa.JSON, nullable=False),
    sa.Column("fingerprint", sa.Text),  # a hash of a file's rows
    sqlite_autoincrement=True,
)


def _create_content_columns() -> list[sa.Column]:
    """Return the columns of a post version. Tags are space-separated; `tags` is null if empty."""
    return [
        sa.Column("created_at", UtcTime, nullable=False),
        sa.Column("edited_at", UtcTime),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("is_repost", sa.Boolean, nullable=False),
        sa.Column("tags", sa.Text),
        sa.Column("shown", sa.Text),  # the tags that the author was offered
    ]


POST_KEY = ["author_id", "id"]

posts = sa.Table(
    "posts",
    metadata,
    sa.Column("number", RowNumber, primary_key=True, autoincrement=False),
    sa.Column("author_id", sa.Integer, nullable=False),
    sa.Column("id", Key, nullable=False),
    *_create_content_columns(),
    sa.Column("batch_id", sa.Integer, nullable=False, index=True),  # of this version
    sa.Column("revision", sa.BigInteger, nullable=False, index=True),  # of this version
    sa.Column("first_revision", sa.BigInteger, nullable=False),
    sa.Index("ix_posts_key", "id", "author_id", unique=True),
    sa.Index("ix_posts_created_at", "created_at"),
)

# Every version of a post that is not its current one. An incoming row that equals one of them is
# not an edit, and the rollback of an edit restores one.
earlier_versions = sa.Table(
    "earlier_versions",
    metadata,
    sa.Column("number", sa.BigInteger, nullable=False, index=True),
    *_create_content_columns(),
    sa.Column("batch_id", sa.Integer, nullable=False),
    sa.Column("replaced_by", sa.Integer, nullable=False, index=True),  # a batch id
    sa.Column("replaced_at", sa.BigInteger, nullable=False),  # a revision
)

# Ranges of post numbers that a later batch also contained: dropping the first batch retains them.
repeats = sa.Table(
    "repeats",
    metadata,
    sa.Column("batch_id", sa.Integer, nullable=False, index=True),
    sa.Column("first", sa.BigInteger, nullable=False),
    sa.Column("last", sa.BigInteger, nullable=False),
)

# Staged rows: the valid rows of open and held batches.
waiting_posts = sa.Table(
    "waiting_posts",
    metadata,
    sa.Column("number", RowNumber, primary_key=True),
    sa.Column("batch_id", sa.Integer, nullable=False, index=True),
    sa.Column("handle", sa.Text),
    sa.Column("account", sa.Text),
    sa.Column("id", sa.Text, nullable=False),
    *_create_content_columns(),
)

quarantine = sa.Table(
    "quarantine",
    metadata,
    sa.Column("number", RowNumber, primary_key=True),
    sa.Column("batch_id", sa.Integer, nullable=False, index=True),
    sa.Column("line", sa.BigInteger),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("handle", sa.Text),
    sa.Column("account", sa.Text),
    sa.Column("id", sa.Text),
    sa.Column("text", sa.Text),
)

erasures = sa.Table(
    "erasures",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("cause", sa.Text, nullable=False),  # "request" or "platform"
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("posts", sa.Integer, nullable=False),
    sa.Column("cleared_at", UtcTime),
    sa.Column("workspace_cleared_at", UtcTime),
    sa.Column("error", sa.Text),
    sqlite_autoincrement=True,
)

# Digests of erased authors and posts. See `tombstone_matching`.
tombstones = sa.Table(
    "tombstones",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("digest", Key, primary_key=True),
    sa.Column("owner", Key, primary_key=True),  # for a post, the digest of an alias of its author
)

tag_rules = sa.Table(
    "tag_rules",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("tag", sa.Text, nullable=False),
    sa.Column("authors", sa.JSON, nullable=False),
    sa.Column("keywords", sa.JSON, nullable=False),
    sa.Column("until", UtcTime),
)
