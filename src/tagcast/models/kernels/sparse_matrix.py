"""A sparse matrix of exponentially decayed weights, with one column for each tag."""

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.kernels.arrays import (
    Ids,
    Offsets,
    Scores,
    Table,
    Times,
    ensure_capacity,
    exponential_decay,
)
from tagcast.models.kernels.ragged_array import (
    HEADER,
    append_item,
    compact_items,
    get_required_capacity,
)
from tagcast.models.serialization import ArrayState, stored_as

# A row's weights are stored as of its `reference_time`, so an update touches one entry only.
ROW = np.dtype(
    [
        *HEADER.descr,
        ("reference_time", np.float64),
        ("newest_time", np.float64),
        ("total", np.float64),
    ]
)
ENTRY = np.dtype([("tag", np.int32), ("weight", np.float32)])
_RESCALE_HALF_LIVES = 20

MatrixArrays = tuple[Table, Table, float]  # rows, entries, and the half-life in seconds


class DecayedSparseMatrix(ArrayState):
    """Each row keeps its largest entries in descending order, which bounds the time to read it."""

    rows: Table = stored_as("rows")
    entries: Table = stored_as("entries")
    allocated_count: Offsets = stored_as("allocated_count")

    def __init__(self, half_life: float, max_row_size: int) -> None:
        """`half_life` is in seconds; infinity disables the decay."""
        self.half_life, self.max_row_size = half_life, max_row_size
        self.rows = np.zeros(1, ROW)
        self.entries = np.zeros(1, ENTRY)
        self.allocated_count = np.zeros(1, np.int64)

    @property
    def arrays(self) -> MatrixArrays:
        return self.rows, self.entries, self.half_life

    def add(
        self,
        row_offsets: Offsets,
        row_ids: Ids,
        tag_offsets: Offsets,
        tags: Ids,
        amounts: Scores,
        times: Times,
    ) -> None:
        """For each post, add `amounts` at every (row, tag) pair of that post.

        Post i has `row_ids[row_offsets[i]:row_offsets[i + 1]]`, and likewise `tags` and `amounts`.
        A row's `total` grows by the largest amount of the post.
        """
        matrix = *self.arrays, self.allocated_count, self.max_row_size
        self.rows, self.entries = _add_posts(
            *matrix, row_offsets, row_ids, tag_offsets, tags, amounts, times
        )

    def compact(self) -> None:
        self.entries = compact_items(self.rows, self.entries, self.allocated_count)


@jit_internal
def get_decay_factor(rows: Table, row: int, now: float, half_life: float) -> float:
    """Return the factor that converts the stored weights of `row` to their values at `now`."""
    elapsed = max(now, rows[row]["newest_time"]) - rows[row]["reference_time"]
    return exponential_decay(elapsed, half_life)


@jit_entry
def _add_posts(
    rows: Table,
    entries: Table,
    half_life: float,
    allocated_count: Offsets,
    max_row_size: int,
    row_offsets: Offsets,
    row_ids: Ids,
    tag_offsets: Offsets,
    tags: Ids,
    amounts: Scores,
    times: Times,
) -> tuple[Table, Table]:
    for post, time in enumerate(times):
        for row in row_ids[row_offsets[post] : row_offsets[post + 1]]:
            if row >= len(rows):
                rows = ensure_capacity(rows, row + 1)
            scale = _advance_row(rows, entries, row, time, half_life)
            max_amount = 0.0
            for index in range(tag_offsets[post], tag_offsets[post + 1]):
                required_count = allocated_count[0] + get_required_capacity(rows, row)
                if required_count > len(entries):
                    entries = ensure_capacity(entries, required_count)
                if amounts[index] > 0:
                    tag, amount = tags[index], amounts[index] * scale
                    _increment_entry(rows, entries, allocated_count, max_row_size, row, tag, amount)
                    max_amount = max(max_amount, amounts[index])
            rows[row]["total"] += max_amount * scale
    return rows, entries


@jit_internal
def _advance_row(rows: Table, entries: Table, row: int, time: float, half_life: float) -> float:
    """Return the stored value of a unit weight at `time`, rescaling the row before it overflows."""
    header = rows[row]
    header["newest_time"] = max(header["newest_time"], time)
    if time - header["reference_time"] > _RESCALE_HALF_LIVES * half_life:
        decay_factor = exponential_decay(time - header["reference_time"], half_life)
        for index in range(header["start"], header["start"] + header["size"]):
            entries[index]["weight"] *= decay_factor
        header["total"] *= decay_factor
        header["reference_time"] = time
    return np.exp2((time - header["reference_time"]) / half_life)


@jit_internal
def _increment_entry(
    rows: Table,
    entries: Table,
    allocated_count: Offsets,
    max_row_size: int,
    row: int,
    tag: int,
    amount: float,
) -> None:
    """Add `amount` and restore the row's order. A new tag evicts the last entry of a full row."""
    start, size = rows[row]["start"], rows[row]["size"]
    index = start
    while index < start + size and entries[index]["tag"] != tag:
        index += 1
    if index < start + size:
        amount += entries[index]["weight"]
    elif size < max_row_size:
        index = append_item(rows, entries, allocated_count, row)
        start = rows[row]["start"]
    else:
        index -= 1
    while index > start and entries[index - 1]["weight"] < amount:
        entries[index] = entries[index - 1]
        index -= 1
    entries[index]["tag"], entries[index]["weight"] = tag, amount
