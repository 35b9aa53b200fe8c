from datetime import timedelta

import pytest

from tagcast.errors import TagcastError
from tagcast.storage.batches import list_batches
from tagcast.storage.erasure import (
    erase_author,
    erase_deleted_posts,
    erase_post,
    list_due_erasures,
    list_erasures,
    mark_erasures_cleared,
    mark_workspace_cleared,
    withdraw_posts,
)
from tagcast.storage.rules import TagRule
from tagcast.storage.tag_rules import set_rule
from tests.storage.helpers import (
    count_post_rows,
    create_frame,
    create_post,
    dump_tables,
    generate_week,
    get_row_counts,
    ingest_rows,
    read_texts,
)

SECRET = "zebracorn " * 20
ROWS = [
    create_post("1", f"{SECRET} #Hidden", "Ana", author_id="x:1"),
    create_post("2", "ana's other post", "ana_renamed", author_id="x:1"),
    create_post("3", f"RT @Ana: {SECRET[:120]}…", "bob", is_repost=True),
    create_post("4", f"{SECRET} #Hidden", "cleo", is_repost=True),
    create_post("5", "bob's own", "bob"),
    create_post("1", SECRET, "ana", created_at=None),
    {"problem": "not JSON", "text": f'{{"user": "ana", "text": "{SECRET}'},
    {"problem": f"unreadable time “{SECRET[:60]}”", "text": "a row whose cells have slipped"},
]


@pytest.fixture
def seeded_ingestor(ingestor, store):
    """The secret is stored, replaced by an edit, reposted, quarantined and staged."""
    ingest_rows(ingestor, create_post("1", f"earlier {SECRET}"), *generate_week(0))
    ingest_rows(ingestor, *ROWS)
    with store.write() as connection:
        ingestor.stage_page(
            connection,
            "crawl",
            create_frame([create_post("1", SECRET, None, author_id="x:1"), ROWS[2]]),
        )
    assert all("zebracorn" in str(rows) for rows in dump_tables(store, *TEXT_TABLES).values())
    return ingestor


TEXT_TABLES = ("posts", "earlier_versions", "waiting_posts", "quarantine")
ERASERS = {
    "user": lambda store: erase_author(store, "@ANA_renamed"),
    "post": lambda store: erase_post(store, "1"),
    "platform": lambda store: erase_deleted_posts(store, [("x:1", "1")]),
}


@pytest.mark.parametrize("method", ERASERS)
def test_erased_text_is_removed_and_rejected_afterwards(seeded_ingestor, store, method):
    erasure = ERASERS[method](store)
    assert erasure.revision == store.get_state().removed_at == store.get_revision()
    assert list_batches(store, "open")[0].waiting == 1
    retained = read_texts(store)
    assert (("ana", "2") in retained, retained["bob", "5"]) == (method != "user", "bob's own")

    seeded_ingestor.finish_batch("crawl")
    ingest_rows(
        seeded_ingestor,
        *ROWS,
        create_post(None, f"{SECRET} #Hidden"),
        create_post("1", f"edit {SECRET}", "ana_renamed"),
    )
    result = seeded_ingestor.add_live_posts(
        create_frame([create_post("x", user=None), create_post("1", SECRET)])
    )
    assert result.rejected == [(0, "no author"), (1, "the post or its author was erased")]
    assert read_texts(store) == retained
    assert "zebracorn" not in str(dump_tables(store)) and "Hidden" not in str(dump_tables(store))

    assert store.get_counts().posts == count_post_rows(store)
    store.compact()
    if store.file:
        assert not any(b"zebracorn" in file.read_bytes() for file in store.file.parent.iterdir())


def test_erased_author_is_rejected_under_every_alias(seeded_ingestor, store):
    erase_author(store, "ana")
    erased = store.get_erased_authors()
    assert ["@Ana" in erased, "ana_renamed" in erased, "bob" in erased] == [True, True, False]
    assert "'ana" not in str(dump_tables(store))
    batch = ingest_rows(
        seeded_ingestor,
        *(create_post(str(index), user="third_name", author_id="x:1") for index in range(30)),
    )
    assert (get_row_counts(batch), batch.held) == ((0, 0, 0, 30), False)


def test_erased_author_is_removed_from_tag_rules_and_file_names(ingestor, store):
    for number, name in enumerate(["Ana_2024.csv", "banana.csv"]):
        ingest_rows(ingestor, create_post(str(number)), source=name)
    ingestor.add_live_posts(create_frame([create_post("b", user="bob")]))
    set_rule(store, TagRule("Ours", "reserve", authors=("ana", "bob")))
    erase_author(store, "ana")
    assert [item.source for item in list_batches(store, "accepted")] == [
        "banana.csv",
        "(erased)_2024.csv",
    ]
    assert store.list_tag_rules()[0].authors == ("bob",)


