"""A ragged array: many append-only rows in one buffer."""

import numpy as np
from numpy.typing import DTypeLike

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.kernels.arrays import Ids, Offsets, Table, ensure_capacity
from tagcast.models.serialization import ArrayState, stored_as

HEADER = np.dtype([("start", np.int64), ("size", np.int32), ("capacity", np.int32)])

RaggedArrays = tuple[Table, Table]  # headers and items


class RaggedArray(ArrayState):
    """One row for each id. A full row moves to the end of `items`, with twice the capacity."""

    headers: Table = stored_as("headers")
    items: Table = stored_as("items")
    allocated_count: Offsets = stored_as("allocated_count")

    def __init__(self, item_type: DTypeLike) -> None:
        self.headers = np.zeros(1, HEADER)
        self.items = np.zeros(1, item_type)
        self.allocated_count = np.zeros(1, np.int64)

    @property
    def arrays(self) -> RaggedArrays:
        return self.headers, self.items

    def extend(self, rows: Ids, items: Table) -> None:
        """Append `items[i]` to row `rows[i]`, for each i."""
        self.headers, self.items = _extend_rows(*self.arrays, self.allocated_count, rows, items)

    def compact(self) -> None:
        self.items = compact_items(*self.arrays, self.allocated_count)


@jit_internal
def get_bounds(headers: Table, row: int, max_count: int) -> tuple[int, int]:
    """Return the range of the last `max_count` items of `row`; empty for an unknown row."""
    if row < 0 or row >= len(headers):
        return 0, 0
    end = headers[row]["start"] + headers[row]["size"]
    return max(headers[row]["start"], end - max_count), end


@jit_internal
def get_required_capacity(headers: Table, row: int) -> int:
    """Return the number of free items that one append to `row` needs: 0 unless it must move."""
    size = headers[row]["size"]
    return max(1, 2 * size) if size == headers[row]["capacity"] else 0


@jit_internal
def append_item(headers: Table, items: Table, allocated_count: Offsets, row: int) -> int:
    """Grow `row` by one, and return the new item's index. `items` must have the capacity."""
    header = headers[row]
    capacity = get_required_capacity(headers, row)
    if capacity:
        for offset in range(header["size"]):
            items[allocated_count[0] + offset] = items[header["start"] + offset]
        header["start"], header["capacity"] = allocated_count[0], capacity
        allocated_count[0] += capacity
    header["size"] += 1
    return header["start"] + header["size"] - 1


@jit_entry
def _extend_rows(
    headers: Table, items: Table, allocated_count: Offsets, rows: Ids, new_items: Table
) -> tuple[Table, Table]:
    for index, row in enumerate(rows):
        if row >= len(headers):
            headers = ensure_capacity(headers, row + 1)
        required_count = allocated_count[0] + get_required_capacity(headers, row)
        if required_count > len(items):
            items = ensure_capacity(items, required_count)
        items[append_item(headers, items, allocated_count, row)] = new_items[index]
    return headers, items


@jit_entry
def compact_items(headers: Table, items: Table, allocated_count: Offsets) -> Table:
    """Return a defragmented copy of `items` with 12.5% slack per row, and update `headers`."""
    total_capacity = 1
    for header in headers:
        header["capacity"] = header["size"] + header["size"] // 8
        total_capacity += header["capacity"]
    # Without free space at the end, each server would copy the whole buffer at its first append.
    compacted, allocated_count[0] = ensure_capacity(items[:0], total_capacity), 0
    for header in headers:
        for offset in range(header["size"]):
            compacted[allocated_count[0] + offset] = items[header["start"] + offset]
        # An empty row stays all zeros, so that a mostly empty table is saved as a sparse one.
        header["start"] = allocated_count[0] if header["size"] else 0
        allocated_count[0] += header["capacity"]
    return compacted
