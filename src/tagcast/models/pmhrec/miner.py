"""Top-k high average-utility pattern mining (PM-HRec, Definitions 3 and 6).

The average utility of a pattern is the utility of its items in the windows that contain all of
them, divided by its size (Eq. 4). The search is best-first. The bound of Definition 5 can prune
correct answers, so `_compute_extensions` computes an admissible one instead.
"""

import heapq
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from tagcast.errors import TagcastError

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

Item = TypeVar("Item", bound=Hashable)
Pattern = tuple[int, ...]
Indices = NDArray[np.int64]
Utilities = NDArray[np.float64]

_MAX_EXPANSIONS_PER_PATTERN = 12


def top_k_patterns(
    windows: Iterable[Mapping[Item, float]], k: int
) -> list[tuple[frozenset[Item], float]]:
    """Return the `k` patterns with the highest average utility, in descending order.

    Each of `windows` maps its items to their utilities. In a tie, the smaller pattern is first.

    >>> top_k_patterns([{"a": 8, "b": 7}, {"a": 4}], k=1)
    [(frozenset({'a'}), 12.0)]
    """
    if k < 0:
        raise TagcastError(f"k must be at least 0, not {k}")
    item_ids: dict[Item, int] = {}
    entries = []
    for row, window in enumerate(windows):
        for item, utility in window.items():
            if not 0 <= utility < math.inf:
                raise TagcastError(
                    f"the utility of {item!r} in window {row} must be finite and at least 0, "
                    f"not {utility}"
                )
            entries.append((row, item_ids.setdefault(item, len(item_ids)), utility))
    if not entries:
        return []
    rows, columns, utilities = map(np.array, zip(*entries, strict=True))
    items, results = list(item_ids), search_patterns(rows, columns, utilities.astype(float), k)
    return [(frozenset(items[id_] for id_ in pattern), utility) for pattern, utility in results]


def search_patterns(
    windows: Indices, items: Indices, utilities: Utilities, k: int, max_per_item: int = 0
) -> list[tuple[Pattern, float]]:
    """Return the `k` best patterns of item ids, each with its average utility.

    Args:
        windows: The window index of each entry of a sparse table.
        items: The item id of each entry.
        utilities: The utility of each entry.
        k: The maximum number of patterns.
        max_per_item: The maximum number of patterns that contain one item; 0 sets no limit.
    """
    from scipy.sparse import csr_array

    order = np.argsort(-np.bincount(items, utilities), kind="stable")
    table = csr_array((utilities, (windows, np.argsort(order)[items])))
    results = islice(_iterate_best_first(table, k, max_per_item), k)
    return [(tuple(order[list(pattern)].tolist()), utility) for pattern, utility in results]


def _iterate_best_first(
    table: "csr_array", k: int, max_per_item: int
) -> Iterator[tuple[Pattern, float]]:
    """Columns must be in descending order of utility. A pattern is extended by later columns."""
    by_item = table.tocsc()
    # An entry holds a pattern's utility or, if `is_bound`, an upper bound for its extensions.
    queue: list[tuple[float, int, bool, Pattern]] = [(-math.inf, 1, True, ())]
    top_utilities = np.zeros(0)
    pattern_counts: Counter[int] = Counter()
    # With a limit for each item the threshold stays low, so the search needs a limit of its own.
    remaining_expansions = _MAX_EXPANSIONS_PER_PATTERN * k if max_per_item else math.inf
    while queue:
        negated_utility, size, is_bound, pattern = heapq.heappop(queue)
        if max_per_item and any(pattern_counts[item] >= max_per_item for item in pattern):
            continue
        if not is_bound:
            pattern_counts.update(pattern)
            yield pattern, -negated_utility
            continue
        if (remaining_expansions := remaining_expansions - 1) < 0:
            continue
        items, utilities, bounds = _compute_extensions(table, by_item, pattern)
        # The threshold is the k-th best utility so far. The limit for each item skips patterns,
        # but rarely single items, so with a limit only those set the threshold.
        if not (max_per_item and pattern):
            top_utilities = np.sort(np.concatenate([top_utilities, utilities]))[-k:]
        threshold = top_utilities[0] if len(top_utilities) == k else 0
        for are_bounds, values in ((False, utilities), (True, bounds)):
            retained = values >= threshold
            for item, value in zip(
                items[retained].tolist(), values[retained].tolist(), strict=True
            ):
                heapq.heappush(queue, (-value, size + are_bounds, are_bounds, (*pattern, item)))


def _compute_extensions(
    table: "csr_array", by_item: "csc_array", pattern: Pattern
) -> tuple[Indices, Utilities, Utilities]:
    """Return the later items that co-occur with `pattern`, their average utilities, and bounds.

    A longer pattern occurs in no more windows, so each further item adds at most the utility of
    the best later item in this pattern's windows. The average stays between that and its value now.
    """
    if pattern:
        windows, pattern_utilities = _find_windows(by_item, pattern)
        entries = table[windows].tocoo()
    else:
        entries, pattern_utilities = table.tocoo(), np.zeros(table.shape[0])
    is_later = entries.col > (pattern[-1] if pattern else -1)
    items, groups = np.unique(entries.col[is_later], return_inverse=True)
    item_utilities = np.bincount(groups, entries.data[is_later])
    totals = item_utilities + np.bincount(groups, pattern_utilities[entries.row[is_later]])
    suffix_maxima = np.maximum.accumulate(item_utilities[::-1])[-2::-1]
    best_later = np.append(suffix_maxima, -np.inf)[: len(items)]
    size = len(pattern) + 1
    return items, totals / size, np.maximum((totals + best_later) / (size + 1), best_later)


def _find_windows(by_item: "csc_array", pattern: Pattern) -> tuple[Indices, Utilities]:
    """Return the windows that contain all of `pattern`, and its utility in each."""
    columns = [slice(by_item.indptr[item], by_item.indptr[item + 1]) for item in pattern]
    windows, utilities = by_item.indices[columns[-1]], by_item.data[columns[-1]]
    for column in columns[:-1]:
        item_windows = by_item.indices[column]
        positions = np.searchsorted(item_windows, windows).clip(max=len(item_windows) - 1)
        is_shared = item_windows[positions] == windows
        windows = windows[is_shared]
        utilities = (utilities + by_item.data[column][positions])[is_shared]
    return windows, utilities
