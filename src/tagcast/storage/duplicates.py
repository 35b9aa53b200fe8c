"""Matches a post that one batch has with its platform's id and another batch without it."""

import polars as pl
import sqlalchemy as sa

from tagcast.storage.database import create_values_subquery, in_values
from tagcast.storage.frames import read_frame
from tagcast.storage.keys import (
    CREATED_MINUTE,
    HAS_SYNTHETIC_ID,
    MICROSECONDS_PER_MINUTE,
    SYNTHETIC_ID_PREFIX,
)
from tagcast.storage.revisions import Revision
from tagcast.storage.schema import POST_KEY, posts

# A range, so that it can use the index on `id`.
_IS_SYNTHETIC = sa.and_(
    posts.c.id > SYNTHETIC_ID_PREFIX, posts.c.id < chr(ord(SYNTHETIC_ID_PREFIX) + 1)
)


def unify_post_ids(revision: Revision, batch_id: int, rows: pl.DataFrame) -> pl.DataFrame:
    """Replace synthetic ids by real ones, in the stored posts and in the returned `rows`."""
    connection = revision.connection
    if connection.scalar(sa.exists().where(_IS_SYNTHETIC).select()):
        pairs = _find_duplicates(
            connection, batch_id, rows.filter(~HAS_SYNTHETIC_ID), _IS_SYNTHETIC
        )
        used_keys = sa.select(*posts.c[*POST_KEY]).where(
            in_values(connection, posts.c.id, pairs["id"])
        )
        pairs = pairs.join(read_frame(connection, used_keys), on=POST_KEY, how="anti")
        if pairs.height:
            update = posts.update().where(posts.c.number == sa.bindparam("post_number"))
            connection.execute(update, pairs.select(post_number="number", id="id").to_dicts())
            revision.mark_removal()
    pairs = _find_duplicates(connection, batch_id, rows.filter(HAS_SYNTHETIC_ID), ~_IS_SYNTHETIC)
    if pairs.is_empty():
        return rows
    real_ids = pairs.select(*POST_KEY, "id_stored")
    rows = rows.join(real_ids, on=POST_KEY, how="left", maintain_order="left")
    return rows.with_columns(id=pl.coalesce("id_stored", "id")).drop("id_stored")


def _find_duplicates(
    connection: sa.Connection, batch_id: int, rows: pl.DataFrame, condition: sa.ColumnElement[bool]
) -> pl.DataFrame:
    """Pair `rows` with other batches' posts of equal author, minute and text, one to one."""
    rows = rows.select(*POST_KEY, "text", CREATED_MINUTE)
    minute_starts = (rows["minute"].unique() * MICROSECONDS_PER_MINUTE).to_list()
    start = create_values_subquery(connection, minute_starts).c.value
    query = sa.select(*posts.c["number", *POST_KEY, "created_at", "text"]).where(
        posts.c.created_at.between(start, start + (MICROSECONDS_PER_MINUTE - 1)),
        condition.is_(sa.true()),  # keeps the planner on the index of `created_at`
        posts.c.batch_id != batch_id,
    )
    stored = read_frame(connection, query).with_columns(CREATED_MINUTE)
    pairs = rows.join(stored, on=["author_id", "minute", "text"], suffix="_stored")
    return pairs.unique(POST_KEY).unique("number")
