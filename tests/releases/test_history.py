from datetime import UTC, datetime

import pytest

from tagcast.releases.decision_log import create_next_decision
from tagcast.releases.history import (
    count_undecided_periods,
    get_rolled_back_versions,
    get_skip_reason,
)
from tagcast.releases.records import Candidate, Release

LEARNED_UNTIL = datetime(2024, 1, 1, tzinfo=UTC)
COMMON_FIELDS = {
    "best": "fusion",
    "learned_until": LEARNED_UNTIL,
    "cold_revision": 1,
    "revision": 1,
}


def create_candidate(data="old", recipe="r", earlier=10_000):
    sizes = {"window_pairs": 1000, "earlier_pairs": earlier}
    return Candidate(recipe=recipe, data_hash=data, hits_at_5={}, **sizes, **COMMON_FIELDS)


def create_release(version):
    paths = {"weights": "", "checkpoint": ""}
    return Release(version=version, run_id="", period_days=7, **paths, **COMMON_FIELDS)


def create_history(*rows):
    history = [create_next_decision(None, "promoted", "", champion=create_release(1))]
    for verdict, changes in rows:
        history.append(create_next_decision(history[-1], verdict, "", **changes))
    return history


def create_gated_row(verdict, data="old"):
    return verdict, {"candidate": create_candidate(data), "run_id": "run"}


@pytest.mark.parametrize(
    ("newer", "older", "recipe", "is_allowed"),
    [
        (249, 0, "r", False),
        (250, 0, "r", True),
        (0, 3000, "r", False),
        (0, 3400, "r", True),
        (0, -2100, "r", True),
        (0, 0, "other", True),
    ],
)
def test_a_repeated_evaluation_needs_new_data_or_a_new_configuration(
    newer, older, recipe, is_allowed
):
    candidate = create_candidate("new", recipe, earlier=10_000 + newer + older)
    skip_reason = get_skip_reason(
        candidate, create_history(create_gated_row("rejected")), lambda _: 1000 + newer, 0.25
    )
    assert (skip_reason is None) == is_allowed


def test_undecided_periods_are_distinct_snapshots_since_the_last_verdict():
    history = create_history(
        create_gated_row("undecided", "a"),
        create_gated_row("rejected", "b"),
        create_gated_row("undecided", "c"),
        ("skipped", {}),
        create_gated_row("undecided", "d"),
        create_gated_row("undecided", "d"),
    )
    assert count_undecided_periods(history, create_candidate("e")) == 2
    assert count_undecided_periods(history, create_candidate("d")) == 1


def test_a_release_counts_as_rolled_back_until_it_returns():
    promotion = {"champion": create_release(2), "previous": create_release(1)}
    rollback = {"champion": create_release(1), "previous": create_release(2)}
    assert get_rolled_back_versions(
        create_history(("promoted", promotion), ("rolled_back", rollback))
    ) == {2}
    assert get_rolled_back_versions(
        create_history(("rolled_back", rollback), ("rolled_back", promotion))
    ) == {1}
