"""Measures a merged batch by calendar week, against the rest of the store. Reposts are ignored."""

from datetime import UTC, date, datetime, time, timedelta
from statistics import median, median_low

import polars as pl
import sqlalchemy as sa

from tagcast.ingestion.settings import ValidationSettings
from tagcast.storage.frames import read_frame
from tagcast.storage.schema import EPOCH, MICROSECOND, posts

_WEEK = timedelta(weeks=1)
_FIRST_MONDAY = EPOCH + timedelta(days=4)
_BASELINE_WEEK_COUNT = 8
# A smaller baseline is too noisy to compare with.
_MIN_BASELINE_POST_COUNT, _MIN_BASELINE_WEEK_COUNT = 50, 4
# The expected number of a threshold-sized flood's posts in the first and in the second sample.
_SCREENING_SAMPLE_SIZE, CONFIRMATION_SAMPLE_SIZE = 40, 1_000
# A multiplicative hash of post numbers, for uniform samples.
_MODULUS, _MULTIPLIER = 1_000_003, 618_037

_WEEK_SCHEMA = {
    "week": pl.String,  # the date of its Monday
    "posts": pl.Int64,
    "tagged": pl.Int64,
    "expected_tagged": pl.Float64,
    "all_posts": pl.Int64,
    "usual_posts": pl.Float64,
    "is_covered": pl.Boolean,
    "near_identical": pl.Int64,
}


def measure_weeks(
    connection: sa.Connection, batch_id: int, settings: ValidationSettings
) -> pl.DataFrame:
    """Return a row for each week in which the batch has posts.

    The columns are the counts of `_WEEK_SCHEMA`, and `flood_share`, `tagged_ratio` and
    `volume_ratio`, which are null where there are too few posts to compute them.
    """
    time_range = sa.select(sa.func.min(posts.c.created_at), sa.func.max(posts.c.created_at))
    time_range = time_range.where(posts.c.batch_id == batch_id, ~posts.c.is_repost)
    first_time, last_time = connection.execute(time_range).one()
    weeks = _count_posts(connection, batch_id, first_time, last_time) if first_time else []
    rows = []
    for index, counts in enumerate(weeks):
        if not counts["posts"]:
            continue
        baseline = weeks[max(index - _BASELINE_WEEK_COUNT, 0) : index]
        volumes = [week["all_posts"] for week in baseline]
        start = _FIRST_MONDAY + counts["number"] * _WEEK
        row = counts | {
            "week": start.date().isoformat(),
            "expected_tagged": counts["posts"] * _get_usual_tagged_share(baseline),
            "usual_posts": median(volumes) if len(volumes) >= _MIN_BASELINE_WEEK_COUNT else None,
            "is_covered": first_time <= start and start + _WEEK <= last_time,
        }
        rows.append(
            row | {"near_identical": _estimate_flood_size(connection, batch_id, row, settings)}
        )
    return _add_ratios(pl.DataFrame(rows, schema=_WEEK_SCHEMA), settings)


def is_original_in_week(week: str) -> sa.ColumnElement[bool]:
    """Return the condition that a post is not a repost and was created in `week`."""
    start = datetime.combine(date.fromisoformat(week), time(), UTC)
    return (posts.c.created_at >= start) & (posts.c.created_at < start + _WEEK) & ~posts.c.is_repost


def sample_week(
    connection: sa.Connection, week: dict, sample_size: int, settings: ValidationSettings
) -> tuple[pl.DataFrame, float]:
    """Sample the posts of `week`, a row of `measure_weeks`.

    Args:
        sample_size: The expected number of sampled posts of a flood that just fails the check.

    Returns:
        The sample's `text` and `batch_id`, and the sampling rate.
    """
    rate = min(sample_size / _get_flood_threshold(week, settings), 1)
    is_sampled = posts.c.number * _MULTIPLIER % _MODULUS < round(rate * _MODULUS)
    query = sa.select(*posts.c["text", "batch_id"])
    return read_frame(connection, query.where(is_original_in_week(week["week"]), is_sampled)), rate


def _add_ratios(weeks: pl.DataFrame, settings: ValidationSettings) -> pl.DataFrame:
    column = pl.col
    # A partly covered week has a low volume anyway, and a small batch cannot cause a high one.
    has_volume = (column.is_covered | (column.posts > column.usual_posts)) & (
        pl.max_horizontal(column.all_posts, column.usual_posts) >= _MIN_BASELINE_POST_COUNT
    )
    is_flood_sized = column.near_identical >= settings.flood_posts
    expects_tags = column.expected_tagged >= settings.expected_tagged
    return weeks.with_columns(
        flood_share=pl.when(is_flood_sized).then(column.near_identical / column.all_posts),
        tagged_ratio=pl.when(expects_tags).then(column.tagged / column.expected_tagged),
        volume_ratio=pl.when(has_volume).then(column.all_posts / column.usual_posts),
    ).drop("is_covered")


def _count_posts(
    connection: sa.Connection, batch_id: int, first_time: datetime, last_time: datetime
) -> list[dict]:
    """Count each week's posts and tagged posts: of the batch, of its authors, and of everyone."""
    created_at = posts.c.created_at
    # After a gap, the baseline is the last weeks that have posts.
    previous_time = connection.scalar(
        sa.select(sa.func.max(created_at)).where(created_at < _get_week_start(first_time))
    )
    start = _get_week_start(previous_time or first_time) - (_BASELINE_WEEK_COUNT - 1) * _WEEK
    author_ids = sa.select(posts.c.author_id).where(posts.c.batch_id == batch_id).correlate(None)
    offset = sa.type_coerce(created_at, sa.BigInteger) - (_FIRST_MONDAY - EPOCH) // MICROSECOND
    originals = (
        sa.select(
            (offset // (_WEEK // MICROSECOND)).label("number"),
            *posts.c["batch_id", "author_id", "tags"],
        )
        .where(created_at >= start, created_at < _get_week_start(last_time) + _WEEK)
        .where(~posts.c.is_repost)
        .subquery()
    )
    is_in_batch = originals.c.batch_id == batch_id
    conditions = {
        "": is_in_batch,
        # For most rows of a large import, the first operand avoids the subquery lookup.
        "authors_": is_in_batch | originals.c.author_id.in_(author_ids),
        "all_": sa.true(),
    }
    counts = [
        sa.func.count(column).filter(condition).label(prefix + name)
        for prefix, condition in conditions.items()
        for name, column in (("posts", originals.c.author_id), ("tagged", originals.c.tags))
    ]
    query = sa.select(originals.c.number, *counts).group_by(originals.c.number)
    return read_frame(connection, query).sort("number").rows(named=True)


def _get_week_start(timestamp: datetime) -> datetime:
    return timestamp - (timestamp - _FIRST_MONDAY) % _WEEK


def _get_usual_tagged_share(weeks: list[dict]) -> float:
    """Return the tagged share of the batch's authors in `weeks` or, if they are new, of everyone.

    It is capped at the median week's share, so that the week after a large trend passes.
    """
    for prefix in ("authors_", "all_"):
        counts = [(week[f"{prefix}tagged"], week[f"{prefix}posts"]) for week in weeks]
        if (post_count := sum(total for _, total in counts)) >= _MIN_BASELINE_POST_COUNT:
            median_share = median_low(tagged / total for tagged, total in counts if total)
            return min(median_share, sum(tagged for tagged, _ in counts) / post_count)
    return 0


def _get_flood_threshold(week: dict, settings: ValidationSettings) -> float:
    return max(settings.flood_posts, settings.flood_share * week["all_posts"])


def _estimate_flood_size(
    connection: sa.Connection, batch_id: int, week: dict, settings: ValidationSettings
) -> int | None:
    """Return the size of the week's largest near-duplicate cluster, or None if it is irrelevant.

    The cluster includes other batches' posts, so a flood that spans several crawls is found. It
    is relevant if this batch contributes at least a tenth of `settings.flood_posts`.
    """
    threshold, min_contribution = _get_flood_threshold(week, settings), settings.flood_posts / 10
    if week["all_posts"] < threshold or week["posts"] < min_contribution:
        return None
    from tagcast.ingestion.validation import near_duplicates  # imports numba

    for sample_size in (_SCREENING_SAMPLE_SIZE, CONFIRMATION_SAMPLE_SIZE):
        sample, rate = sample_week(connection, week, sample_size, settings)
        centroid = near_duplicates.find_cluster_centroid(sample["text"])
        similarities = near_duplicates.compute_similarities(sample["text"], centroid)
        cluster = sample.filter(similarities >= near_duplicates.CLUSTER_SIMILARITY)
        if cluster.height / rate < threshold / 3:
            break
    contribution = cluster.filter(batch_id=batch_id).height / rate
    return round(cluster.height / rate) if contribution >= min_contribution else None
