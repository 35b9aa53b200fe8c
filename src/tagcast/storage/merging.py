"""Merges valid rows into the store: each is a new post, an edit, or a version that is known."""

from collections import Counter
from datetime import timedelta

import polars as pl
import sqlalchemy as sa

from tagcast.storage.authors import assign_author_ids
from tagcast.storage.batches import IngestBatch
from tagcast.storage.database import in_values
from tagcast.storage.duplicates import unify_post_ids
from tagcast.storage.frames import insert_frame, read_frame
from tagcast.storage.post_frames import CONTENT_COLUMNS
from tagcast.storage.revisions import Revision
from tagcast.storage.schema import POST_KEY, batches, earlier_versions, posts, repeats
from tagcast.text.hashtags import normalize_tag

# No platform changes a post's time by more than this for an edit.
_EDIT_WINDOW = timedelta(hours=1)
# Some tools truncate a long post, and end it with an ellipsis and a link.
_TEXT_BEFORE_ELLIPSIS = pl.col("text").str.replace(r"…\s*(https://t\.co/\w+)?$", "")
# A version that was never current ranks below those that were, when a rollback restores one.
_NEVER_CURRENT = 0


def merge_rows(revision: Revision, batch: IngestBatch, rows: pl.DataFrame) -> Counter[str]:
    """Store `rows`, which have the columns of `CheckedRows.valid`, as part of `batch`.

    Returns:
        The row counts `added`, `updated` and `unchanged`; `outdated`, the unchanged rows that are
        a replaced version of their post; and `reused_ids`, the rows that appear to be a different
        post than another with the same author and id.
    """
    if rows.is_empty():
        return Counter()
    connection = revision.connection
    rows = unify_post_ids(revision, batch.id, assign_author_ids(revision, rows))
    versions = _join_earlier_versions(connection, _join_stored_posts(connection, batch, rows))

    is_new, is_outdated = pl.col("number").is_null(), pl.col("replaced_at").is_not_null()
    is_change = is_new | (_is_edit() & ~is_outdated)
    changes, superseded = _select_latest_versions(versions.filter(is_change))
    added, edits = changes.filter(is_new), changes.filter(~is_new)
    if added.height:
        added = _insert_new_posts(revision, batch.id, added)
    if edits.height:
        _apply_edits(revision, batch.id, edits)

    known = versions.filter(~is_change)
    is_other_version = is_outdated | (pl.col("text") != _stored("text"))
    _record_repeats(connection, batch.id, known.filter(~is_other_version))
    other_versions = [known.filter(is_other_version)]
    reused_id_count = edits.filter(_is_different_post()).height
    if superseded.height:
        latest = pl.concat([added, edits]).select(*POST_KEY, "number", "created_at", "text")
        superseded = superseded.select(*POST_KEY, *CONTENT_COLUMNS).join(
            latest, on=POST_KEY, suffix="_stored"
        )
        other_versions.append(superseded.filter(pl.col("text") != _stored("text")))
        reused_id_count += superseded.filter(_is_different_post()).height
    _record_other_versions(connection, batch.id, pl.concat(other_versions, how="diagonal"))
    return Counter(
        added=added.height,
        updated=edits.height,
        unchanged=rows.height - changes.height,
        outdated=known.filter(is_outdated).height,
        reused_ids=reused_id_count,
    )


def _stored(column_name: str) -> pl.Expr:
    return pl.col(f"{column_name}_stored")


def _get_edit_time(column_name: str) -> pl.Expr:
    return pl.col(column_name).cast(pl.Int64).fill_null(0)


def _join_stored_posts(
    connection: sa.Connection, batch: IngestBatch, rows: pl.DataFrame
) -> pl.DataFrame:
    """Add the columns of each row's stored post; its content columns get the suffix `_stored`."""
    query = sa.select(
        *posts.c["number", "batch_id", "first_revision", *POST_KEY, *CONTENT_COLUMNS],
        sa.exists()
        .where(batches.c.id == posts.c.batch_id, batches.c.source == batch.source)
        .label("is_same_source"),
    ).where(in_values(connection, posts.c.id, rows["id"].unique().to_list()))
    stored = read_frame(connection, query)
    return rows.join(stored, on=POST_KEY, how="left", suffix="_stored", maintain_order="left")


def _join_earlier_versions(connection: sa.Connection, rows: pl.DataFrame) -> pl.DataFrame:
    """Add `replaced_at`, which is not null for an apparent edit that was seen before."""
    edits = rows.with_row_index().filter(pl.col("number").is_not_null() & _is_edit())
    query = sa.select(*earlier_versions.c["number", "replaced_at", *CONTENT_COLUMNS]).where(
        in_values(connection, earlier_versions.c.number, edits["number"])
    )
    has_equal_metadata = pl.all_horizontal(
        pl.col(name).eq_missing(pl.col(f"{name}_earlier"))
        for name in ("created_at", "is_repost", "tags")
    )
    matches = (
        edits.join(read_frame(connection, query), on=["number", "text"], suffix="_earlier")
        .filter(
            _get_edit_time("edited_at") <= _get_edit_time("edited_at_earlier"),
            (pl.col("text") != _stored("text")) | has_equal_metadata,
        )
        .group_by("index")
        .agg(pl.col("replaced_at").max())
    )
    joined = rows.with_row_index().join(matches, on="index", how="left", maintain_order="left")
    return joined.drop("index")


def _is_truncated(full_length: pl.Expr) -> pl.Expr:
    """Whether `text` is empty or ends in an ellipsis, with fewer than `full_length` characters."""
    stem = _TEXT_BEFORE_ELLIPSIS
    return ((stem != pl.col("text")) | (stem == "")) & (stem.str.len_chars() < full_length)


