"""The monitor's tables. They contain no text, tag or handle of a post, so erasure skips them."""

import sqlalchemy as sa

from tagcast.storage.schema import UtcTime, metadata

# A single row.
progress_table = sa.Table(
    "monitor_progress",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    # Live posts first stored up to this revision are counted in `aggregates_table`.
    sa.Column("scored_upto", sa.BigInteger, nullable=False),
    sa.Column("report", sa.Text),  # A `records.Report`, as JSON.
)

KEY_COLUMNS = ("day", "release", "previous", "author_group", "assisted")
COUNT_COLUMNS = (
    "posts",  # Original posts, with or without tags.
    "accepted",  # Posts that contain a tag that was suggested to their author.
    "pairs",
    "new_tags",
    "champion_hits",
    "previous_hits",
    "baseline_hits",
    # Pairs that are a hit for exactly one of the champion and the named model.
    "previous_differs",
    "baseline_differs",
)

# Rows with equal `KEY_COLUMNS` are summed when they are read.
aggregates_table = sa.Table(
    "monitor_tallies",
    metadata,
    sa.Column("day", UtcTime, nullable=False),
    sa.Column("release", sa.Integer, nullable=False),
    sa.Column("previous", sa.Integer),
    sa.Column("author_group", sa.Integer, nullable=False),
    sa.Column("assisted", sa.Boolean, nullable=False),
    *(sa.Column(name, sa.Integer, nullable=False) for name in COUNT_COLUMNS),
    sa.Index("ix_monitor_tallies_day", "day"),
)

alerts_table = sa.Table(
    "monitor_alerts",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("severity", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("advice", sa.Text, nullable=False),
    sa.Column("opened_at", UtcTime, nullable=False),
    sa.Column("resolved_at", UtcTime, index=True),
    sa.Column("sent_at", UtcTime),
    sqlite_autoincrement=True,
)
