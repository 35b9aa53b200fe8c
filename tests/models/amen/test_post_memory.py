import numpy as np
import polars as pl
import pytest

from tagcast.evaluation.replay import replay_posts
from tagcast.models.amen.post_memory import AUTHOR_BANK, SHARED_BANK, PostMemory
from tagcast.models.amen.ring_buffers import RingBuffers
from tagcast.models.amen.training import train_amen
from tagcast.models.batch import convert_to_posts
from tagcast.models.interactions import InteractionStore
from tagcast.models.suggester import Suggester
from tests.models.amen.planted import (
    WITHOUT_COUNT_FEATURES,
    build_state,
    create_posts,
    create_settings,
    generate_private_mapping_posts,
)

SETTINGS = create_settings(memory="posts", **WITHOUT_COUNT_FEATURES)
TRAINING = generate_private_mapping_posts(1200, 30, "member")
UNSEEN = generate_private_mapping_posts(1000, 20, "unseen", first_hour=5000)


@pytest.fixture(scope="module")
def tensors():
    return train_amen(TRAINING, TRAINING.clear(), SETTINGS)[1]


def read_slots(rows, user, text, **overrides):
    """Store `rows`, and return the slots of one draft, with each bank's first tag of each slot."""
    interactions, memory = InteractionStore(), PostMemory(create_settings(**overrides))
    memory.write(interactions.add(convert_to_posts(create_posts(rows))))
    draft = interactions.encode([text], [()], [user], interactions.newest_time)
    slots, names = memory.read(draft, np.arange(1)), interactions.spellings.display_names
    return [[names[tag] for tag in bank[0, :, 0] if tag >= 0] for bank in slots.tags]


def test_private_mappings_of_unseen_authors_require_the_memory(tensors):
    def compute_hits_at_1(settings, weights):
        pairs = replay_posts(build_state(settings, weights, UNSEEN[:800]), UNSEEN[800:], ["amen"])
        return (pairs["amen"] == 1).fill_null(False).mean()

    no_memory = SETTINGS.model_copy(update={"memory": "none"})
    assert compute_hits_at_1(SETTINGS, tensors) >= 0.9
    assert compute_hits_at_1(no_memory, train_amen(TRAINING, TRAINING.clear(), no_memory)[1]) < 0.1


def test_attention_and_the_gate_depend_on_the_draft(tensors):
    rows = [("ana", "river cleanup", ["Water"]), ("ana", "bridge repairs", ["Roads", "Jobs"])]
    posts = pl.concat([UNSEEN[:200], create_posts(rows, first_hour=5200)])
    state = build_state(SETTINGS, tensors, posts)
    names = state.interactions.spellings.display_names
    river, bridge, unrelated = (
        state.models["amen"].inspect("ana", text) for text in ("river", "bridge", "noise1")
    )
    for inspection, tags, row in (river, ["Water"], -2), (bridge, ["Roads", "Jobs"], -1):
        first, second = inspection.cells
        assert [names[tag] for tag, _ in first.tags] == tags
        assert first.time == posts["created_at"][row].timestamp()
        assert first.attention > 0.7 and first.attention + second.attention == pytest.approx(1)
        assert first.similarity > 0.4 and second.similarity == 0
        assert inspection.gate > unrelated.gate
    assert state.models["amen"].inspect("nobody", "river") is None


def test_a_full_ring_buffer_replaces_its_oldest_item():
    buffers = RingBuffers(np.int32, capacity=2)
    for ids, items in ([1, 0, 1, 1], [10, 20, 11, 12]), ([], []), ([1, 1], [13, 14]):
        buffers.extend(np.array(ids, np.int32), np.array(items, np.int32))
    headers, items = buffers.lists.arrays
    assert [items[start : start + size].tolist() for start, size, _ in headers[:2]] == [
        [20],
        [14, 13],
    ]


def test_each_bank_holds_only_its_newest_posts():
    rows = [(("ana", "bo")[index % 2], "same words", [f"t{index}"]) for index in range(40)]
    tags = read_slots(rows, "ana", "same words", author_posts=3, shared_posts=4)
    assert sorted(tags[AUTHOR_BANK]) == ["t34", "t36", "t38"]
    assert sorted(tags[SHARED_BANK]) == ["t36", "t37", "t38", "t39"]


def test_the_stored_size_stops_growing(tensors, tmp_path):
    settings = SETTINGS.model_copy(update={"author_posts": 8, "shared_posts": 8})
    sizes = []
    for count in (700, 1400):
        posts = create_posts((f"u{index % 70}", "same words", ["Tag"]) for index in range(count))
        build_state(settings, tensors, posts).models["amen"].post_memory.save(tmp_path)
        sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
    assert sizes[0] == sizes[1]


def test_one_account_cannot_displace_others_from_the_shared_bank():
    rows = [("ana", "river cleanup", ["Water"]), *[("bot", "river cleanup", ["BuyNow"])] * 150]
    tags = read_slots(rows, "nobody", "river cleanup")
    assert tags[AUTHOR_BANK] == []
    assert "Water" in tags[SHARED_BANK] and tags[SHARED_BANK].count("BuyNow") <= 6


def test_a_tag_is_copied_from_other_authors_only_once_it_has_two(tensors):
    def get_top_tag(first_author):
        rows = [(first_author, "river cleanup", ["Water"]), ("unseen0", "river cleanup", ["Water"])]
        posts = pl.concat([UNSEEN[:400], create_posts(rows, first_hour=5400)])
        suggester = Suggester(build_state(SETTINGS, tensors, posts), "amen")
        return suggester.suggest("river cleanup", "nobody", at=posts["created_at"][-1])[0].tag

    assert get_top_tag("unseen1") == "Water" != get_top_tag("unseen0")
