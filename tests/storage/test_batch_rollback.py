import random

import pytest

from tagcast.errors import ConflictError
from tests.storage.helpers import create_frame, create_post, dump_tables, ingest_rows, read_texts


def test_drop_rolls_back_posts_edits_and_authors(ingestor, store):
    ingest_rows(ingestor, create_post("1", "right #a"))
    before = store.read_posts()
    wrong_batch = ingest_rows(
        ingestor, create_post("1", "wrong #b"), create_post("2"), create_post("3", user="bob")
    )
    revision = store.get_revision()
    ingestor.drop_batch(wrong_batch.id)
    assert store.read_posts().equals(before)
    assert store.get_aliases() == {"ana": "ana"}
    assert store.get_state().removed_at == store.get_revision() > revision
    assert dump_tables(store, "earlier_versions") == {"earlier_versions": []}
    assert (
        ingest_rows(
            ingestor, create_post("1", "wrong #b"), create_post("2"), create_post("3", user="bob")
        ).added
        == 2
    )


def test_drop_retains_a_post_that_a_crawl_also_contains(ingestor, store):
    with store.write() as connection:
        ingestor.stage_page(connection, "crawl", create_frame([create_post("1")]))
    file = ingest_rows(ingestor, create_post("1"), create_post("2"))
    ingestor.finish_batch("crawl")
    ingestor.drop_batch(file.id)
    assert list(read_texts(store)) == [("ana", "1")]


def test_drop_is_rejected_if_the_status_has_changed(ingestor, store):
    batch = ingest_rows(ingestor, create_post("1"))
    with pytest.raises(ConflictError, match="accepted, not held"):
        ingestor.drop_batch(batch.id, expected_status="held")
    assert ingestor.drop_batch(batch.id, expected_status="accepted").removed_count == 1


def test_drop_of_an_edit_restores_a_version_that_a_later_batch_repeated(ingestor, store):
    first, edit, _ = (
        ingest_rows(ingestor, create_post("1", text), create_post(str(index)))
        for index, text in enumerate(["original", "edited", "original"], 2)
    )
    ingestor.drop_batch(first.id)
    assert read_texts(store)["ana", "1"] == "edited"
    ingestor.drop_batch(edit.id)
    assert read_texts(store)["ana", "1"] == "original"


@pytest.mark.parametrize("seed", range(2))
def test_drop_gives_the_state_without_the_dropped_batches(ingestor, store, seed):
    rng, batches, latest_texts = random.Random(seed), {}, {}
    for batch_index in range(6):
        ids = [str(index) for index in range(40) if rng.random() < 0.6]
        for id in ids:  # Each post is either repeated or edited to a new text.
            if id not in latest_texts or rng.random() < 0.5:
                latest_texts[id] = f"version {batch_index}"
        batch = ingest_rows(ingestor, *(create_post(id, latest_texts[id]) for id in ids))
        batches[batch.id] = {("ana", id): latest_texts[id] for id in ids}
    for batch_id in rng.sample(list(batches), len(batches)):
        ingestor.drop_batch(batch_id)
        del batches[batch_id]
        expected = {key: text for texts in batches.values() for key, text in texts.items()}
        assert read_texts(store) == expected
        assert store.get_counts().posts == len(expected)
