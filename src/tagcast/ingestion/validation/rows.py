"""The row checks: converts incoming rows to storable ones, and gives a reason for each other."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import polars as pl

from tagcast.ingestion.settings import ValidationSettings
from tagcast.limits import MAX_NAME_LENGTH, MAX_TAGS
from tagcast.storage.keys import fill_missing_ids
from tagcast.storage.post_frames import CONTENT_COLUMNS, INCOMING, STORED_POST, CheckedRows
from tagcast.text.handles import normalize_handle
from tagcast.text.hashtags import extract_hashtags, merge_listed_tags, normalize_tag

# Before the first hashtag, and after the zero dates of Unix, Excel and Apple.
EARLIEST_VALID_TIME = datetime(2002, 1, 1, tzinfo=UTC)
# A local time without a zone is read as UTC, so it can appear this far in the future.
_MAX_UTC_OFFSET = timedelta(hours=14)
_MAX_QUARANTINED_LENGTH = 2_000

_SCHEMA = {**INCOMING, "shown": STORED_POST["shown"]}


def get_latest_valid_time() -> datetime:
    """Return the latest time that a post can have now."""
    return datetime.now(UTC) + _MAX_UTC_OFFSET


def check_rows(incoming: pl.DataFrame, settings: ValidationSettings) -> CheckedRows:
    """Split an `INCOMING` frame, which may also have `shown`, into valid and invalid rows."""
    rows = _normalize_rows(incoming).with_columns(reason=_get_rejection_reason(settings))
    is_valid = pl.col("reason").is_null()
    tag_sources = rows.select(pl.when(is_valid).then(pl.col("text", "extra_tags", "tags")))
    has_too_many_tags = pl.col("tags").str.count_matches(" ", literal=True) >= MAX_TAGS
    rows = rows.with_columns(tags=_extract_tags(tag_sources)).with_columns(
        reason=pl.coalesce(
            "reason", pl.when(has_too_many_tags).then(pl.lit(f"over {MAX_TAGS} hashtags"))
        )
    )
    valid = fill_missing_ids(rows.filter(is_valid)).with_columns(pl.col("shown").list.join(" "))
    invalid = rows.filter(~is_valid).select(
        pl.col("handle", "account", "id", "text", "reason").str.head(_MAX_QUARANTINED_LENGTH),
        "line",
    )
    return CheckedRows(valid.select("handle", "account", "id", *CONTENT_COLUMNS), invalid)


def _normalize_rows(incoming: pl.DataFrame) -> pl.DataFrame:
    rows = incoming.with_columns(
        (pl.col(name) if name in incoming.columns else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in _SCHEMA.items()
    ).select(*_SCHEMA)
    # PostgreSQL cannot store NUL, and stored tags are separated by spaces.
    clean_tag = pl.element().str.replace_all(r"[\x00\s]", "").str.strip_chars_start("#＃")
    rows = rows.with_columns(
        pl.col(pl.String).str.replace_all("\0", "", literal=True),
        pl.col("extra_tags", "tags", "shown").list.eval(clean_tag).list.filter(pl.element() != ""),
    )
    return rows.with_columns(
        handle=_map_distinct(rows["user"], normalize_handle).replace("", None),
        account=pl.col("author_id").replace("", None),
        id=pl.col("id").str.strip_chars().replace("", None),
        text=pl.col("text").fill_null(""),  # a post can consist of an image
        is_repost=pl.col("is_repost").fill_null(False),
    )


def _get_rejection_reason(settings: ValidationSettings) -> pl.Expr:
    created_at, max_length = pl.col("created_at"), settings.max_text_length
    latest_time = pl.max_horizontal(created_at, "edited_at")
    name_length = pl.max_horizontal(pl.col("handle", "account", "id").str.len_bytes())
    conditions = {
        "no author": pl.col("handle").is_null() & pl.col("account").is_null(),
        "no time": created_at.is_null(),
        f"impossible time: before {EARLIEST_VALID_TIME.year}": created_at < EARLIEST_VALID_TIME,
        "impossible time: in the future": latest_time > get_latest_valid_time(),
        f"text over {max_length:,} characters": pl.col("text").str.len_chars() > max_length,
        f"author or id over {MAX_NAME_LENGTH} bytes": name_length > MAX_NAME_LENGTH,
    }
    reasons = (pl.when(condition).then(pl.lit(reason)) for reason, condition in conditions.items())
    return pl.coalesce("problem", *reasons)


def _extract_tags(rows: pl.DataFrame) -> pl.Series:
    """Return each row's distinct tags, separated by spaces; null if it has none.

    Neither a hashtag nor a link contains a space, so the extractor, which is the slow part, runs
    only on the words that contain "#", and once for each distinct word.
    """
    rows = _merge_irregular_tags(rows).with_row_index()
    words = _explode_tags(
        rows.filter(pl.col("tags").is_null()),
        pl.col("text").str.extract_all(r"[^ \n]*[#＃][^ \n]*"),
    )
    words = words.with_columns(tag=_map_distinct(words["tag"], _join_hashtags))
    tags = pl.concat(
        [
            _explode_tags(words, pl.col("tag").str.split(" ")),
            _explode_tags(rows, pl.coalesce("tags", "extra_tags")),
        ]
    )
    joined = (
        tags.with_columns(key=_map_distinct(tags["tag"], normalize_tag))
        .unique(["index", "key"], keep="first", maintain_order=True)
        .group_by("index")
        .agg(pl.col("tag").str.join(" "))
    )
    nulls = pl.repeat(None, rows.height, dtype=pl.String, eager=True)
    return nulls.scatter(joined["index"], joined["tag"])


def _merge_irregular_tags(rows: pl.DataFrame) -> pl.DataFrame:
    """Set `tags` where `extra_tags` has one such as "COVID-19", which `text` gives truncated."""
    has_word = pl.element().str.contains(r"[\p{L}\p{So}\p{Extended_Pictographic}]")
    rows = rows.with_columns(pl.col("extra_tags").list.filter(has_word))
    candidates = rows.with_row_index().filter(pl.col("tags").is_null())
    listed = _explode_tags(candidates, pl.col("extra_tags"))
    is_irregular = _map_distinct("#" + listed["tag"], _join_hashtags) != listed["tag"]
    indices = listed["index"].filter(is_irregular).unique()
    if indices.is_empty():
        return rows
    tags = rows["tags"].to_list()
    for index, text, extra_tags in zip(indices, *rows[indices]["text", "extra_tags"], strict=True):
        tags[index] = merge_listed_tags(text, extra_tags)
    return rows.with_columns(tags=pl.Series(tags, dtype=INCOMING["tags"]))


def _explode_tags(rows: pl.DataFrame, lists: pl.Expr) -> pl.DataFrame:
    """Return `index` and `tag`, with one row for each non-empty element of `lists`."""
    return rows.select("index", tag=lists).explode("tag").filter(pl.col("tag") != "")


@lru_cache(maxsize=1 << 17)
def _join_hashtags(word: str) -> str:
    return " ".join(extract_hashtags(word))


def _map_distinct(values: pl.Series, function: Callable[[str], str]) -> pl.Series:
    distinct_values = values.drop_nulls().unique()
    results = pl.Series(list(map(function, distinct_values.to_list())), dtype=pl.String)
    return values.replace(distinct_values, results)
