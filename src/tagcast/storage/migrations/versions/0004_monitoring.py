"""Monitoring: how far live posts are scored, their tallies, and alerts."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    progress = op.create_table(
        "monitor_progress",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("scored_upto", sa.BigInteger, nullable=False),
        sa.Column("report", sa.Text),
    )
    op.bulk_insert(progress, [{"id": 1, "scored_upto": 0}])
    op.create_table(
        "monitor_tallies",
        sa.Column("day", sa.BigInteger, nullable=False),
        sa.Column("release", sa.Integer, nullable=False),
        sa.Column("previous", sa.Integer),
        sa.Column("author_group", sa.Integer, nullable=False),
        sa.Column("assisted", sa.Boolean, nullable=False),
        sa.Column("posts", sa.Integer, nullable=False),
        sa.Column("accepted", sa.Integer, nullable=False),
        sa.Column("pairs", sa.Integer, nullable=False),
        sa.Column("new_tags", sa.Integer, nullable=False),
        sa.Column("champion_hits", sa.Integer, nullable=False),
        sa.Column("previous_hits", sa.Integer, nullable=False),
        sa.Column("baseline_hits", sa.Integer, nullable=False),
        sa.Column("previous_differs", sa.Integer, nullable=False),
        sa.Column("baseline_differs", sa.Integer, nullable=False),
        sa.Index("ix_monitor_tallies_day", "day"),
    )
    op.create_table(
        "monitor_alerts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("severity", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("advice", sa.Text, nullable=False),
        sa.Column("opened_at", sa.BigInteger, nullable=False),
        sa.Column("resolved_at", sa.BigInteger, index=True),
        sa.Column("sent_at", sa.BigInteger),
        sqlite_autoincrement=True,
    )
