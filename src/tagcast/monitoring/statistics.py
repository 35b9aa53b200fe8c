"""Intervals and tests on aggregates. One author's pairs are correlated, so authors are clusters."""

from math import log, sqrt
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr, stdtrit

from tagcast.monitoring.tables import COUNT_COLUMNS
from tagcast.releases.records import Interval

ReferenceModel = Literal["previous", "baseline"]

_MIN_CLUSTER_COUNT = 5
# With fewer author groups, each (author group, day) is a cluster.
_MIN_AUTHOR_GROUP_COUNT = 20
# The mixture parameter of the sequential test, which is most sensitive from this many pairs on.
_MIXTURE_PAIR_COUNT = 100
# The maximum weight of an author group, as a multiple of the median group's pair count.
_MAX_WEIGHT_RATIO = 3


class PairedComparison(NamedTuple):
    """The Hits@5 of a reference model and of the champion, on the same pairs.

    Attributes:
        lower_bound: Of `reference` minus `champion`. It is valid under repeated testing.
    """

    pair_count: float
    reference: float
    champion: float
    lower_bound: float


def estimate_hits_at_5(aggregates: pl.DataFrame, model_name: str) -> Interval | None:
    """Return Hits@5 and its 95% Wilson interval, adjusted for clustering by author.

    Args:
        aggregates: Rows with `pairs`, `author_group`, `day` and `{model_name}_hits`.
        model_name: "champion", "previous" or "baseline".

    Returns:
        None if `aggregates` contains no (post, tag) pairs.
    """
    pair_count = float(aggregates["pairs"].sum())
    if pair_count == 0:
        return None
    hit_counts = aggregates[f"{model_name}_hits"]
    hit_rate, variance, cluster_count = _compute_clustered_mean(aggregates, hit_counts)
    if cluster_count < _MIN_CLUSTER_COUNT:
        return _compute_wilson_interval(hit_rate, cluster_count, critical_value=1.96)
    sample_size = min(pair_count, hit_rate * (1 - hit_rate) / variance) if variance else pair_count
    return _compute_wilson_interval(hit_rate, sample_size, float(stdtrit(cluster_count - 1, 0.975)))


def compare_with_champion(
    aggregates: pl.DataFrame, reference: ReferenceModel, risk: float
) -> PairedComparison:
    """Compare `reference` with the champion by a one-sided sequential test.

    Args:
        aggregates: Rows that contain at least one pair in total.
        risk: Probability that the lower bound ever exceeds the true difference.
    """
    pair_count, reference_hits, champion_hits, discordant_count = aggregates.select(
        pl.col("pairs", f"{reference}_hits", "champion_hits", f"{reference}_differs").sum()
    ).row(0)
    differences = aggregates[f"{reference}_hits"] - aggregates["champion_hits"]
    difference, variance, cluster_count = _compute_clustered_mean(aggregates, differences)
    lower_bound = -1.0
    if cluster_count >= _MIN_CLUSTER_COUNT:
        # Clusters that agree by chance must not give a lower variance than independent pairs.
        variance = max(variance, (discordant_count / pair_count - difference**2) / pair_count)
        # Robbins' normal-mixture boundary, widened by Student's t for few clusters.
        ratio = pair_count / _MIXTURE_PAIR_COUNT
        z_score = sqrt((1 + 1 / ratio) * (log(1 + ratio) - 2 * log(2 * risk)))
        margin = -float(stdtrit(cluster_count - 1, ndtr(-z_score))) * sqrt(variance)
        lower_bound = difference - margin
    hit_rates = reference_hits / pair_count, champion_hits / pair_count
    return PairedComparison(pair_count, *hit_rates, lower_bound)


def cap_author_weights(aggregates: pl.DataFrame) -> pl.DataFrame:
    """Scale down the counts of each author group that has far more pairs than the median group.

    Returns:
        The rows of `aggregates` that contain pairs, with fractional counts.
    """
    rows = aggregates.filter(pl.col("pairs") > 0)
    if rows.is_empty():
        return rows
    group_sizes = rows.group_by("author_group").agg(pl.col("pairs").sum())["pairs"].to_numpy()
    max_pair_count = _MAX_WEIGHT_RATIO * float(np.quantile(group_sizes, 0.5, method="lower"))
    weight = (max_pair_count / pl.col("pairs").sum().over("author_group")).clip(upper_bound=1)
    return rows.with_columns(pl.col([name for name in COUNT_COLUMNS if name in rows]) * weight)


def trim_champion_outlier(aggregates: pl.DataFrame, reference: ReferenceModel) -> pl.DataFrame:
    """Remove the author group that most favours the champion over `reference`, if there are many.

    This biases a test, unless it must also pass without the group at the other extreme.
    """
    difference = (pl.col(f"{reference}_hits") - pl.col("champion_hits")).sum()
    groups = aggregates.filter(pl.col("pairs") > 0).group_by("author_group").agg(gain=difference)
    if len(groups) < _MIN_CLUSTER_COUNT:
        return aggregates
    return aggregates.remove(author_group=groups.sort("gain", "author_group")["author_group"][0])


def _compute_wilson_interval(rate: float, sample_size: float, critical_value: float) -> Interval:
    shrinkage = critical_value**2 / sample_size
    center = (rate + shrinkage / 2) / (1 + shrinkage)
    half_width = sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4) / (1 + shrinkage)
    low, high = max(0, center - half_width), min(1, center + half_width)
    return Interval(estimate=rate, low=min(low, rate), high=max(high, rate))


def _compute_clustered_mean(
    aggregates: pl.DataFrame, counts: pl.Series
) -> tuple[float, float, int]:
    """Return the mean of `counts` per pair, its cluster-robust variance, and the cluster count."""
    pair_counts, clusters = aggregates["pairs"].to_numpy(), aggregates["author_group"].to_numpy()
    if len(np.unique(clusters[pair_counts > 0])) < _MIN_AUTHOR_GROUP_COUNT:
        clusters = clusters + (clusters.max() + 1) * aggregates["day"].rank("dense").to_numpy()
    cluster_count = len(np.unique(clusters[pair_counts > 0]))
    mean = counts.to_numpy().sum() / pair_counts.sum()
    residuals = np.bincount(clusters, counts.to_numpy() - mean * pair_counts)
    squared_error = residuals @ residuals * cluster_count / max(cluster_count - 1, 1)
    return float(mean), float(squared_error / pair_counts.sum() ** 2), cluster_count
