"""Posts, their authors and batches, quarantine, erasures and tag rules."""

from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def required(name: str, kind: type | sa.types.TypeEngine, index: bool = False) -> sa.Column:
    return sa.Column(name, kind, nullable=False, index=index)


def content() -> list[sa.Column]:
    return [
        required("created_at", sa.BigInteger),
        sa.Column("edited_at", sa.BigInteger),
        required("text", sa.Text),
        required("is_repost", sa.Boolean),
        sa.Column("tags", sa.Text),
        sa.Column("shown", sa.Text),
    ]


def upgrade() -> None:
    counters = ["changes", "revision", "removed_at", "last_post"]
    state = op.create_table(
        "state",
        sa.Column("store_id", sa.Text, primary_key=True),
        *(required(name, sa.BigInteger) for name in counters),
    )
    op.bulk_insert(state, [{"store_id": uuid4().hex, **dict.fromkeys(counters, 0)}])
    op.create_table(
        "authors",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", Key, nullable=False, unique=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "aliases",
        sa.Column("alias", Key, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        required("author_id", sa.Integer, index=True),
    )
    counts = ["added", "updated", "unchanged", "rejected", "waiting"]
    op.create_table(
        "batches",
        sa.Column("id", sa.Integer, primary_key=True),
        required("source", sa.Text),
        required("live", sa.Boolean),
        required("demo", sa.Boolean),
        required("status", sa.Text, index=True),
        required("created_at", sa.BigInteger),
        *(required(name, sa.Integer) for name in counts),
        required("checks", sa.JSON),
        sa.Column("fingerprint", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "posts",
        sa.Column("number", Number, primary_key=True, autoincrement=False),
        required("author_id", sa.Integer),
        required("id", Key),
        *content(),
        required("batch_id", sa.Integer, index=True),
        required("revision", sa.BigInteger, index=True),
        required("first_revision", sa.BigInteger),
    )
    op.create_index("ix_posts_key", "posts", ["id", "author_id"], unique=True)
    op.create_index("ix_posts_created_at", "posts", ["created_at"])
    op.create_table(
        "earlier_versions",
        required("number", sa.BigInteger, index=True),
        *content(),
        required("batch_id", sa.Integer),
        required("replaced_by", sa.Integer, index=True),
        required("replaced_at", sa.BigInteger),
    )
    op.create_table(
        "repeats",
        required("batch_id", sa.Integer, index=True),
        required("first", sa.BigInteger),
        required("last", sa.BigInteger),
    )
    op.create_table(
        "waiting_posts",
        sa.Column("number", Number, primary_key=True),
        required("batch_id", sa.Integer, index=True),
        sa.Column("handle", sa.Text),
        sa.Column("account", sa.Text),
        required("id", sa.Text),
        *content(),
    )
    op.create_table(
        "quarantine",
        sa.Column("number", Number, primary_key=True),
        required("batch_id", sa.Integer, index=True),
        sa.Column("line", sa.BigInteger),
        required("reason", sa.Text),
        *(sa.Column(name, sa.Text) for name in ["handle", "account", "id", "text"]),
    )
    op.create_table(
        "erasures",
        sa.Column("id", sa.Integer, primary_key=True),
        required("cause", sa.Text),
        required("created_at", sa.BigInteger),
        required("revision", sa.BigInteger),
        required("posts", sa.Integer),
        sa.Column("cleared_at", sa.BigInteger),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tombstones",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("digest", Key, primary_key=True),
        sa.Column("owner", Key, primary_key=True),
    )
    op.create_table(
        "tag_rules",
        sa.Column("folded", Key, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        required("tag", sa.Text),
        required("authors", sa.JSON),
        required("keywords", sa.JSON),
        sa.Column("until", sa.BigInteger),
    )
