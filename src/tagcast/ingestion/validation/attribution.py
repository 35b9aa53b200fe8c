"""Attributes a failed batch check to the posts that cause it, so that only those are held."""

import polars as pl
import sqlalchemy as sa

from tagcast.ingestion.settings import ValidationSettings
from tagcast.ingestion.validation.batch import (
    FLOOD,
    HASHTAGS_MISSING,
    HASHTAGS_REMOVED,
    is_edit_of_tagged_post,
)
from tagcast.ingestion.validation.weeks import (
    CONFIRMATION_SAMPLE_SIZE,
    is_original_in_week,
    measure_weeks,
    sample_week,
)
from tagcast.storage.batches import IngestBatch, ValidationCheck
from tagcast.storage.frames import read_chunks, read_frame
from tagcast.storage.schema import posts

# Lower than the cluster's own threshold, to include the copies that MinHash underestimates.
_VARIANT_SIMILARITY = 0.5


def find_posts_to_hold(
    connection: sa.Connection, batch: IngestBatch, settings: ValidationSettings
) -> tuple[ValidationCheck | None, list[int]]:
    """Return a failure in `batch.checks` and the numbers of the posts that cause it.

    Returns:
        `(None, [])` if no check failed, or if no failure can be attributed to posts.
    """
    finders = {
        FLOOD: _find_flood_posts,
        HASHTAGS_MISSING: _find_untagged_posts,
        HASHTAGS_REMOVED: _find_edits_without_tags,
    }
    for check in batch.checks:
        if check.outcome == "failed" and check.name in finders:
            candidates = finders[check.name](connection, batch.id, settings)
            if candidates.height:
                return check, _filter_principal_authors(candidates)["number"].to_list()
    return None, []


def _filter_principal_authors(candidates: pl.DataFrame) -> pl.DataFrame:
    """Keep the posts of the authors with the most `candidates`, if these are at least half.

    This retains, for example, the post that a flood copies. If the candidates are spread over
    authors with one each, all of them are kept.
    """
    post_count = pl.len().over("author_id")
    principal = candidates.filter(post_count > 1, post_count * 10 >= post_count.max())
    return principal if principal.height * 2 >= candidates.height else candidates


def _select_posts(batch_id: int, *conditions: sa.ColumnElement[bool]) -> sa.Select:
    query = sa.select(*posts.c["number", "author_id"])
    return query.where(posts.c.batch_id == batch_id, *conditions)


def _find_flood_posts(
    connection: sa.Connection, batch_id: int, settings: ValidationSettings
) -> pl.DataFrame:
    from tagcast.ingestion.validation import near_duplicates  # imports numba

    weeks = measure_weeks(connection, batch_id, settings)
    members = []
    for week in weeks.filter(pl.col("flood_share") >= settings.flood_share).iter_rows(named=True):
        sample, _ = sample_week(connection, week, CONFIRMATION_SAMPLE_SIZE, settings)
        centroid = near_duplicates.find_cluster_centroid(sample["text"])
        query = _select_posts(batch_id, is_original_in_week(week["week"]))
        for chunk in read_chunks(connection, query.add_columns(posts.c.text)):
            similarities = near_duplicates.compute_similarities(chunk["text"], centroid)
            members.append(chunk.filter(similarities >= _VARIANT_SIMILARITY).drop("text"))
    return pl.concat(members)


def _find_untagged_posts(
    connection: sa.Connection, batch_id: int, settings: ValidationSettings
) -> pl.DataFrame:
    weeks = measure_weeks(connection, batch_id, settings)
    return pl.concat(
        read_frame(
            connection, _select_posts(batch_id, is_original_in_week(week), posts.c.tags.is_(None))
        )
        for week in weeks.filter(pl.col("tagged_ratio") < settings.tagged_ratio)["week"]
    )


def _find_edits_without_tags(
    connection: sa.Connection, batch_id: int, settings: ValidationSettings
) -> pl.DataFrame:
    query = _select_posts(batch_id, is_edit_of_tagged_post(batch_id), posts.c.tags.is_(None))
    return read_frame(connection, query)
