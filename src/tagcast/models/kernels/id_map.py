"""Assigns dense ids to 64-bit keys, in order of first appearance."""

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Keys, Offsets, ensure_capacity
from tagcast.models.serialization import ArrayState, stored_as


class IdMap(ArrayState):
    """An open-addressing hash table with a load factor of at most 0.5."""

    slots: Ids = stored_as("slots")
    keys: Keys = stored_as("keys")  # by id; only the first `len(self)` are valid
    size: Offsets = stored_as("size")

    def __init__(self) -> None:
        self.slots = np.full(16, MISSING_ID, np.int32)
        self.keys = np.zeros(8, np.uint64)
        self.size = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return int(self.size[0])

    def find(self, keys: Keys) -> Ids:
        """Return the id of each of `keys`, or MISSING_ID."""
        return _find_ids(self.slots, self.keys, keys)

    def add(self, keys: Keys) -> Ids:
        """Return the id of each of `keys`, assigning the next ids to new ones."""
        ids, self.slots, self.keys = _add_keys(self.slots, self.keys, self.size, keys)
        return ids


@jit_internal
def find_slot(slots: Ids, keys: Keys, key: np.uint64) -> np.int64:
    """Return the index in `slots` that holds the id of `key`, or the empty one that would."""
    mask = len(slots) - 1
    slot = np.int64(key & np.uint64(mask))
    while slots[slot] != MISSING_ID and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@jit_entry
def _find_ids(slots: Ids, keys: Keys, requested_keys: Keys) -> Ids:
    ids = np.empty(len(requested_keys), np.int32)
    for index, key in enumerate(requested_keys):
        ids[index] = slots[find_slot(slots, keys, key)]
    return ids


@jit_entry
def _add_keys(slots: Ids, keys: Keys, size: Offsets, new_keys: Keys) -> tuple[Ids, Ids, Keys]:
    ids = np.empty(len(new_keys), np.int32)
    for index, key in enumerate(new_keys):
        slot = find_slot(slots, keys, key)
        ids[index] = slots[slot]
        if ids[index] == MISSING_ID:
            ids[index] = slots[slot] = size[0]
            size[0] += 1
            keys = ensure_capacity(keys, size[0])
            keys[ids[index]] = key
            if 2 * size[0] > len(slots):
                slots = np.full(2 * len(slots), MISSING_ID, np.int32)
                for id_ in range(size[0]):
                    slots[find_slot(slots, keys, keys[id_])] = id_
    return ids, slots, keys
