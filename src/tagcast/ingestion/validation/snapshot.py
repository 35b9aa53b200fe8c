"""The snapshot checks: whether the stored posts as a whole can be trained on."""

from hashlib import blake2b
from pathlib import Path

import polars as pl

from tagcast.ingestion.validation.rows import EARLIEST_VALID_TIME, get_latest_valid_time
from tagcast.ingestion.validation.suite import BETWEEN, DataDocsPage, ExpectationSpec, run_suite
from tagcast.storage.batches import ValidationCheck

_HAS_POSTS = ExpectationSpec(
    "Posts",
    "ExpectTableRowCountToBeBetween",
    {"min_value": 1},
    "there is at least one post",
    "the store has no posts yet. Add some with `tagcast ingest FILE` or `tagcast crawl`, or try "
    "`tagcast demo`",
)


def validate_snapshot(
    posts: pl.DataFrame, data_docs_directory: Path | None = None
) -> list[ValidationCheck]:
    """Check the `POST` frame `posts`. With a directory, also write its Data Docs page there."""
    metrics, counts = _measure_posts(posts)
    expectations = [_HAS_POSTS] if posts.is_empty() else [_HAS_POSTS, *_create_expectations()]
    page = None
    if data_docs_directory:
        page_file = data_docs_directory / get_snapshot_page_name(posts)
        page = DataDocsPage(page_file, counts, has_row_per_post=True)
    return run_suite(metrics, expectations, page)


def get_snapshot_page_name(posts: pl.DataFrame) -> str:
    """Return the file name of the page for `posts`: a hash of everything that the page shows."""
    metrics, counts = _measure_posts(posts)
    digest = blake2b(repr(counts).encode(), digest_size=6)
    for column in metrics:
        digest.update(column.to_numpy().tobytes())
    return f"snapshot-{digest.hexdigest()}.html"


def _measure_posts(posts: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
    """Return one row of integer metrics for each post, and labeled totals."""
    metrics = posts.select(
        is_complete=pl.all_horizontal(pl.col("id", "user", "created_at", "text").is_not_null()),
        is_first_of_its_key=pl.struct("user", "id").is_first_distinct(),
        seconds_since_1970=pl.col("created_at").dt.epoch("s"),
        is_tagged_original=(pl.col("tags").list.len() > 0) & ~pl.col("is_repost"),
    ).cast(pl.Int64)
    counts = {
        "Posts": posts.height,
        "Authors": posts["user"].n_unique(),
        "Posts with a hashtag, reposts excluded": int(metrics["is_tagged_original"].sum()),
    }
    return metrics, counts


def _create_expectations() -> list[ExpectationSpec]:
    time_range = {
        "min_value": EARLIEST_VALID_TIME.timestamp(),
        "max_value": get_latest_valid_time().timestamp(),
    }
    return [
        ExpectationSpec(
            "Hashtags",
            "ExpectColumnSumToBeBetween",
            {"column": "is_tagged_original", "min_value": 1},
            "at least one post that is not a repost has a hashtag",
            "no post has a hashtag, reposts aside, so there is nothing to learn from",
        ),
        ExpectationSpec(
            "Complete",
            BETWEEN,
            {"column": "is_complete", "min_value": 1},
            "every post has an id, an author, a time and a text",
            "{count:,} posts lack an id, an author, a time or a text",
        ),
        ExpectationSpec(
            "Unique",
            BETWEEN,
            {"column": "is_first_of_its_key", "min_value": 1},
            "no two posts share an author and an id",
            "{count:,} posts repeat the author and id of another, which leaks between splits",
        ),
        ExpectationSpec(
            "Times",
            BETWEEN,
            {"column": "seconds_since_1970", **time_range},
            f"every post dates from between {EARLIEST_VALID_TIME.year} and now",
            "{count:,} posts have an impossible time. Check this machine's clock",
        ),
    ]
