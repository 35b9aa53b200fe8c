"""Crawls: checkpoints, posts to recheck, spend, gaps and outcomes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "crawl_checkpoints",
        sa.Column("server", key, primary_key=True),
        sa.Column("feed", key, primary_key=True),
        sa.Column("position", sa.JSON, nullable=False),
        sa.Column("served_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "crawled_posts",
        sa.Column("post_id", key, primary_key=True),
        sa.Column("server", key, primary_key=True),
        sa.Column("account", key, nullable=False),
        sa.Column("platform_id", key, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("due_at", sa.BigInteger, nullable=False),
        sa.Index("ix_crawled_posts_due", "server", "due_at"),
    )
    op.create_table(
        "crawl_spend",
        sa.Column("month", sa.Text, primary_key=True),
        sa.Column("purpose", sa.Text, primary_key=True),
        sa.Column("amount", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "crawl_gaps",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("feed", sa.Text, nullable=False),
        sa.Column("starts_at", sa.BigInteger),
        sa.Column("ends_at", sa.BigInteger, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("found_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "crawl_outcomes",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("tried_at", sa.BigInteger, nullable=False),
        sa.Column("succeeded_at", sa.BigInteger),
        sa.Column("error", sa.Text),
        sa.Column("stopped", sa.Text),
    )
