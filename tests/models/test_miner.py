from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tagcast
from tagcast.errors import TagcastError
from tagcast.models.pmhrec import top_k_patterns
from tagcast.models.pmhrec.miner import search_patterns


def mine_by_brute_force(windows):
    patterns = {
        frozenset(items)
        for window in windows
        for size in range(1, len(window) + 1)
        for items in combinations(window, size)
    }
    return {
        pattern: sum(
            window[item] for window in windows if pattern <= set(window) for item in pattern
        )
        / len(pattern)
        for pattern in patterns
    }


# Few distinct utilities make many ties.
@given(
    st.lists(
        st.dictionaries(st.sampled_from("abcdefg"), st.sampled_from([0, 1, 2, 3, 50])), max_size=8
    ),
    st.integers(1, 40),
)
def test_the_miner_agrees_with_brute_force(windows, k):
    expected = mine_by_brute_force(windows)
    results = top_k_patterns(windows, k)
    assert [utility for _, utility in results] == pytest.approx(
        sorted(expected.values(), reverse=True)[:k]
    )
    assert [utility for _, utility in results] == pytest.approx(
        [expected[pattern] for pattern, _ in results]
    )
    assert len(dict(results)) == len(results)


def test_the_papers_example():
    counts = [
        {"a": 2, "b": 2, "c": 1},
        {"a": 1, "c": 2, "d": 1},
        {"a": 1, "b": 2, "c": 1},
        {"d": 1, "e": 2},
    ]
    external = {"a": 4, "b": 4, "c": 4, "d": 2, "e": 2}
    windows = [{item: count * external[item] for item, count in row.items()} for row in counts]
    results = tagcast.models.pmhrec.top_k_patterns(windows, k=5)
    names = {"".join(sorted(pattern)): utility for pattern, utility in results}
    assert names == {"a": 16, "b": 16, "c": 16, "ac": 16, "ab": 14}


def test_the_example_of_spmfs_haui_miner():
    windows = [
        {1: 5, 2: 6, 3: 6, 4: 9, 6: 6},
        {2: 2, 3: 6, 5: 8},
        {1: 10, 3: 2, 4: 6, 5: 4},
        {1: 5, 2: 9, 3: 6, 4: 6, 6: 2},
        {1: 15, 2: 9, 3: 6, 4: 3, 5: 4},
        {3: 8, 4: 3, 5: 4},
    ]
    results = {tuple(sorted(pattern)): utility for pattern, utility in top_k_patterns(windows, 10)}
    singles = {(1,): 35, (3,): 34, (4,): 27, (2,): 26}
    pairs = {(1, 4): 29.5, (1, 3): 27.5, (3, 4): 27.5, (2, 3): 25, (1, 2): 24.5}
    assert results == pytest.approx({**singles, **pairs, (1, 3, 4): 79 / 3})


def test_ties_are_broken_by_pattern_size():
    results = top_k_patterns([dict.fromkeys(range(60), 1)], 100)
    assert [len(pattern) for pattern, _ in results] == [1] * 60 + [2] * 40


@pytest.mark.parametrize("utility", [-1, float("nan"), float("inf")])
def test_invalid_utilities_are_rejected(utility):
    with pytest.raises(TagcastError, match="finite and at least 0"):
        top_k_patterns([{"a": utility}], 1)


def test_the_search_terminates_on_wide_windows_with_an_item_limit():
    rng = np.random.default_rng(0)
    windows, items = np.nonzero(rng.random((60, 400)) < 0.5)
    results = search_patterns(windows, items, np.ones(len(items)), k=800, max_per_item=8)
    assert len(results) > 400
    assert max(Counter(item for pattern, _ in results for item in pattern).values()) <= 8
