"""Keys that identify a post whose source gives no id."""

import polars as pl

from tagcast.storage.tombstones import compute_digest

# It sorts after every character that a platform's id starts with.
SYNTHETIC_ID_PREFIX = "~"
MICROSECONDS_PER_MINUTE = 60_000_000

HAS_SYNTHETIC_ID = pl.col("id").str.starts_with(SYNTHETIC_ID_PREFIX)
# Spreadsheets often truncate times to the minute.
CREATED_MINUTE = (pl.col("created_at").cast(pl.Int64) // MICROSECONDS_PER_MINUTE).alias("minute")


def compute_row_digests(rows: pl.DataFrame) -> pl.Series:
    """Return one stable digest for each row, computed from all of its columns."""
    return pl.Series([compute_digest(*row) for row in rows.iter_rows()], dtype=pl.String)


def fill_missing_ids(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace each null `id` by a synthetic id computed from `created_at` and `text`."""
    indices = rows["id"].is_null().arg_true()
    if indices.is_empty():
        return rows
    digests = compute_row_digests(rows[indices].select(pl.col("created_at").dt.epoch("s"), "text"))
    return rows.with_columns(rows["id"].clone().scatter(indices, SYNTHETIC_ID_PREFIX + digests))
