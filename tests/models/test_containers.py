"""The compiled containers, against reference implementations in Python."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tagcast.models.kernels.arrays import MISSING_ID
from tagcast.models.kernels.id_map import IdMap
from tagcast.models.kernels.ragged_array import RaggedArray
from tagcast.models.kernels.sparse_matrix import DecayedSparseMatrix

SMALL = st.integers(0, 12)


def get_rows(headers, items):
    return {
        owner: items[start : start + size]
        for owner, (start, size) in enumerate(headers[["start", "size"]].tolist())
        if size
    }


@given(st.lists(st.lists(st.integers(0, 200).map(lambda n: n << 20))))
def test_id_map_assigns_ids_in_order_of_first_appearance(batches):
    index, reference = IdMap(), {}
    for batch in batches:
        keys = np.array(batch, np.uint64)
        assert index.find(keys).tolist() == [reference.get(key, MISSING_ID) for key in batch]
        assert index.add(keys).tolist() == [
            reference.setdefault(key, len(reference)) for key in batch
        ]


@given(st.lists(st.tuples(st.lists(st.tuples(SMALL, SMALL), min_size=1), st.booleans())))
def test_ragged_array_keeps_the_items_of_each_row_in_order(batches):
    lists, reference = RaggedArray(np.int32), defaultdict(list)
    for batch, is_compacted in batches:
        if is_compacted:
            lists.compact()
        lists.extend(*np.array(batch, np.int32).T.copy())
        for owner, item in batch:
            reference[owner].append(item)
    assert {k: v.tolist() for k, v in get_rows(lists.headers, lists.items).items()} == reference


def test_saved_ragged_array_is_compact_and_has_spare_capacity(tmp_path):
    lists, loaded = RaggedArray(np.int32), RaggedArray(np.int32)
    lists.extend(np.arange(640, dtype=np.int32) % 10, np.arange(640, dtype=np.int32))
    lists.save(tmp_path)
    loaded.load(tmp_path)
    assert loaded.allocated_count[0] == 640 + 640 // 8 < len(loaded.items)


@given(st.lists(st.tuples(SMALL, SMALL, st.integers(10**6, 10**6 + 400)), min_size=1))
def test_sparse_matrix_holds_decayed_counts_for_any_post_order(occurrences):
    links, each = (
        DecayedSparseMatrix(half_life=10.0, max_row_size=20),
        np.arange(len(occurrences) + 1),
    )
    owners, tags, times = np.array(occurrences, np.int32).T.copy()
    links.add(each, owners, each, tags, np.ones(len(occurrences), np.float32), times.astype(float))
    for owner, row in get_rows(links.rows, links.entries).items():
        newest, epoch = links.rows[owner][["newest_time", "reference_time"]]
        for tag, weight in row.tolist():
            reference = sum(
                2 ** ((time - newest) / 10) for *link, time in occurrences if link == [owner, tag]
            )
            assert weight * 2 ** ((epoch - newest) / 10) == pytest.approx(
                reference, rel=1e-4, abs=1e-9
            )
        assert sorted(row["tag"]) == sorted(
            {tag for row_id, tag, _ in occurrences if row_id == owner}
        )
