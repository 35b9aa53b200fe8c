"""Adds tombstones, and filters out the incoming rows that match one."""

from collections.abc import Collection, Iterable

import polars as pl
import sqlalchemy as sa

from tagcast.storage.authors import read_aliases
from tagcast.storage.database import in_values
from tagcast.storage.frames import insert_frame, read_frame
from tagcast.storage.keys import CREATED_MINUTE, compute_row_digests
from tagcast.storage.post_frames import QUOTED_CELL_PATTERN, CheckedRows
from tagcast.storage.schema import tombstones
from tagcast.storage.tombstones import compute_digest

# A repost quotes its original, often truncated and after "RT @handle: ".
_REPOST_PREFIX = r"^RT @([^\s:]+): "
QUOTE = pl.col("text").str.replace(_REPOST_PREFIX, "").str.head(100)
# The keys of each kind of post tombstone. "content" matches a post that comes without its id.
_POST_KEYS = {"post": [pl.col("id")], "content": [CREATED_MINUTE, pl.col("text")]}
# The digest of a "dropped" marker that matches every author.
_ANY_AUTHOR = "*"


def add_author_tombstones(connection: sa.Connection, aliases: Collection[str]) -> None:
    """Reject all future rows with one of these handles or account ids."""
    digests = _compute_alias_digests(aliases)
    _add_tombstones(connection, "author", digests)
    connection.execute(tombstones.delete().where(_is_match(connection, "dropped", digests)))


def add_post_tombstones(
    connection: sa.Connection, posts: pl.DataFrame, aliases: Iterable[str]
) -> None:
    """Reject future copies of `posts` (`id`, `created_at`, `text`) by the author of `aliases`."""
    for alias in aliases:
        for kind, keys in _POST_KEYS.items():
            digests = compute_row_digests(posts.select(keys).drop_nulls())
            _add_tombstones(connection, kind, digests, compute_digest(alias))


def add_quote_tombstones(connection: sa.Connection, quotes: pl.Series) -> None:
    """Clear the text of future reposts whose `QUOTE` is one of `quotes`."""
    _add_tombstones(connection, "quote", compute_row_digests(quotes.to_frame()))


def add_drop_markers(connection: sa.Connection, aliases: Iterable[str]) -> None:
    """Record that these authors had rows in a dropped batch. A marker rejects nothing.

    Stage outputs and the database's free pages can still contain such rows, so an erasure must
    clear the workspace even if it finds no row of the author.
    """
    _add_tombstones(connection, "dropped", _compute_alias_digests(aliases))


def has_drop_marker(connection: sa.Connection, aliases: Iterable[str]) -> bool:
    """Return whether one of `aliases` may have had rows in a dropped batch."""
    digests = [*_compute_alias_digests(aliases), _ANY_AUTHOR]
    return not _find_tombstones(connection, "dropped", digests).is_empty()


def remove_wildcard_drop_marker(connection: sa.Connection) -> None:
    """Remove the marker that a migration adds for drops whose authors were not recorded."""
    connection.execute(tombstones.delete().filter_by(kind="dropped", digest=_ANY_AUTHOR))


def has_post_tombstone(connection: sa.Connection, post_id: str) -> bool:
    """Return whether any author's post with `post_id` was erased."""
    return not _find_tombstones(connection, "post", [compute_digest(post_id)]).is_empty()


def filter_erased_rows(connection: sa.Connection, rows: CheckedRows) -> CheckedRows:
    """Remove the erased rows, and clear the text of rows that may quote erased posts."""
    if not connection.scalar(sa.exists().where(tombstones.c.kind != "dropped").select()):
        return rows
    valid, invalid = (frame.filter(~match_erased_rows(connection, frame)) for frame in rows)
    is_quote = valid["is_repost"].clone()
    repost_indices = is_quote.arg_true()
    is_quote.scatter(repost_indices, match_erased_quotes(connection, valid[repost_indices]))
    valid = valid.with_columns(
        text=pl.when(is_quote).then(pl.lit("")).otherwise("text"),
        tags=pl.when(~is_quote).then("tags"),
    )
    # An invalid row without an author or id may be an erased post that no tombstone matches.
    has_key = pl.coalesce("handle", "account").is_not_null() & pl.col("id").is_not_null()
    redacted_reason = pl.col("reason").str.replace(QUOTED_CELL_PATTERN, "")
    invalid = invalid.with_columns(
        text=pl.when(has_key).then("text"),
        reason=pl.when(has_key).then("reason").otherwise(redacted_reason),
    )
    return CheckedRows(valid, invalid)


def match_erased_rows(connection: sa.Connection, rows: pl.DataFrame) -> pl.Series:
    """Return a mask of the `rows` (`handle`, `account`, `id`) whose author or post was erased."""
    is_erased = _match_values(connection, "author", rows["handle"])
    is_erased |= _match_values(connection, "author", rows["account"])
    for kind, keys in _POST_KEYS.items():
        has_keys = kind == "post" or "created_at" in rows.columns
        if not (
            has_keys and connection.scalar(sa.exists().where(tombstones.c.kind == kind).select())
        ):
            continue
        keyed = rows.select("handle", "account", digest=compute_row_digests(rows.select(keys)))
        matches = keyed.with_row_index().join(
            _find_tombstones(connection, kind, keyed["digest"]), on="digest"
        )
        for index, handle, account, _, owner in matches.iter_rows():
            if owner in map(compute_digest, read_aliases(connection, handle, account)):
                is_erased[index] = True
    return is_erased


def match_erased_quotes(connection: sa.Connection, reposts: pl.DataFrame) -> pl.Series:
    """Return a mask of the `reposts` whose `text` quotes an erased author or post."""
    quoted_authors = reposts["text"].str.extract(_REPOST_PREFIX).str.to_lowercase()
    return _match_values(connection, "author", quoted_authors) | _match_values(
        connection, "quote", reposts.select(QUOTE).to_series()
    )


def _compute_alias_digests(aliases: Iterable[str]) -> pl.Series:
    return pl.Series(list(map(compute_digest, aliases)), dtype=pl.String)


def _match_values(connection: sa.Connection, kind: str, values: pl.Series) -> pl.Series:
    distinct_values = values.drop_nulls().unique()
    digests = compute_row_digests(distinct_values.to_frame())
    erased_digests = _find_tombstones(connection, kind, digests)["digest"]
    erased_values = distinct_values.filter(digests.is_in(erased_digests.implode()))
    return values.is_in(erased_values.implode()).fill_null(False)


def _is_match(
    connection: sa.Connection, kind: str, digests: Iterable[str]
) -> sa.ColumnElement[bool]:
    return (tombstones.c.kind == kind) & in_values(connection, tombstones.c.digest, digests)


def _find_tombstones(connection: sa.Connection, kind: str, digests: Iterable[str]) -> pl.DataFrame:
    query = sa.select(*tombstones.c["digest", "owner"])
    return read_frame(connection, query.where(_is_match(connection, kind, digests)))


def _add_tombstones(
    connection: sa.Connection, kind: str, digests: pl.Series, owner: str = ""
) -> None:
    rows = digests.unique().to_frame("digest").with_columns(kind=pl.lit(kind), owner=pl.lit(owner))
    existing = _find_tombstones(connection, kind, digests)
    insert_frame(connection, tombstones, rows.join(existing, on=["digest", "owner"], how="anti"))
