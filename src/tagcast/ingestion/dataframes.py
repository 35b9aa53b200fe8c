"""Converts a caller's Polars or pandas frame of posts, as the store would, without a store."""

from typing import Any

import polars as pl

from tagcast.errors import TagcastError
from tagcast.ingestion.settings import ValidationSettings
from tagcast.ingestion.validation.rows import check_rows
from tagcast.storage.post_frames import STORED_POST, TIME

_REQUIRED_COLUMNS = ("user", "created_at", "text")
_OPTIONAL_COLUMNS = ("id", "is_repost", "tags", "shown")


def convert_to_post_frame(posts: Any) -> pl.DataFrame:
    """Return `posts` as a `STORED_POST` frame, oldest first. Of repeated ids, the last counts.

    Raises:
        TagcastError: If a required column is absent, or a row would be quarantined by `ingest`.
    """
    if not hasattr(posts, "columns"):
        raise TagcastError(f"posts must be a Polars or pandas frame, not {type(posts).__name__}")
    if missing := [name for name in _REQUIRED_COLUMNS if name not in posts.columns]:
        raise TagcastError(f"posts needs a column {missing[0]}, and has {list(posts.columns)}")
    columns = [name for name in _REQUIRED_COLUMNS + _OPTIONAL_COLUMNS if name in posts.columns]
    try:
        frame = pl.DataFrame(posts[columns])
        frame = frame.select(_convert_column(frame[name]) for name in columns)
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise TagcastError(f"posts cannot be read: {str(error).splitlines()[0]}") from None
    valid, invalid = check_rows(frame.with_row_index("line"), ValidationSettings())
    if len(invalid):
        raise TagcastError(f"row {invalid['line'][0]} of posts is invalid: {invalid['reason'][0]}")
    return (
        valid.with_columns(pl.col("tags", "shown").str.extract_all("[^ ]+"), user="handle")
        .with_columns(pl.col("tags").fill_null([]))
        .select(STORED_POST.names())
        .unique(["user", "id"], keep="last")
        .sort("created_at", "id", "user")
    )


def _convert_column(column: pl.Series) -> pl.Series:
    if column.name == "created_at":
        if column.dtype.is_numeric():
            raise TypeError(f"created_at must hold datetimes or ISO 8601 text, not {column.dtype}")
        return (
            column.str.to_datetime(time_zone="UTC")
            if column.dtype == pl.String
            else column.cast(TIME)
        )
    if column.name in ("tags", "shown") and column.dtype == pl.String:
        return column.str.extract_all(r"[^\s,#＃][^\s,]*")
    return column.cast(STORED_POST[column.name])
