"""Scoped API tokens, and the dashboard sessions that were signed out."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "api_tokens",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", key, nullable=False, unique=True),
        sa.Column("digest", key, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("author", key),
        sa.Column("rate_limit", sa.Integer, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "revoked_sessions",
        sa.Column("id", key, primary_key=True),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )
