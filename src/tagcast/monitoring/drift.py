"""Measures how far the tags and words of live posts diverge from those of earlier periods."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import sqlalchemy as sa
from numpy.typing import NDArray
from scipy.special import entr

from tagcast.monitoring.records import Drift
from tagcast.storage.database import in_values
from tagcast.storage.frames import read_frame, split_tag_column
from tagcast.storage.schema import batches, posts
from tagcast.storage.store import Store
from tagcast.text.hashtags import normalize_tag, split_post
from tagcast.text.tokenizer import hash_strings, tokenize

REFERENCE_PERIOD_COUNT = 4
# Posts in each sample. The default limits of `MonitoringSettings` were checked at this size.
_SAMPLE_SIZE = 2000
_PERMUTATION_COUNT = 8
_MAX_BACKFILL_COUNT, _MAX_POINT_COUNT = 12, 365
# An author with more than this share of a sample's tags or text is dominant.
_DOMINANT_SHARE = 0.1

_Condition = sa.ColumnElement[bool]
_IS_TAGGED = posts.c.tags.is_not(None) & ~posts.c.is_repost
_IS_LIVE = sa.exists().where(batches.c.id == posts.c.batch_id, batches.c.live)


def compute_tag_drift(reference: Sequence[Sequence[str]], recent: Sequence[Sequence[str]]) -> float:
    """Return the divergence of two samples' tags, from 0 to 1. Each post is a nonempty tag list.

    >>> compute_tag_drift([["a"], ["B"]] * 50, [["A"], ["b"]] * 50)
    0.0
    >>> compute_tag_drift([["a"]] * 50, [["b"]] * 50)
    1.0
    """
    tag_lists = [*reference, *recent]
    keys = hash_strings([normalize_tag(tag) for tags in tag_lists for tag in tags])
    return _compute_divergence(keys, np.array(list(map(len, tag_lists))), len(reference))


def compute_word_drift(reference: Sequence[str], recent: Sequence[str]) -> float:
    """Return the divergence of two samples' words, from 0 to 1, ignoring links and hashtags."""
    words = tokenize([split_post(text)[0] for text in (*reference, *recent)])
    return _compute_divergence(words.keys, np.diff(words.offsets), len(reference))


def extend_drift(
    store: Store, points: list[Drift], period: timedelta, min_posts: int, is_single_author: bool
) -> list[Drift]:
    """Return `points` plus the period up to the newest live post, and any unmeasured period.

    Args:
        points: Earlier measurements, oldest first. At most one is retained for each day.
        min_posts: A smaller sample gives no measurement.
        is_single_author: Whether the store has one author. If not, no author decides the result.
    """
    with store.read() as connection:
        if not connection.scalar(sa.exists().where(batches.c.live).select()):
            return []
        end = _get_newest_time(connection, _IS_LIVE)
        retained = [point for point in points if end and point.end.date() < end.date()]
        added: list[Drift] = []
        while (
            end and len(added) < _MAX_BACKFILL_COUNT and not (retained and retained[-1].end >= end)
        ):
            added.insert(0, _measure_period(connection, end, period, min_posts, is_single_author))
            end = _get_newest_time(connection, _IS_LIVE, posts.c.created_at <= end - period)
    return [*retained, *added][-_MAX_POINT_COUNT:]


def _measure_period(
    connection: sa.Connection,
    end: datetime,
    period: timedelta,
    min_posts: int,
    is_single_author: bool,
) -> Drift:
    start = end - period
    # After a gap, the reference is the last periods that had posts.
    reference_end = _get_newest_time(connection, posts.c.created_at <= start) or start
    post_count, recent = _sample_posts(connection, _IS_LIVE, _is_within(period, end))
    _, reference = _sample_posts(
        connection, _is_within(REFERENCE_PERIOD_COUNT * period, reference_end)
    )

    def measure_column(compute: Callable[..., float], name: str, size: pl.Expr) -> float | None:
        """Return the least drift: of all posts, and without each sample's dominant author."""
        variants = [(reference, recent)]
        if not is_single_author:
            variants += [
                (reference.remove(author_id=author_id), recent.remove(author_id=author_id))
                for author_id in _find_dominant_authors(size, reference, recent)
            ]
        if any(len(sample) < min_posts for samples in variants for sample in samples):
            return None
        return min(compute(old[name].to_list(), new[name].to_list()) for old, new in variants)

    return Drift(
        end=end,
        posts=post_count,
        tags=measure_column(compute_tag_drift, "tags", pl.col("tags").list.len()),
        words=measure_column(compute_word_drift, "text", pl.col("text").str.len_bytes()),
    )


def _find_dominant_authors(size: pl.Expr, *samples: pl.DataFrame) -> set[int]:
    """Return each sample's author with the largest sum of `size`, if that author is dominant."""
    author_ids = set()
    for sample in samples:
        totals = sample.group_by("author_id").agg(total=size.sum())
        dominant = totals.filter(pl.col("total") > _DOMINANT_SHARE * pl.col("total").sum())
        author_ids |= set(dominant.sort("total", "author_id")["author_id"].tail(1))
    return author_ids


def _compute_divergence(
    keys: NDArray[np.uint64], lengths: NDArray[np.int64], reference_count: int
) -> float:
    """Return the Jensen-Shannon divergence, rescaled so that randomly permuted posts give 0.

    Two small samples of one distribution share few rare words, which would look like drift.

    Args:
        keys: The concatenated items of all posts, shape (sum(lengths),).
        lengths: The item count of each post. The first `reference_count` posts are the reference.
    """
    item_indices = np.unique(keys, return_inverse=True)[1]

    def compute_for_split(is_recent_post: NDArray[np.bool_]) -> float:
        is_recent = np.repeat(is_recent_post, lengths)
        counts = np.array([np.bincount(item_indices, mask) for mask in (~is_recent, is_recent)])
        if not counts.any(axis=1).all():
            return 0.0
        shares = counts / counts.sum(axis=1, keepdims=True)
        return float(entr(shares.mean(axis=0)).sum() - entr(shares).sum() / 2) / np.log(2)

    split, generator = np.arange(len(lengths)) >= reference_count, np.random.default_rng(0)
    null_divergence = np.mean(
        [compute_for_split(generator.permutation(split)) for _ in range(_PERMUTATION_COUNT)]
    )
    if null_divergence > 0.99:  # No two posts share an item, so every split is disjoint.
        return 0.0
    excess = (compute_for_split(split) - null_divergence) / (1 - null_divergence)
    return round(max(0.0, float(excess)), 4)


def _is_within(duration: timedelta, end: datetime) -> _Condition:
    return sa.and_(posts.c.created_at > end - duration, posts.c.created_at <= end)


def _get_newest_time(connection: sa.Connection, *conditions: _Condition) -> datetime | None:
    query = sa.select(posts.c.created_at).where(_IS_TAGGED, *conditions)
    return connection.scalar(query.order_by(posts.c.created_at.desc()).limit(1))


def _sample_posts(connection: sa.Connection, *conditions: _Condition) -> tuple[int, pl.DataFrame]:
    """Return the number of tagged posts that meet `conditions`, and a seeded sample of them."""
    matches = read_frame(connection, sa.select(posts.c.number).where(_IS_TAGGED, *conditions))
    numbers = matches["number"].sort().sample(min(_SAMPLE_SIZE, len(matches)), seed=0)
    query = sa.select(*posts.c["author_id", "text", "tags"])
    query = query.where(in_values(connection, posts.c.number, numbers)).order_by(posts.c.number)
    return len(matches), read_frame(connection, query).with_columns(split_tag_column("tags"))
