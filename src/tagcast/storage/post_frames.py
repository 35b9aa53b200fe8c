"""The schemas of the Polars frames in which packages exchange posts."""

from typing import NamedTuple

import polars as pl

from tagcast.text.hashtags import split_post

TIME = pl.Datetime("us", "UTC")

POST = pl.Schema(
    {
        "id": pl.String(),
        # The author's stable name: their first handle, as `normalize_handle` writes it.
        "user": pl.String(),
        "created_at": TIME,
        "text": pl.String(),
        "is_repost": pl.Boolean(),
        # As written, without "#"; one spelling for each distinct tag.
        "tags": pl.List(pl.String()),
    }
)

# What `Store.read_posts` returns. `shown` lists the tags that the author was offered, and is null
# if the source did not report them.
STORED_POST = pl.Schema({**POST, "shown": pl.List(pl.String())})

# What a source passes to the ingestor, before any check. Every column may be null or absent.
INCOMING = pl.Schema(
    {
        # The first id of an edit chain; null where the id is missing or was rounded.
        "id": pl.String(),
        "user": pl.String(),
        # The platform's permanent id for the author, such as "x:12" or "bluesky:did:plc:…".
        "author_id": pl.String(),
        "created_at": TIME,
        # Orders the versions of one post: an older version never replaces a newer one.
        "edited_at": TIME,
        # Plain text: the source has already decoded HTML.
        "text": pl.String(),
        "is_repost": pl.Boolean(),
        # Tags that the platform lists beside the text.
        "extra_tags": pl.List(pl.String()),
        # The post's complete tags, by its platform's rules. If not null, they are stored as
        # written, and neither `text` nor `extra_tags` is searched.
        "tags": pl.List(pl.String()),
        "line": pl.Int64(),
        # Why the source could not read this row; `text` then contains the raw row.
        "problem": pl.String(),
    }
)

# The invalid cell, as `problem` quotes it. If the row's cells are shifted, it may be a post's text.
QUOTED_CELL_PATTERN = r"(?s) “.*”"

# The columns that make up one version of a post.
CONTENT_COLUMNS = ("created_at", "edited_at", "text", "is_repost", "tags", "shown")


class CheckedRows(NamedTuple):
    """The result of the row checks."""

    valid: pl.DataFrame  # handle, account, id and CONTENT_COLUMNS
    invalid: pl.DataFrame  # handle, account, id, text, line and reason


def create_post_frame(posts: pl.DataFrame) -> pl.DataFrame:
    """Return `posts` as a `POST` frame, with `tags` extracted from `text`. No row is checked."""
    tags = pl.Series([split_post(text)[1] for text in posts["text"]], dtype=POST["tags"])
    return posts.with_columns(tags=tags).select(POST.names()).cast(POST)
