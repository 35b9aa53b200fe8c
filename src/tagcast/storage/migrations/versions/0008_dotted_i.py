"""Merge the stored tags and rules that have one key, now that "İ" matches "i"."""

import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_tag_rules = sa.table(
    "tag_rules",
    *map(sa.column, ("id", "kind", "tag", "until")),
    sa.column("authors", sa.JSON),
    sa.column("keywords", sa.JSON),
)


def upgrade() -> None:
    connection = op.get_bind()
    for table_name in ("posts", "earlier_versions", "waiting_posts"):
        _deduplicate_tags(connection, sa.table(table_name, sa.column("number"), sa.column("tags")))
    _update_rules(connection)


def _normalize_tag(tag: str) -> str:
    """A copy of `normalize_tag` at this revision: a migration must not change with the package."""
    return unicodedata.normalize("NFKC", tag).casefold().replace("i\u0307", "i")


def _deduplicate_tags(connection: sa.Connection, table: sa.TableClause) -> None:
    query = table.select().where(table.c.tags.contains("İ") | table.c.tags.contains("\u0307"))
    for number, tags in connection.execute(query).all():
        spellings: dict[str, str] = {}
        for tag in tags.split(" "):
            spellings.setdefault(_normalize_tag(tag), tag)
        if (distinct_tags := " ".join(spellings.values())) != tags:
            update = table.update().filter_by(number=number, tags=tags)
            connection.execute(update.values(tags=distinct_tags))


def _update_rules(connection: sa.Connection) -> None:
    """Normalize keywords, and merge reservations of one tag, which would exclude each other."""
    reservations: dict[str, dict] = {}
    for row in connection.execute(_tag_rules.select().order_by(_tag_rules.c.id)).all():
        rule = row._asdict()
        rule["keywords"] = list(dict.fromkeys(map(_normalize_tag, row.keywords)))
        if row.kind == "reserve":
            rule = reservations.setdefault(_normalize_tag(row.tag), rule)
        if rule["id"] != row.id:
            connection.execute(_tag_rules.delete().filter_by(id=row.id))
            rule["authors"] = list(dict.fromkeys(rule["authors"] + row.authors))
            rule["until"] = rule["until"] and row.until and max(rule["until"], row.until)
        connection.execute(_tag_rules.update().filter_by(id=rule["id"]).values(rule))
