"""The batch checks. They run after the batch is merged, before its transaction commits."""

from pathlib import Path

import polars as pl
import sqlalchemy as sa

from tagcast.ingestion.settings import ValidationSettings
from tagcast.ingestion.validation.suite import BETWEEN, DataDocsPage, ExpectationSpec, run_suite
from tagcast.ingestion.validation.weeks import measure_weeks
from tagcast.storage.batches import IngestBatch, ValidationCheck
from tagcast.storage.schema import earlier_versions, posts, quarantine

FLOOD, HASHTAGS_MISSING, HASHTAGS_REMOVED = "Flood", "Hashtags missing", "Hashtags removed"


def get_batch_page_name(batch_id: int) -> str:
    """Return the file name of a batch's Data Docs page."""
    return f"batch-{batch_id}.html"


def check_batch(
    connection: sa.Connection,
    batch: IngestBatch,
    reused_id_count: int,
    settings: ValidationSettings,
    page_file: Path | None,
) -> list[ValidationCheck]:
    """Run the batch checks. A metric with too few posts is null, which meets every expectation.

    Args:
        reused_id_count: The sum of `reused_ids` from `merge_rows`.
        page_file: The Data Docs page to write, if any.
    """
    totals = _measure_totals(connection, batch, reused_id_count, settings)
    metrics = pl.concat([totals, measure_weeks(connection, batch.id, settings)], how="diagonal")
    quarantined_count = totals["quarantined"].item()
    erased_count = batch.rejected - quarantined_count
    counts = {
        "Rows checked": batch.row_count,
        "New posts": batch.added,
        "Edits": batch.updated,
        "Unchanged": batch.unchanged,
        "Quarantined": quarantined_count,
        "Erased": erased_count,
    }
    page = DataDocsPage(page_file, counts, has_row_per_post=False) if page_file else None
    checks = run_suite(metrics, _create_expectations(settings), page)
    if erased_count:
        detail = f"{erased_count:,} rows were erased, and are not stored"
        checks.append(ValidationCheck("Erased", "warning", detail))
    return checks


def is_edit_of_tagged_post(batch_id: int) -> sa.ColumnElement[bool]:
    """Return the condition that the batch replaced another batch's tagged version of a post."""
    numbers = sa.select(earlier_versions.c.number).where(
        earlier_versions.c.replaced_by == batch_id,
        earlier_versions.c.batch_id != batch_id,
        earlier_versions.c.tags.is_not(None),
    )
    return posts.c.number.in_(numbers)


def _create_expectations(settings: ValidationSettings) -> list[ExpectationSpec]:
    below_bad_share = {"max_value": settings.bad_share, "strict_max": True}
    factor = settings.volume_factor
    return [
        ExpectationSpec(
            "Bad rows",
            BETWEEN,
            {"column": "quarantined_share", **below_bad_share},
            f"under {settings.bad_share:.0%} of the rows are quarantined",
            "{quarantined:,} of {rows:,} rows were rejected; `tagcast batches show` lists them",
        ),
        ExpectationSpec(
            "Reused ids",
            BETWEEN,
            {"column": "reused_id_share", **below_bad_share},
            f"under {settings.bad_share:.0%} of the rows have the id of a different post",
            "{reused_ids:,} rows would replace a post that has the same author and id, but "
            "another time and text. If the ids are row numbers, remove that column",
        ),
        ExpectationSpec(
            FLOOD,
            BETWEEN,
            {"column": "flood_share", "max_value": settings.flood_share, "strict_max": True},
            f"near-identical posts are under {settings.flood_share:.0%} of each week",
            "{near_identical:,} of {all_posts:,} posts in the week of {week} are near-identical",
        ),
        ExpectationSpec(
            HASHTAGS_MISSING,
            BETWEEN,
            {"column": "tagged_ratio", "min_value": settings.tagged_ratio},
            f"each week has at least {settings.tagged_ratio:.0%} of the usual tagged share",
            "{tagged:,} posts in the week of {week} have a hashtag; {expected_tagged:,.0f} were "
            "expected",
        ),
        ExpectationSpec(
            HASHTAGS_REMOVED,
            BETWEEN,
            {"column": "still_tagged_share", "min_value": settings.tagged_ratio},
            f"at least {settings.tagged_ratio:.0%} of edited posts keep a hashtag",
            "{edited_tagged:,} stored posts with hashtags would be replaced, and only "
            "{still_tagged:,} would keep one",
        ),
        ExpectationSpec(
            "Volume",
            BETWEEN,
            {"column": "volume_ratio", "min_value": 1 / factor, "max_value": factor},
            f"each week is within {factor:g} times the usual number of posts",
            "the week of {week} has {all_posts:,} posts; {usual_posts:,.0f} are usual",
            warn_only=True,
        ),
    ]


def _measure_totals(
    connection: sa.Connection,
    batch: IngestBatch,
    reused_id_count: int,
    settings: ValidationSettings,
) -> pl.DataFrame:
    """Return one row with the metrics of the whole batch."""
    count = sa.select(sa.func.count())
    quarantined = connection.execute(count.where(quarantine.c.batch_id == batch.id)).scalar_one()
    rows = batch.added + batch.updated + batch.unchanged + quarantined
    edits = count.add_columns(sa.func.count(posts.c.tags)).where(is_edit_of_tagged_post(batch.id))
    edited_tagged, still_tagged = connection.execute(edits).one()
    # An HTTP response reports each invalid row, so invalid rows do not hold the valid ones.
    has_many_invalid = quarantined >= settings.bad_rows and batch.status != "unchecked"
    is_all_invalid = 0 < quarantined == rows and not batch.live
    has_many_edits = edited_tagged >= settings.expected_tagged
    counts = {
        "rows": rows,
        "quarantined": quarantined,
        "reused_ids": reused_id_count,
        "edited_tagged": edited_tagged,
        "still_tagged": still_tagged,
    }
    shares = {
        "quarantined_share": quarantined / rows if has_many_invalid or is_all_invalid else None,
        "reused_id_share": reused_id_count / rows if reused_id_count >= settings.bad_rows else None,
        "still_tagged_share": still_tagged / edited_tagged if has_many_edits else None,
    }
    return pl.DataFrame([counts | shares], schema_overrides=dict.fromkeys(shares, pl.Float64))
