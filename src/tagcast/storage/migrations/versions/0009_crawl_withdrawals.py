"""Crawls: track posts that are unavailable but not known to be deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("crawled_posts", sa.Column("withdrawn_at", sa.BigInteger))
    for name in ("has_delete_event", "is_token_owner"):
        column = sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        op.add_column("crawled_posts", column)
    op.create_index("ix_crawled_posts_account", "crawled_posts", ["account"])
