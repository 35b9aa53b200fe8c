"""The statistics and the alert rules, on simulated aggregates with known true values."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from tagcast.ingestion.synthetic import START
from tagcast.monitoring.alert_rules import AlertRules
from tagcast.monitoring.statistics import estimate_hits_at_5
from tagcast.releases.decision_log import create_next_decision
from tagcast.releases.records import Release
from tagcast.workspace.monitoring_settings import MonitoringSettings

RULES = AlertRules(MonitoringSettings())


def simulate_aggregates(seed, author_count, day_count, gain=0.0, author_bias=0.0):
    """Simulate two releases that differ on a tenth of the pairs, with Hits@5 near 0.5.

    Args:
        gain: The true Hits@5 of the previous release minus the champion's.
        author_bias: The maximum shift, for one author, of the share of those pairs that it wins.
    """
    generator = np.random.default_rng(seed)
    day, author = np.divmod(np.arange(day_count * author_count), author_count)
    pairs = generator.poisson(8 * generator.exponential(size=author_count)[author]) + 1
    discordant = generator.binomial(pairs, 0.1)
    biases = generator.uniform(-author_bias, author_bias, author_count)
    previous_only = generator.binomial(discordant, (0.5 + gain / 0.2 + biases[author]).clip(0, 1))
    both = generator.binomial(pairs - discordant, generator.beta(5, 5, author_count)[author])
    return create_aggregates(
        day, author, pairs, both + discordant - previous_only, both + previous_only, discordant
    )


def create_aggregates(day, author, pairs, champion_hits, previous_hits, discordant):
    """Build rows for release 2, in which the baseline equals the previous release."""
    return pl.DataFrame(
        {
            "day": [START + timedelta(days=int(index)) for index in day],
            "author_group": author,
            "pairs": pairs,
            "champion_hits": champion_hits,
            **dict.fromkeys(["previous_hits", "baseline_hits"], previous_hits),
            **dict.fromkeys(["previous_differs", "baseline_differs"], discordant),
        }
    ).with_columns(release=2, previous=1, assisted=False, posts="pairs", new_tags=0, accepted=0)


def add_author(aggregates, days, champion_hits, previous_hits):
    """Add one author with 500 pairs on each of `days`."""
    discordant = abs(champion_hits - previous_hits)
    rows = create_aggregates(days, 63, 500, champion_hits, previous_hits, discordant)
    return pl.concat([aggregates, rows], how="vertical_relaxed")


def get_rollback_reason(aggregates, rules=RULES):
    fields = {"run_id": "", "best": "", "weights": "", "checkpoint": "", "period_days": 7}
    fields |= {"learned_until": START, "cold_revision": 0, "revision": 0}
    champion, previous = (Release(version=version, **fields) for version in (2, 1))
    history = [create_next_decision(None, "promoted", "", champion=champion, previous=previous)]
    return rules.get_rollback_reason(aggregates, history)


@pytest.mark.parametrize(("author_count", "author_bias"), [(3, 0), (6, 0), (40, 0), (40, 0.4)])
def test_repeated_testing_stays_within_the_risk(author_count, author_bias):
    rules = AlertRules(MonitoringSettings(rollback_risk=0.05, rollback_margin=0))

    def has_false_positive(seed):
        aggregates = simulate_aggregates(seed, author_count, 50, author_bias=author_bias)
        prefixes = (aggregates.head(days * author_count) for days in (2, 3, 5, 8, 12, 20, 30, 50))
        return any(get_rollback_reason(rows, rules) for rows in prefixes)

    assert sum(map(has_false_positive, range(60))) <= 3


def test_a_real_regression_is_detected_in_a_week():
    for seed in range(10):
        assert get_rollback_reason(simulate_aggregates(seed, 60, 7, gain=0.04))


def test_intervals_cover_the_true_value_although_authors_differ():
    samples = (simulate_aggregates(seed, 40, 7) for seed in range(200))
    intervals = [estimate_hits_at_5(aggregates, "champion") for aggregates in samples]
    assert 0.88 <= np.mean([interval.low <= 0.5 <= interval.high for interval in intervals]) <= 0.99


def test_accepted_suggestions_do_not_hide_a_worse_champion():
    aggregates = pl.concat(
        simulate_aggregates(0, 60, 7, gain).with_columns(assisted=gain < 0)
        for gain in (0.05, -0.05)
    )
    assert "unassisted pairs" in get_rollback_reason(aggregates)
    strict_rules = AlertRules(MonitoringSettings(rollback_margin=0.1))
    assert get_rollback_reason(aggregates, strict_rules) is None


@pytest.mark.parametrize("author_count", [1, 2, 5, 15, 40])
def test_one_author_causes_no_rollback_and_no_alert(author_count):
    for seed in range(4):
        aggregates = add_author(simulate_aggregates(seed, author_count, 35), range(14, 35), 0, 500)
        assert get_rollback_reason(aggregates) is None
        assert list(RULES.check_quality(aggregates, 2, period_days=21)) == []


def test_one_author_does_not_hide_a_regression():
    aggregates = add_author(simulate_aggregates(0, 60, 14, gain=0.06), range(14), 500, 0)
    assert get_rollback_reason(aggregates)


def test_only_the_sole_author_of_a_workspace_decides_alone():
    aggregates = simulate_aggregates(1, 1, 200, gain=0.1)
    assert get_rollback_reason(aggregates, AlertRules(MonitoringSettings(), is_single_author=True))
    assert get_rollback_reason(aggregates) is None
