"""The decision log."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "decisions",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("decided_at", sa.BigInteger, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("checks", sa.JSON, nullable=False),
        sa.Column("candidate", sa.JSON),
        sa.Column("run_id", sa.Text),
        sa.Column("champion", sa.JSON),
        sa.Column("previous", sa.JSON),
        sa.Column("paused", sa.Boolean, nullable=False),
    )
