"""Key tag rules by id, so that a tag can have a block or campaign for each of several authors."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_COLUMNS = "kind, tag, authors, keywords, until"


def upgrade() -> None:
    op.execute(f"CREATE TEMPORARY TABLE old_tag_rules AS SELECT {_COLUMNS} FROM tag_rules")
    op.drop_table("tag_rules")
    op.create_table(
        "tag_rules",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("tag", sa.Text, nullable=False),
        sa.Column("authors", sa.JSON, nullable=False),
        sa.Column("keywords", sa.JSON, nullable=False),
        sa.Column("until", sa.BigInteger),
    )
    op.execute(f"INSERT INTO tag_rules ({_COLUMNS}) SELECT {_COLUMNS} FROM old_tag_rules")
    op.drop_table("old_tag_rules")
