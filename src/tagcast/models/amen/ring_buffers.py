"""One fixed-capacity ring buffer for each id."""

import numpy as np
from numpy.typing import DTypeLike

from tagcast.jit import jit_entry
from tagcast.models.kernels.arrays import Ids, Offsets, Table, ensure_capacity
from tagcast.models.kernels.ragged_array import RaggedArray
from tagcast.models.serialization import ArrayState, stored_as

# For compiled code: list headers, items, the number of appends to each buffer, and the capacity.
RingArrays = tuple[Table, Table, Offsets, int]


class RingBuffers(ArrayState):
    """The n-th item appended to a buffer is at position `n % capacity` of its list."""

    lists: RaggedArray = stored_as("lists")
    append_counts: Offsets = stored_as("append_counts")

    def __init__(self, item_dtype: DTypeLike, capacity: int) -> None:
        self._capacity = capacity
        self.lists = RaggedArray(item_dtype)
        self.append_counts = np.zeros(1, np.int64)

    def extend(self, buffer_ids: Ids, items: Table) -> None:
        """Append each of `items` to its buffer. In a full buffer, it replaces the oldest item."""
        self.append_counts = ensure_capacity(self.append_counts, int(buffer_ids.max(initial=0)) + 1)
        sequence_numbers = assign_sequence_numbers(self.append_counts, buffer_ids)
        fits = sequence_numbers < self._capacity
        self.lists.extend(buffer_ids[fits], items[fits])
        _overwrite_items(self.arrays, buffer_ids, sequence_numbers, items)

    @property
    def arrays(self) -> RingArrays:
        return *self.lists.arrays, self.append_counts, self._capacity


@jit_entry
def assign_sequence_numbers(counts: Offsets, ids: Ids) -> Offsets:
    """Increment `counts` at each of `ids`, and return the value before each increment."""
    sequence_numbers = np.empty(len(ids), np.int64)
    for index, id_ in enumerate(ids):
        sequence_numbers[index] = counts[id_]
        counts[id_] += 1
    return sequence_numbers


@jit_entry
def _overwrite_items(
    buffers: RingArrays, buffer_ids: Ids, sequence_numbers: Offsets, new_items: Table
) -> None:
    headers, items, _, capacity = buffers
    for index, number in enumerate(sequence_numbers):
        if number >= capacity:
            items[headers[buffer_ids[index]]["start"] + number % capacity] = new_items[index]
