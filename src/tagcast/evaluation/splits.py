"""Splits posts by time into the training, validation (tuning) and test (gate) sets."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tagcast.evaluation.settings import WindowSettings

# The number of (post, tag) pairs that a post is scored on.
PAIR_COUNT = (
    pl.when(pl.col("is_repost")).then(0).otherwise(pl.col("tags").list.len()).cast(pl.Int64)
)
# The most days with posts by which the gate split grows to include other authors.
_MAX_EXTENSION_DAYS = 7


class Splits(NamedTuple):
    """A partition of the posts, untagged posts and reposts included."""

    training: pl.DataFrame
    tuning: pl.DataFrame
    gate: pl.DataFrame


def get_max_author_share(author_count: int) -> float:
    """Return the largest share of the gate's evidence that one of `author_count` authors may have.

    >>> [get_max_author_share(count) for count in (2, 4, 10, 20, 500)]
    [0.5, 0.5, 0.2, 0.1, 0.1]
    """
    return min(max(2 / author_count, 0.1), 0.5)


def split_by_time(posts: pl.DataFrame, settings: WindowSettings) -> Splits:
    """Hold out the newest posts of a `POST` frame that is sorted by `created_at`.

    Sizes are in pairs, not days, so an outlier date moves a boundary by one post. The posts of one
    second stay together. With too few distinct seconds, training has priority, then the gate.
    """
    rows = posts.select("user", pl.col("created_at").dt.truncate("1s"), pairs=PAIR_COUNT)
    seconds = (
        rows.with_row_index("row")
        .group_by("created_at", maintain_order=True)
        .agg(pl.col("row").first(), pl.col("pairs").sum())
        .filter(pl.col("pairs") > 0)
    )
    pair_counts, row_indices = seconds["pairs"].to_numpy(), [*seconds["row"], len(posts)]
    max_pairs = pair_counts.sum() * settings.max_share
    min_gate_start = min(2, len(pair_counts) - 1)
    gate_start = _find_start(pair_counts, min(settings.gate_pairs, max_pairs), min_gate_start)
    if gate_start < len(seconds):
        gate_start = _extend_gate_split(rows, seconds["created_at"], gate_start, settings)
    tuning_start = _find_start(pair_counts[:gate_start], min(settings.tuning_pairs, max_pairs), 1)
    tuning_row, gate_row = row_indices[tuning_start], row_indices[gate_start]
    return Splits(posts[:tuning_row], posts[tuning_row:gate_row], posts[gate_row:])


def _find_start(pair_counts: np.ndarray, target_count: float, min_index: int) -> int:
    """Return the index, at least `min_index` and 1, whose suffix sum is nearest `target_count`."""
    min_index = max(min_index, 1)
    if len(pair_counts) <= min_index:
        return len(pair_counts)
    suffix_sums = np.cumsum(pair_counts[::-1])[::-1]
    return min_index + int(np.abs(suffix_sums[min_index:] - target_count).argmin())


def _extend_gate_split(
    rows: pl.DataFrame, seconds: pl.Series, start: int, settings: WindowSettings
) -> int:
    """Return an earlier `start` if a few authors' posts have displaced the other authors'.

    Args:
        rows: `user`, `created_at` (truncated to seconds) and `pairs` of each post.
        seconds: The distinct `created_at` values that have pairs, ascending.
        start: The index in `seconds` at which the gate split would begin.
    """
    rows = rows.filter(pl.col("pairs") > 0)
    max_share = get_max_author_share(rows["user"].n_unique())
    gate_rows = rows.filter(pl.col("created_at") >= seconds[start])
    by_author = gate_rows.group_by("user").agg(pl.col("pairs").sum())
    dominant = by_author.filter(pl.col("pairs") > max_share * pl.col("pairs").sum())["user"]
    others = rows.filter(~pl.col("user").is_in(dominant.implode()))
    if dominant.is_empty() or others.is_empty() or start <= 2:
        return start
    size = min(settings.gate_pairs, int(others["pairs"].sum()) * settings.max_share)
    target_count = size * max(1 - max_share * len(dominant), 0.5)
    earliest_day = seconds[:start].dt.date().unique().sort().tail(_MAX_EXTENSION_DAYS)[0]
    included = others.filter(
        pl.col("pairs").cum_sum(reverse=True) <= target_count,
        pl.col("created_at").dt.date() >= earliest_day,
        pl.col("created_at") >= seconds[2],
    )
    if included.is_empty():
        return start
    return min(start, int((seconds < included["created_at"][0]).sum()))
