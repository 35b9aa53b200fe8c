"""Removes a stored batch's changes, and retains what other batches also contain."""

import numpy as np
import polars as pl
import sqlalchemy as sa

from tagcast.storage.authors import remove_authors_without_posts
from tagcast.storage.database import in_values
from tagcast.storage.frames import insert_frame, read_frame
from tagcast.storage.merging import replace_posts
from tagcast.storage.post_frames import CONTENT_COLUMNS
from tagcast.storage.revisions import Revision
from tagcast.storage.schema import POST_KEY, earlier_versions, posts, repeats


def roll_back_batch(revision: Revision, batch_id: int) -> tuple[int, int]:
    """Remove the posts that only this batch contains, and revert its edits.

    Returns:
        The number of posts removed, and the number of edits reverted.
    """
    connection = revision.connection
    connection.execute(repeats.delete().filter_by(batch_id=batch_id))
    is_later = repeats.c.batch_id > batch_id

    _reassign_repeated_rows(connection, earlier_versions, batch_id, is_later)
    connection.execute(earlier_versions.delete().filter_by(batch_id=batch_id))
    _reassign_repeated_rows(connection, posts, batch_id, is_later)
    reverted_count = _restore_earlier_versions(revision, batch_id)
    # A crawl that started before this batch can have finished after it.
    _reassign_repeated_rows(connection, posts, batch_id, ~is_later)

    is_in_batch = posts.c.batch_id == batch_id
    author_ids = connection.scalars(
        sa.select(posts.c.author_id).where(is_in_batch).distinct()
    ).all()
    if removed_count := revision.delete_posts(is_in_batch):
        revision.mark_removal()
        remove_authors_without_posts(connection, list(author_ids))
    return removed_count, reverted_count


def _reassign_repeated_rows(
    connection: sa.Connection, table: sa.Table, batch_id: int, condition: sa.ColumnElement[bool]
) -> None:
    """Give each of the batch's rows in `table` to the first batch that repeated it.

    Args:
        condition: Selects the rows of `repeats` to consider.
    """
    is_in_batch = table.c.batch_id == batch_id
    query = sa.select(table.c.number).where(is_in_batch)
    rows = read_frame(connection, query).sort("number")
    numbers = rows["number"].to_numpy()
    owner_ids = np.zeros(len(numbers), np.int64)
    ranges = repeats.select().where(condition).order_by(repeats.c.batch_id.desc())
    for owner_id, first, last in connection.execute(ranges):
        owner_ids[slice(*np.searchsorted(numbers, [first, last + 1]))] = owner_id
    repeated = rows.with_columns(owner_id=owner_ids).filter(pl.col("owner_id") > 0)
    for (owner_id,), group in repeated.group_by("owner_id"):
        is_selected = in_values(connection, table.c.number, group["number"])
        if table is earlier_versions:  # A batch after the edit repeated a different version.
            is_selected &= table.c.replaced_by > owner_id
        connection.execute(table.update().where(is_in_batch, is_selected).values(batch_id=owner_id))


def _restore_earlier_versions(revision: Revision, batch_id: int) -> int:
    """Revert each of the batch's posts to its latest earlier version, and return their number."""
    connection = revision.connection
    query = sa.select(earlier_versions, *posts.c["first_revision", *POST_KEY]).where(
        posts.c.batch_id == batch_id, posts.c.number == earlier_versions.c.number
    )
    versions = read_frame(connection, query).sort(
        "edited_at", "replaced_at", "batch_id", descending=[False, False, True]
    )
    if versions.is_empty():
        return 0
    is_latest = pl.col("number").is_last_distinct()
    names = ["number", "batch_id", "first_revision", *POST_KEY, *CONTENT_COLUMNS]
    restored = versions.filter(is_latest).select(names, revision=revision.mark_removal())
    replace_posts(connection, restored)
    is_restored = in_values(connection, earlier_versions.c.number, restored["number"])
    connection.execute(earlier_versions.delete().where(is_restored))
    remaining = versions.filter(~is_latest).select(earlier_versions.c.keys())
    insert_frame(connection, earlier_versions, remaining)
    return restored.height