def _is_edit() -> pl.Expr:
    """Whether a row is newer or more complete than its stored post."""
    tags, stored_tags = pl.col("tags").fill_null(""), _stored("tags").fill_null("")
    has_new_metadata = (
        ((pl.col("created_at") - _stored("created_at")).abs() >= timedelta(minutes=1))
        | (pl.col("is_repost") & ~_stored("is_repost"))
        # Another source may omit the tags that are not in the text; the same source does not.
        | (tags.str.len_bytes() > stored_tags.str.len_bytes())
        | (pl.col("is_same_source") & (tags != stored_tags))
    )
    is_different = (
        pl.when(pl.col("text") == _stored("text"))
        .then(has_new_metadata)
        .otherwise(~_is_truncated(_stored("text").str.len_chars()))
    )
    edit_time, stored_edit_time = _get_edit_time("edited_at"), _get_edit_time("edited_at_stored")
    return (edit_time > stored_edit_time) | ((edit_time == stored_edit_time) & is_different)


def _is_different_post() -> pl.Expr:
    is_distant = (pl.col("created_at") - _stored("created_at")).abs() > _EDIT_WINDOW
    return is_distant & (pl.col("text") != _stored("text")) & pl.col("edited_at").is_null()


def _select_latest_versions(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split `rows` into the latest version of each post, and the other distinct versions."""
    if not rows["id"].is_duplicated().any():
        return rows, rows.clear()
    is_complete = ~_is_truncated(pl.col("text").str.len_chars().max().over(POST_KEY))
    ordered = rows.unique(
        [*POST_KEY, "edited_at", "text", "tags"], keep="first", maintain_order=True
    ).sort("edited_at", is_complete.alias("is_complete"), maintain_order=True)
    is_latest = pl.struct(POST_KEY).is_last_distinct()
    return ordered.filter(is_latest), ordered.filter(~is_latest)


def _insert_new_posts(revision: Revision, batch_id: int, rows: pl.DataFrame) -> pl.DataFrame:
    """Insert `rows`, and return them with their `number` and `first_revision`."""
    numbers = revision.allocate_post_numbers(rows.height)
    rows = rows.sort("created_at", maintain_order=True).with_columns(
        number=pl.int_range(numbers.start, numbers.stop),
        first_revision=pl.lit(revision.number, pl.Int64),
    )
    insert_frame(revision.connection, posts, _select_post_columns(revision, batch_id, rows))
    return rows


def _apply_edits(revision: Revision, batch_id: int, edits: pl.DataFrame) -> None:
    replaced = edits.select(
        "number",
        "batch_id",
        *(_stored(name).alias(name) for name in CONTENT_COLUMNS),
        replaced_by=batch_id,
        replaced_at=revision.number,
    )
    insert_frame(revision.connection, earlier_versions, replaced)
    is_same_text = pl.col("text") == _stored("text")
    edits = edits.with_columns(
        shown=pl.coalesce("shown", _stored("shown")),
        is_repost=pl.col("is_repost") | (_stored("is_repost") & is_same_text),
    )
    replace_posts(revision.connection, _select_post_columns(revision, batch_id, edits))
    originals = edits.filter(~_stored("is_repost"))
    if any(map(_removes_tag, originals["tags_stored"], originals["tags"], originals["is_repost"])):
        revision.mark_removal()


def replace_posts(connection: sa.Connection, rows: pl.DataFrame) -> None:
    """Overwrite stored posts by `number`. `rows` has every column of the `posts` table."""
    connection.execute(posts.delete().where(in_values(connection, posts.c.number, rows["number"])))
    insert_frame(connection, posts, rows)


def _select_post_columns(revision: Revision, batch_id: int, rows: pl.DataFrame) -> pl.DataFrame:
    names = ["number", "first_revision", *POST_KEY, *CONTENT_COLUMNS]
    return rows.select(names, batch_id=batch_id, revision=revision.number)


def _removes_tag(stored_tags: str | None, tags: str | None, is_repost: bool) -> bool:
    retained_tags = set() if is_repost else set(map(normalize_tag, (tags or "").split()))
    return not retained_tags.issuperset(map(normalize_tag, (stored_tags or "").split()))


def _record_other_versions(connection: sa.Connection, batch_id: int, rows: pl.DataFrame) -> None:
    """Store versions that did not become current, unless the batch already has them."""
    if rows.is_empty():
        return
    key = ["number", "edited_at", "text", "tags"]
    query = sa.select(*earlier_versions.c[*key]).where(
        earlier_versions.c.batch_id == batch_id,
        in_values(connection, earlier_versions.c.number, rows["number"]),
    )
    rows = rows.unique(key).join(
        read_frame(connection, query), on=key, how="anti", nulls_equal=True
    )
    rows = rows.select(
        "number",
        *CONTENT_COLUMNS,
        pl.col("replaced_at").fill_null(_NEVER_CURRENT),
        batch_id=batch_id,
        replaced_by=batch_id,
    )
    insert_frame(connection, earlier_versions, rows)


def _record_repeats(connection: sa.Connection, batch_id: int, rows: pl.DataFrame) -> None:
    """Store, as ranges of post numbers, which posts of other batches this batch also contains."""
    number = pl.col("number")
    ranges = (
        rows.filter(pl.col("batch_id") != batch_id)
        .select(number.unique().sort())
        .group_by(range_id=number - pl.int_range(pl.len()))
        .agg(first=number.min(), last=number.max())
    )
    insert_frame(connection, repeats, ranges.drop("range_id").with_columns(batch_id=batch_id))
