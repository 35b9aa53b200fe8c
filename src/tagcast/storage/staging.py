"""The rows of a batch that are not posts: quarantined, or staged while it is open or held."""

from collections.abc import Collection, Iterator

import polars as pl
import sqlalchemy as sa

from tagcast.storage.batch_rollback import roll_back_batch
from tagcast.storage.batches import IngestBatch
from tagcast.storage.database import in_values
from tagcast.storage.frames import CHUNK_ROW_COUNT, insert_frame, read_chunks, read_frame
from tagcast.storage.post_frames import CONTENT_COLUMNS, QUOTED_CELL_PATTERN, CheckedRows
from tagcast.storage.revisions import Revision
from tagcast.storage.schema import (
    aliases,
    authors,
    earlier_versions,
    posts,
    quarantine,
    waiting_posts,
)
from tagcast.storage.store import Store
from tagcast.storage.tombstone_matching import add_drop_markers, filter_erased_rows


def filter_valid_rows(
    connection: sa.Connection, batch: IngestBatch, rows: CheckedRows
) -> pl.DataFrame:
    """Quarantine the invalid `rows`, discard the erased ones, and return the others."""
    valid, invalid = filter_erased_rows(connection, rows)
    insert_frame(connection, quarantine, invalid.with_columns(batch_id=batch.id))
    batch.rejected += rows.valid.height + rows.invalid.height - valid.height
    return valid


def summarize_rejections(store: Store, batch_ids: list[int]) -> pl.DataFrame:
    """Group the quarantined rows of `batch_ids` by reason, most frequent first.

    Returns:
        `kind` (the reason without its quoted cell), `rows` (the count), and the `line` and
        `reason` of the first such row.
    """
    kind = pl.col("reason").str.replace(QUOTED_CELL_PATTERN, "").alias("kind")
    first_row = pl.col("line", "reason").first()
    with store.read() as connection:
        query = sa.select(*quarantine.c["line", "reason"]).order_by(quarantine.c.number)
        query = query.where(in_values(connection, quarantine.c.batch_id, batch_ids))
        chunk_totals = pl.concat(
            chunk.group_by(kind).agg(first_row, rows=pl.len())
            for chunk in read_chunks(connection, query)
        )
    totals = chunk_totals.group_by("kind").agg(first_row, pl.col("rows").sum())
    return totals.sort("rows", "kind", descending=[True, False])


def stage_rows(connection: sa.Connection, batch: IngestBatch, rows: pl.DataFrame) -> None:
    """Append valid `rows` to the staged rows of `batch`."""
    insert_frame(connection, waiting_posts, rows.with_columns(batch_id=batch.id))
    batch.waiting += rows.height


def move_posts_to_staging(
    connection: sa.Connection, batch: IngestBatch, held_batch: IngestBatch, numbers: Collection[int]
) -> None:
    """Roll back the posts of `batch` with these `numbers`, and stage them in `held_batch`."""
    for table in (posts, earlier_versions):
        update = table.update().where(
            table.c.batch_id == batch.id, in_values(connection, table.c.number, numbers)
        )
        connection.execute(update.values(batch_id=held_batch.id))
    # The rollback can delete an author, so the staged rows must keep the account id.
    account = sa.select(sa.func.min(aliases.c.alias)).where(
        aliases.c.author_id == authors.c.id, aliases.c.kind == "account"
    )
    query = sa.select(
        authors.c.name.label("handle"),
        account.scalar_subquery().label("account"),
        *posts.c["id", *CONTENT_COLUMNS],
    ).where(posts.c.batch_id == held_batch.id, posts.c.author_id == authors.c.id)
    for rows in read_chunks(connection, query.order_by(posts.c.number)):
        stage_rows(connection, held_batch, rows)
    removed_count, reverted_count = roll_back_batch(Revision(connection), held_batch.id)
    batch.added = max(batch.added - removed_count, 0)
    batch.updated = max(batch.updated - reverted_count, 0)


def iter_staged_rows(connection: sa.Connection, batch: IngestBatch) -> Iterator[pl.DataFrame]:
    """Yield the staged rows of `batch` in the order of their arrival, in frames of bounded size."""
    columns, last_number = waiting_posts.c, 0
    query = sa.select(*columns["number", "handle", "account", "id", *CONTENT_COLUMNS])
    query = query.filter_by(batch_id=batch.id).order_by(columns.number).limit(CHUNK_ROW_COUNT)
    while (rows := read_frame(connection, query.where(columns.number > last_number))).height:
        last_number = rows["number"][-1]
        yield rows.drop("number")


def clear_staged_rows(connection: sa.Connection, batch: IngestBatch) -> None:
    """Delete the staged rows of `batch`."""
    connection.execute(waiting_posts.delete().filter_by(batch_id=batch.id))
    batch.waiting = 0


def clear_quarantine(connection: sa.Connection, batch: IngestBatch) -> None:
    """Delete the quarantined rows of `batch`."""
    connection.execute(quarantine.delete().filter_by(batch_id=batch.id))


def discard_batch_rows(connection: sa.Connection, batch: IngestBatch) -> int:
    """Roll back `batch`, and delete its staged and quarantined rows.

    Returns:
        The number of stored and staged posts that were removed.
    """
    author_ids = sa.select(posts.c.author_id).filter_by(batch_id=batch.id)
    names = sa.union(
        sa.select(aliases.c.alias).where(aliases.c.author_id.in_(author_ids)),
        *(
            sa.select(column).filter_by(batch_id=batch.id)
            for table in (waiting_posts, quarantine)
            for column in table.c["handle", "account"]
        ),
    )
    add_drop_markers(connection, filter(None, connection.scalars(names).all()))
    removed_count = batch.waiting + roll_back_batch(Revision(connection), batch.id)[0]
    clear_staged_rows(connection, batch)
    clear_quarantine(connection, batch)
    return removed_count
