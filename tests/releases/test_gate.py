import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.gate_errors import AUTHOR_DISTRIBUTIONS, estimate_promotion_rate, simulate_pairs
from tagcast.evaluation.metrics import WEIGHT
from tagcast.evaluation.splits import get_max_author_share
from tagcast.releases.gate import add_author_weights, create_basic_check, evaluate_gate
from tagcast.releases.settings import GateSettings

PASSED_CHECKS = [create_basic_check("data", [], "valid"), create_basic_check("sanity", [], "loads")]
RANK_COLUMNS = pl.col("^(champion_)?(best|amen|pmhrec|recent)$")
UNDECIDED = ("undecided", ["no_regression"])


def run_gate(pairs, undecided_periods=0, basic_checks=PASSED_CHECKS, completes_erasure=False):
    return evaluate_gate(basic_checks, pairs, undecided_periods, GateSettings(), completes_erasure)


def get_outcome(pairs, **arguments):
    verdict, _, checks = run_gate(pairs, **arguments)
    return verdict, [check.name for check in checks if check.status == "failed"]


def drop_third_of_hits(column, predicate=True):
    is_dropped = (pl.col("post") % 3 == 0) & predicate
    return pl.when(is_dropped).then(None).otherwise(column).alias(column)


def create_burst(pair_count, **ranks):
    """Return one author's pairs, which every model misses unless `ranks` says otherwise."""
    return (
        simulate_pairs(pair_count=pair_count)
        .with_columns(RANK_COLUMNS * None, user=pl.lit("burst"), post=pl.col("post") + 10_000)
        .with_columns(**{name: pl.lit(rank, pl.Int64) for name, rank in ranks.items()})
    )


@pytest.mark.parametrize(
    ("authors", "gain", "min_rate", "max_rate"),
    [
        ("300 authors, Zipf", -0.01, 0, 0.05),
        ("one of 300 writes half", -0.01, 0, 0.05),
        ("300 authors, Zipf", 0.01, 0.9, 1),
        ("one author", 0.01, 0.9, 1),
    ],
)
def test_promotion_rate_of_a_candidate_one_point_apart(authors, gain, min_rate, max_rate):
    rate = estimate_promotion_rate(gain, AUTHOR_DISTRIBUTIONS[authors], trial_count=80)
    assert min_rate <= rate <= max_rate


def test_with_no_champion_data_and_sanity_decide():
    assert get_outcome(None) == ("promoted", [])
    checks = [PASSED_CHECKS[0], create_basic_check("sanity", ["it does not load"], "")]
    assert get_outcome(None, basic_checks=checks) == ("rejected", ["sanity"])


def test_bad_data_rejects_a_better_candidate():
    checks = [create_basic_check("data", ["ids repeat"], ""), PASSED_CHECKS[1]]
    assert get_outcome(simulate_pairs(0.04), basic_checks=checks) == ("rejected", ["data"])


def test_a_significantly_worse_candidate_is_always_rejected():
    outcome = get_outcome(simulate_pairs(-0.02), undecided_periods=9, completes_erasure=True)
    assert outcome == ("rejected", ["no_regression"])


def test_a_candidate_below_the_baseline_is_rejected():
    pairs = simulate_pairs(0.04).with_columns(recent=1)
    assert get_outcome(pairs) == ("rejected", ["floor"])
    assert get_outcome(pairs.drop("^champion_.*$")) == ("rejected", ["floor"])


@pytest.mark.parametrize("model", ["amen", "pmhrec"])
def test_one_worse_model_rejects_the_release(model):
    pairs = simulate_pairs(0.04).with_columns(drop_third_of_hits(model))
    assert get_outcome(pairs) == ("rejected", [model])


@pytest.mark.parametrize(
    ("name", "predicate"),
    [
        ("light_authors", pl.col("author_posts") < 30),
        ("rare_tags", pl.col("tag_uses") < 10),
        ("recent_tags", pl.col("tag_age_days") < 7),
    ],
)
def test_one_worse_slice_rejects_a_release_that_is_better_overall(name, predicate):
    pairs = simulate_pairs(0.06).with_columns(drop_third_of_hits("best", predicate))
    assert get_outcome(pairs) == ("rejected", [name])


