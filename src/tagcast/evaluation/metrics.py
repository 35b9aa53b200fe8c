"""Ranking metrics, confidence intervals and slices for the pairs that `replay_posts` returns.

A model's column holds the true tag's rank among its ten suggestions, or null for a miss.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

K = 5
RESAMPLE_COUNT, _RESAMPLE_BATCH_SIZE = 2000, 100
# An optional column that weights each pair in Hits@k and in differences of it.
WEIGHT = "pair_weight"
# The pairs of one author, or of one day, are correlated, so the bootstrap resamples clusters.
MIN_AUTHORS, MIN_DAYS, MIN_POSTS = 20, 10, 10

SLICES = {
    "light_authors": pl.col("author_posts") < 30,
    "rare_tags": pl.col("tag_uses").is_between(1, 9),
    "recent_tags": pl.col("tag_age_days") < 7,
}


class Estimate(NamedTuple):
    """A point estimate and its two-sided 95% confidence interval."""

    estimate: float
    low: float
    high: float


def is_hit(model: str, k: int = K) -> pl.Expr:
    """Return 1.0 for each pair whose rank in the column `model` is at most `k`, else 0.0.

    Hits@k is its mean:

    >>> pl.DataFrame({"recent": [1, 5, 6, None]}).select(is_hit("recent").mean()).item()
    0.5
    """
    return (pl.col(model) <= k).fill_null(False).cast(pl.Float64)


def estimate_hits_at_k(pairs: pl.DataFrame, model: str, k: int = K) -> Estimate:
    """Return Hits@k of the rank column `model`."""
    return _estimate_means(pairs.with_columns(hits=is_hit(model, k)), ["hits"], 0)["hits"]


def estimate_difference(pairs: pl.DataFrame, model: str, reference: str) -> Estimate:
    """Return Hits@5 of the column `model` minus that of `reference`, by a paired bootstrap."""
    rows = pairs.with_columns(difference=is_hit(model) - is_hit(reference))
    return _estimate_means(rows, ["difference"], -1)["difference"]


def compute_metrics(pairs: pl.DataFrame, model: str) -> dict[str, Estimate]:
    """Return every metric of the rank column `model`, by name. `pairs` must not be empty.

    Hits@k and MRR (the mean of 1 / rank) are means over pairs. The others are means over posts:
    precision is a post's hits over 5, recall its hits over its tags, F1 their harmonic mean, and
    the hit rate counts posts with any hit. Here one post has two tags, of which one is found:

    >>> pairs = pl.DataFrame({"post": 0, "user": "a", "created_at": 0, "recent": [2, None]})
    >>> metrics = compute_metrics(pairs.cast({"created_at": pl.Datetime}), "recent")
    >>> [metrics[name].estimate for name in ("hits_at_1", "hits_at_5", "mrr")]
    [0.0, 0.5, 0.25]
    >>> [round(metrics[f"{name}_at_5"].estimate, 3) for name in ("precision", "recall", "f1")]
    [0.2, 0.5, 0.286]
    """
    by_pair = {f"hits_at_{k}": is_hit(model, k) for k in (1, 5, 10)}
    by_pair["mrr"] = (1 / pl.col(model)).fill_null(0)
    hits = is_hit(model).sum()
    by_post = {
        "precision_at_5": hits / K,
        "recall_at_5": hits / pl.len(),
        "f1_at_5": 2 * hits / (K + pl.len()),
        "hit_rate_at_5": is_hit(model).max(),
    }
    posts = pairs.group_by("post", "user", "created_at", maintain_order=True).agg(**by_post)
    pair_metrics = _estimate_means(pairs.with_columns(**by_pair), list(by_pair), 0)
    return pair_metrics | _estimate_means(posts, list(by_post), 0)


def summarize_metrics(pairs: pl.DataFrame, model: str) -> dict[str, Any]:
    """Return the metrics of `model` for JSON: each by name, `intervals`, and Hits@5 of `slices`."""
    metrics = compute_metrics(pairs, model) if len(pairs) else {}
    slices = {name: pairs.filter(predicate) for name, predicate in SLICES.items()}
    return {
        "pairs": len(pairs),
        "posts": pairs["post"].n_unique(),
        **{name: value.estimate for name, value in metrics.items()},
        "intervals": {name: [value.low, value.high] for name, value in metrics.items()},
        "slices": {
            name: {"pairs": len(subset), **estimate_hits_at_k(subset, model)._asdict()}
            for name, subset in slices.items()
            if len(subset)
        },
    }


def _estimate_means(
    rows: pl.DataFrame, columns: Sequence[str], minimum: float
) -> dict[str, Estimate]:
    """Return the mean of each of `columns`, weighted by `WEIGHT` if `rows` has that column.

    With fewer than `MIN_POSTS` clusters, each interval is the whole range, from `minimum` to 1.
    """
    weight = pl.col(WEIGHT) if WEIGHT in rows.columns else pl.repeat(1.0, pl.len())
    cluster_sums = (
        rows.with_columns(weight.alias(WEIGHT), cluster=_select_cluster_key(rows))
        .group_by("cluster")
        .agg(pl.col(WEIGHT).sum(), (pl.col(columns) * pl.col(WEIGHT)).sum())
        .sort("cluster")
        .drop("cluster")
        .to_numpy()
    )
    totals = cluster_sums.sum(axis=0)
    low, high = np.full(len(columns), minimum), np.ones(len(columns))
    if len(cluster_sums) >= MIN_POSTS:
        sums = _resample_sums(cluster_sums)
        low, high = np.quantile(sums[:, 1:] / sums[:, :1], [0.025, 0.975], axis=0)
    return {
        name: Estimate(float(totals[index + 1] / totals[0]), float(low[index]), float(high[index]))
        for index, name in enumerate(columns)
    }


def _resample_sums(rows: np.ndarray) -> np.ndarray:
    """Return the column sums of seeded bootstrap samples, shape (RESAMPLE_COUNT, column_count)."""
    generator, sums = np.random.default_rng(0), []
    for _ in range(RESAMPLE_COUNT // _RESAMPLE_BATCH_SIZE):
        indices = generator.integers(len(rows), size=(_RESAMPLE_BATCH_SIZE, len(rows)))
        sums.append(np.stack([column.take(indices).sum(axis=1) for column in rows.T], axis=1))
    return np.concatenate(sums)


def _select_cluster_key(rows: pl.DataFrame) -> pl.Expr:
    """Return the bootstrap's cluster: the author, else the day, else the post."""
    keys = ((pl.col("user"), MIN_AUTHORS), (pl.col("created_at").dt.date(), MIN_DAYS))
    for key, min_count in keys:
        if rows.select(key.n_unique()).item() >= min_count:
            return key
    return pl.col("post")
