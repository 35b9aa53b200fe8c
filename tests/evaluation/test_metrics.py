from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tagcast.evaluation.metrics import (
    WEIGHT,
    compute_metrics,
    estimate_difference,
    estimate_hits_at_k,
    summarize_metrics,
)

START = datetime(2024, 1, 1, tzinfo=UTC)


def create_pairs(ranks, **columns):
    count = len(ranks)
    defaults = {"post": range(count), "user": "ana", "created_at": START}
    statistics = {"author_posts": 100, "tag_uses": 100, "tag_age_days": 100.0}
    return pl.DataFrame(
        {"m": pl.Series(ranks, dtype=pl.Int64), **defaults, **statistics, **columns}
    )


def test_each_metric_on_three_posts():
    pairs = create_pairs([1, 4, None, 7, None, 2], post=[0, 0, 0, 1, 1, 2])
    metrics = {name: value.estimate for name, value in compute_metrics(pairs, "m").items()}
    assert metrics == pytest.approx(
        {
            "hits_at_1": 1 / 6,
            "hits_at_5": 3 / 6,
            "hits_at_10": 4 / 6,
            "mrr": (1 + 1 / 4 + 1 / 7 + 1 / 2) / 6,
            "precision_at_5": (2 / 5 + 0 + 1 / 5) / 3,
            "recall_at_5": (2 / 3 + 0 + 1) / 3,
            "f1_at_5": (1 / 2 + 0 + 1 / 3) / 3,
            "hit_rate_at_5": 2 / 3,
        }
    )


def test_independent_pairs_get_the_binomial_interval():
    _, low, high = estimate_hits_at_k(create_pairs([1, None] * 500), "m")
    assert (low, high) == pytest.approx((0.469, 0.531), abs=0.004)


@pytest.mark.parametrize("column", ["user", "created_at"])
def test_correlated_pairs_widen_the_interval(column):
    group = np.arange(1000) % 20
    values = [f"u{n}" if column == "user" else START + timedelta(days=int(n)) for n in group]
    _, low, high = estimate_hits_at_k(create_pairs([1, None] * 500, **{column: values}), "m")
    assert (low, high) == pytest.approx((0.3, 0.7), abs=0.051)


def test_too_few_posts_get_the_widest_interval():
    assert estimate_difference(create_pairs([None] * 5, other=1), "m", "other") == (-1, -1, 1)


def test_the_difference_is_paired():
    ranks = [1, None] * 500
    assert estimate_difference(create_pairs(ranks, other=ranks), "m", "other") == (0, 0, 0)


def test_slices_leave_out_tags_never_seen():
    pairs = create_pairs(
        [1, None, None, 1],
        author_posts=[0, 29, 30, 30],
        tag_uses=[1, 0, 9, 10],
        tag_age_days=[0.5, None, 7.0, 30.0],
    )
    slices = summarize_metrics(pairs, "m")["slices"]
    assert {name: (part["pairs"], part["estimate"]) for name, part in slices.items()} == {
        "light_authors": (2, 0.5),
        "rare_tags": (2, 0.5),
        "recent_tags": (1, 1.0),
    }


def test_pair_weights_apply_to_the_estimate():
    pairs = create_pairs([1, None], **{WEIGHT: [0.25, 0.75]})
    assert estimate_hits_at_k(pairs, "m").estimate == 0.25