def test_small_slices_are_skipped():
    checks = run_gate(simulate_pairs(0.06, pair_count=300)).checks
    skipped = [check.name for check in checks if check.status == "skipped"]
    assert skipped == ["light_authors", "rare_tags", "recent_tags"]


@pytest.mark.parametrize("pair_count", [20, 199])
def test_too_few_pairs_of_one_author_are_undecided_until_patience_is_reached(pair_count):
    pairs = simulate_pairs(0.06, pair_count, author_shares=np.ones(1))
    assert get_outcome(pairs, undecided_periods=3) == UNDECIDED
    verdict, reason, _ = run_gate(pairs, undecided_periods=4)
    assert (verdict, f"only {pair_count} pairs" in reason) == ("promoted", True)


@pytest.mark.parametrize("rank", [2, 9])
def test_patience_does_not_promote_a_lower_estimate_or_a_tie_with_worse_ranks(rank):
    pairs = simulate_pairs(pair_count=150).with_columns(best=1, champion_best=1)
    pairs[0, "best"] = rank
    assert get_outcome(pairs, undecided_periods=4) == UNDECIDED


@pytest.mark.parametrize("rank", [None, 1])
@pytest.mark.parametrize("pair_count", [0, 800])
def test_a_window_on_which_all_models_tie_never_passes(rank, pair_count):
    pairs = simulate_pairs()[:pair_count].with_columns(RANK_COLUMNS.fill_null(1) * rank)
    assert get_outcome(pairs, undecided_periods=9) == UNDECIDED


def test_a_window_without_a_hit_passes_neither_for_an_erasure_nor_for_a_broken_champion():
    assert get_outcome(create_burst(800), completes_erasure=True) == UNDECIDED
    assert get_outcome(create_burst(800).drop("^champion_.*$")) == UNDECIDED


@pytest.mark.parametrize("pair_count", [0, 150])
def test_a_candidate_that_completes_an_erasure_need_only_not_be_shown_worse(pair_count):
    pairs = simulate_pairs()[:pair_count]
    assert get_outcome(pairs) == UNDECIDED
    assert run_gate(pairs, completes_erasure=True).verdict == "promoted"


def test_one_author_cannot_dilute_a_loss():
    pairs = pl.concat([simulate_pairs(-0.03, pair_count=1000), create_burst(9000)])
    assert run_gate(pairs).verdict == "rejected"


@pytest.mark.parametrize(
    ("gain", "burst_winner", "expected_sign"), [(-0.2, "best", -1), (0.2, "champion_best", 1)]
)
def test_one_author_cannot_reverse_the_difference(gain, burst_winner, expected_sign):
    burst = create_burst(3000, **{burst_winner: 1})
    checks = run_gate(pl.concat([simulate_pairs(gain, 1000, disagreement=0.2), burst])).checks
    difference = next(check.difference for check in checks if check.name == "no_regression")
    assert np.sign(difference.estimate) == expected_sign


@settings(max_examples=40)
@given(st.lists(st.integers(1, 2000), min_size=2, max_size=30))
def test_no_author_has_more_than_the_maximum_share_or_fifty_pairs(pair_counts):
    users = np.repeat(np.arange(len(pair_counts)), pair_counts)
    pairs = add_author_weights(pl.DataFrame({"user": users}))
    totals = pairs.group_by("user").agg(pl.col(WEIGHT).sum())[WEIGHT]
    assert totals.max() <= max(50, get_max_author_share(len(pair_counts)) * totals.sum()) + 1e-6
    assert pairs[WEIGHT].max() == pytest.approx(1)


def test_a_promotion_with_a_small_loss_says_that_it_is_within_the_margin():
    pairs = simulate_pairs(disagreement=0).with_columns(
        best=pl.when(pl.int_range(pl.len()) % 300 > 0).then("best")
    )
    verdict, reason, _ = run_gate(pairs)
    assert (verdict, reason.endswith("the loss is within the margin of 0.01")) == ("promoted", True)
    assert "margin" not in run_gate(simulate_pairs(0.04)).reason
