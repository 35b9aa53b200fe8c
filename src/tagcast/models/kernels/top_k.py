"""Top-k selection, and the sparse accumulator that sums scores by id."""

import numpy as np

from tagcast.jit import jit_allocating, jit_entry, jit_internal
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Mask, Scores

# Keeps an active entry of an accumulator distinguishable from an unused one.
_MIN_AMOUNT = np.float32(1e-30)


@jit_allocating
def create_top_k(row_count: int, k: int) -> tuple[Ids, Scores]:
    """Return empty ids and zero scores, both of shape (row_count, k)."""
    return np.full((row_count, k), MISSING_ID, np.int32), np.zeros((row_count, k), np.float32)


@jit_internal
def insert_top_k(top_ids: Ids, top_scores: Scores, new_id: int, score: float) -> None:
    """Insert into a list in descending order of score. `score` must exceed `top_scores[-1]`."""
    index = len(top_ids) - 1
    while index > 0 and top_scores[index - 1] < score:
        top_ids[index], top_scores[index] = top_ids[index - 1], top_scores[index - 1]
        index -= 1
    top_ids[index], top_scores[index] = new_id, score


@jit_entry
def select_top_k(ids: Ids, scores: Scores, k: int) -> tuple[Ids, Scores]:
    """Return each row's `k` best ids and their scores. MISSING_ID and NaN are never selected.

    Args:
        ids: Shape (B, C).
        scores: Shape (B, C).
        k: Rows with fewer valid ids are padded with MISSING_ID and a score of -inf.
    """
    top_ids = np.full((len(ids), k), MISSING_ID, np.int32)
    top_scores = np.full((len(ids), k), -np.inf, np.float32)
    for row in range(len(ids)):
        for column in range(ids.shape[1]):
            if scores[row, column] > top_scores[row, -1] and ids[row, column] != MISSING_ID:
                insert_top_k(top_ids[row], top_scores[row], ids[row, column], scores[row, column])
    return top_ids, top_scores


@jit_allocating
def create_accumulator(id_count: int) -> tuple[Scores, Ids]:
    """Return zero totals for `id_count` ids, and a buffer for the ids of the nonzero totals."""
    return np.zeros(id_count, np.float32), np.empty(id_count + 1, np.int32)


@jit_internal
def accumulate(totals: Scores, active_ids: Ids, active_count: int, id_: int, amount: float) -> int:
    """Add a non-negative `amount` to `totals[id_]`, and return the new number of active ids."""
    active_ids[active_count] = id_
    active_count += totals[id_] == 0
    totals[id_] += max(amount, _MIN_AMOUNT)
    return active_count


@jit_internal
def drain_top_k(
    totals: Scores, active_ids: Ids, allowed_mask: Mask, top_ids: Ids, top_scores: Scores
) -> None:
    """Select the top-k entries of a sparse accumulator and reset it to zero.

    Args:
        totals: Score of each id, shape (id_count,). Modified in place.
        active_ids: Indices of the nonzero entries of `totals`.
        allowed_mask: Ids that may be selected. An empty mask allows all ids.
        top_ids: Output, shape (k,), in descending order of score.
        top_scores: Output, shape (k,). Must be initialized to zero.
    """
    threshold = top_scores[-1]
    for id_ in active_ids:
        score, totals[id_] = totals[id_], 0
        if score > threshold and (len(allowed_mask) == 0 or allowed_mask[id_]):
            insert_top_k(top_ids, top_scores, id_, score)
            threshold = top_scores[-1]
