"""Add the post count and each erasure's progress, and mark what earlier versions did not record."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column(
        "state", sa.Column("post_count", sa.BigInteger, nullable=False, server_default="0")
    )
    op.execute("UPDATE state SET post_count = (SELECT count(*) FROM posts)")

    op.add_column("erasures", sa.Column("workspace_cleared_at", sa.BigInteger))
    op.add_column("erasures", sa.Column("error", sa.Text))
    op.execute("UPDATE erasures SET workspace_cleared_at = cleared_at")

    # These fingerprints came from a hash function that changes between Polars versions.
    op.execute("UPDATE batches SET fingerprint = 'unknown' WHERE fingerprint IS NOT NULL")

    # The authors of these dropped batches are unknown, so the next erasure must clear everything.
    op.execute(
        "INSERT INTO tombstones (kind, digest, owner) SELECT 'dropped', '*', '' "
        "WHERE EXISTS (SELECT 1 FROM batches WHERE status = 'dropped')"
    )