def test_author_with_only_staged_rows_is_erased_under_every_alias(ingestor, store):
    with store.write() as connection:
        rows = [create_post("1", author_id="x:1"), create_post("2", user=None, author_id="x:1")]
        ingestor.stage_page(connection, "crawl", create_frame(rows))
    assert erase_author(store, "ana").posts == 2


def test_ambiguous_post_id_requires_its_author(ingestor, store):
    ingest_rows(ingestor, create_post("1"), create_post("1", user="bob"))
    with pytest.raises(TagcastError, match="ana, bob"):
        erase_post(store, "1")
    with pytest.raises(TagcastError, match="no post has the id 2"):
        erase_post(store, "2")
    erase_post(store, "1", "Bob")
    ingest_rows(ingestor, create_post("1", "edited"), create_post("1", user="bob"))
    assert read_texts(store) == {("ana", "1"): "edited"}


def test_deletion_of_an_unstored_post_only_adds_a_tombstone(ingestor, store):
    assert erase_deleted_posts(store, [("x:1", "1")]) is None
    assert (store.get_revision(), list_erasures(store)) == (0, [])
    ingest_rows(ingestor, create_post("1", author_id="x:1"), create_post("2", author_id="x:1"))
    ingest_rows(ingestor, create_post("1"))
    assert list(read_texts(store)) == [("ana", "2")]


def test_withdrawn_post_leaves_no_text_and_can_be_stored_again(seeded_ingestor, store):
    erasure = withdraw_posts(store, [("x:1", "1")])
    assert erasure.revision == store.get_state().removed_at
    assert "zebracorn" not in str(dump_tables(store)) and store.list_tags().count("hidden") == 0
    assert ingest_rows(seeded_ingestor, ROWS[0]).added == 1
    assert "hidden" in store.list_tags()


def test_erasing_an_author_never_extends_their_rules_to_others(ingestor, store):
    ingest_rows(ingestor, create_post("1"), create_post("2", user="bob"))
    set_rule(store, TagRule("Rival", "block", ("ana",)))
    set_rule(store, TagRule("Shared", "block", ("ana", "bob")))
    set_rule(store, TagRule("Ours", "reserve", ("ana",)))
    erase_author(store, "ana")
    assert store.list_tag_rules() == [
        TagRule("Ours", "reserve"),
        TagRule("Shared", "block", ("bob",)),
    ]


def test_misspelled_handle_only_adds_a_tombstone(seeded_ingestor, store):
    before = dump_tables(store, *TEXT_TABLES, "batches"), store.get_revision()
    assert erase_author(store, "anna").cleared_at and erase_post(store, "99", "bob").cleared_at
    assert (dump_tables(store, *TEXT_TABLES, "batches"), store.get_revision()) == before
    assert "anna" in store.get_erased_authors()


def test_erasure_stays_pending_if_copies_can_exist_without_a_stored_post(ingestor, store):
    ingestor.drop_batch(ingest_rows(ingestor, create_post("1", user="dropped")).id)
    ingest_rows(
        ingestor,
        create_post("2", "RT @quoted: hello", is_repost=True),
        create_post("3", user="withdrawn"),
        {"problem": "not JSON", "text": '{"user": "unparsed", "te'},
    )
    for handle in ("unparsed", "dropped", "quoted"):
        assert erase_author(store, handle).cleared_at is None, handle
    withdraw_posts(store, [("withdrawn", "3")])
    assert erase_author(store, "withdrawn").cleared_at is None


def test_platform_deletions_wait_for_the_clearing_interval(ingestor, store, monkeypatch):
    texts = ["#Common"] * 4 + ["#Common #Rare"]
    ingest_rows(ingestor, *(create_post(str(index), text) for index, text in enumerate(texts)))
    first = erase_deleted_posts(store, [("ana", "0")])
    assert list_due_erasures(store) == [first]
    mark_workspace_cleared(store, first.revision)
    mark_erasures_cleared(store, first.revision)

    withdraw_posts(store, [("ana", "1")])
    assert (store.get_state().removed_at, list_due_erasures(store)) == (first.revision, [])
    last_use = erase_deleted_posts(store, [("ana", "4")])
    assert (store.get_state().removed_at, list_due_erasures(store)) == (last_use.revision, [])
    with monkeypatch.context() as patch:
        patch.setattr("tagcast.storage.erasure.PLATFORM_CLEARING_INTERVAL", timedelta(0))
        assert len(list_due_erasures(store)) == 2
    erase_post(store, "2")
    assert len(list_due_erasures(store)) == 3
