from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tagcast.errors import TagcastError
from tagcast.ingestion.settings import ValidationSettings
from tagcast.ingestion.spool import Spool
from tagcast.ingestion.validation.rows import check_rows
from tagcast.storage.batches import list_batches, list_quarantined_rows
from tagcast.storage.post_frames import STORED_POST
from tagcast.text.hashtags import deduplicate_tags, extract_hashtags
from tests.storage.helpers import (
    MONDAY,
    count_post_rows,
    create_frame,
    create_post,
    get_row_counts,
    ingest_rows,
    read_texts,
)

LATER = MONDAY + timedelta(minutes=10)


def test_posts_round_trip_through_the_store(ingestor, store):
    special_text = 'a "quote", a \\N, a\ttab, a\r\nbreak, 日本語 🎉 \\.'
    ingest_rows(
        ingestor,
        create_post("2", "Go #Bears #BEARS", " @Ana", hours=1, extra_tags=["#bears", "Two words"]),
        create_post("1", special_text + "\0", is_repost=True),
        create_post("3", "", hours=2),
    )
    assert store.read_posts().schema == STORED_POST
    assert store.read_posts().drop("shown").rows() == [
        ("1", "ana", MONDAY, special_text, True, []),
        ("2", "ana", MONDAY + timedelta(hours=1), "Go #Bears #BEARS", False, ["Bears", "Twowords"]),
        ("3", "ana", MONDAY + timedelta(hours=2), "", False, []),
    ]
    assert store.read_posts(tagged=True)["id"].to_list() == ["2"]


PIECES = [
    "#",
    "＃",
    "a",
    "É",
    "1",
    "_",
    " ",
    "\n",
    "\t",
    "&amp;",
    "&#35;",
    "http://",
    "x.com/",
    ".",
]


@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), min_size=1, max_size=8)
)
def test_stored_tags_equal_the_extracted_hashtags(texts):
    rows = check_rows(
        create_frame(create_post(None, text) for text in texts), ValidationSettings()
    ).valid
    expected = [" ".join(deduplicate_tags(extract_hashtags(text))) or None for text in texts]
    assert rows["tags"].to_list() == expected


def test_repeated_import_changes_nothing(ingestor, store):
    rows = [
        create_post("1"),
        create_post(None, "no id"),
        create_post("1"),
        create_post("2", user=None),
    ]
    first, state = ingest_rows(ingestor, *rows), store.get_state()
    again = ingest_rows(ingestor, *rows, source="copy")
    assert (get_row_counts(first), get_row_counts(again)) == ((2, 0, 1, 1), (0, 0, 3, 1))
    assert (store.get_state(), list_batches(store), len(list_quarantined_rows(store))) == (
        state,
        [first],
        1,
    )


def test_edit_replaces_the_post_in_a_new_revision(ingestor, store):
    ingest_rows(ingestor, create_post("1", "first #a"), create_post("2"), live=True)
    revision = store.get_revision()
    assert get_row_counts(ingest_rows(ingestor, create_post("1", "second #b"), live=True)) == (
        0,
        1,
        0,
        0,
    )
    assert store.read_posts(after=revision)["text", "tags"].rows() == [("second #b", ["b"])]
    assert store.read_live_posts(after=revision).is_empty()
    assert store.get_counts().posts == 2


def test_older_version_never_replaces_a_newer_one(ingestor, store):
    ingest_rows(ingestor, create_post("1", "edited", edited_at=LATER), create_post("1", "first"))
    assert get_row_counts(ingest_rows(ingestor, create_post("1", "first"))) == (0, 0, 1, 0)
    assert read_texts(store) == {("ana", "1"): "edited"}


def test_incomplete_copy_replaces_nothing(ingestor, store):
    ingest_rows(ingestor, create_post("1", "A long… https://t.co/abc"))
    full = create_post("1", "A long post #End", extra_tags=["Listed"], is_repost=True)
    assert ingest_rows(ingestor, full).updated == 1
    for text in ("A long… https://t.co/abc", "", "A long post #End"):
        assert ingest_rows(ingestor, create_post("1", text), source="other").unchanged == 1
    assert store.read_posts().row(0)[3:6] == ("A long post #End", True, ["End", "Listed"])


@pytest.mark.parametrize("ids", [("77", None), (None, "77")])
def test_post_with_and_without_its_id_is_one_post(ingestor, store, ids):
    exact = MONDAY + timedelta(seconds=21.5)  # the spreadsheet has lost the seconds too
    for id in (*ids, *ids):
        ingest_rows(ingestor, create_post(id, "same", created_at=exact if id else MONDAY))
    assert read_texts(store) == {("ana", "77"): "same"}


def test_posts_without_ids_differ_by_author_time_or_text(ingestor):
    rows = [
        create_post(None),
        create_post(None, "other"),
        create_post(None, user="bob"),
        create_post(None, hours=1),
    ]
    assert ingest_rows(ingestor, *rows).added == 4


def test_invalid_rows_are_quarantined_and_valid_rows_are_stored(ingestor, store):
    bad = {
        "no author": create_post("a", user=" @"),
        "no time": create_post("b", created_at=None),
        "impossible time: before 2002": create_post(
            "c", created_at=datetime(1970, 1, 1, tzinfo=UTC)
        ),
        "impossible time: in the future": create_post(
            "d", created_at=datetime.now(UTC) + timedelta(1)
        ),
        "text over 100,000 characters": create_post("e", "x" * 100_001),
        "author or id over 500 bytes": create_post("f" * 501),
        "over 300 hashtags": create_post("g", " ".join(f"#t{index}" for index in range(301))),
        "not JSON": {"problem": "not JSON", "text": "{oops"},
    }
    rows = [row | {"line": line} for line, row in enumerate(bad.values())]
    assert get_row_counts(ingest_rows(ingestor, *rows, create_post("good"))) == (1, 0, 0, 8)
    assert [(row["line"], row["reason"]) for row in list_quarantined_rows(store)] == list(
        enumerate(bad)
    )


def test_empty_or_truncated_file_stores_nothing(ingestor, store):
    def read_chunks():
        yield create_frame([create_post("1")])
        raise TagcastError("damaged")

    with pytest.raises(TagcastError, match="damaged"):
        ingestor.ingest_chunks(read_chunks(), "file")
    with pytest.raises(TagcastError, match="no posts"):
        ingestor.ingest_chunks([], "file")
    assert store.get_state().changes == 0


def test_one_person_stays_one_author_across_renames(ingestor, store):
    ingest_rows(ingestor, create_post("1", user="Ana"))
    ingest_rows(
        ingestor,
        create_post("1", user="@ana", author_id="x:1"),
        create_post("2", user="ana2", author_id="x:1"),
    )
    ingest_rows(
        ingestor, create_post("3", user="ANA2"), create_post("4", user=None, author_id="x:1")
    )
    assert list(read_texts(store)) == [("ana", id) for id in "1234"]
    assert store.get_aliases() == {"ana": "ana", "ana2": "ana"}
    assert store.get_aliases(renamed=True) == {"ana2": "ana"}


def test_two_authors_merge_when_an_account_shows_both_handles(ingestor, store):
    first = ingest_rows(ingestor, create_post("1", user="old"), create_post("2", user="old"))
    ingest_rows(ingestor, create_post("2", user="new"), create_post("3", user="new"))
    ingest_rows(
        ingestor,
        create_post("1", user="old", author_id="x:1"),
        create_post("4", user="new", author_id="x:1"),
    )
    assert list(read_texts(store)) == [("old", id) for id in "1234"]
    assert store.get_state().removed_at == store.get_revision()
    ingestor.drop_batch(first.id)
    assert store.get_counts().posts == count_post_rows(store) == 4


def test_account_that_reuses_a_handle_is_another_author(ingestor, store):
    for _ in range(2):
        ingest_rows(ingestor, create_post("1", author_id="x:1"), create_post("2", author_id="x:2"))
    assert list(read_texts(store)) == [("ana", "1"), ("ana~x:2", "2")]


@pytest.mark.parametrize(("demo", "advice"), [(True, "demo --clear"), (False, "another directory")])
def test_demo_posts_and_real_posts_never_share_a_store(ingestor, store, demo, advice):
    first = ingest_rows(ingestor, create_post("1"), demo=demo)
    assert store.is_demo() == demo
    with pytest.raises(TagcastError, match=advice):
        ingest_rows(ingestor, create_post("2"), demo=not demo)
    ingestor.drop_batch(first.id)
    assert ingest_rows(ingestor, create_post("2"), demo=not demo).added == 1


def test_staged_page_uses_the_callers_transaction(ingestor, store):
    with store.write() as connection:
        ingestor.stage_page(
            connection, "crawl", create_frame([create_post("1"), create_post("bad", user=None)])
        )
    with pytest.raises(KeyError), store.write() as connection:
        ingestor.stage_page(
            connection, "crawl", create_frame([create_post("lost with its checkpoint")])
        )
        raise KeyError
    with store.write() as connection:
        ingestor.stage_page(connection, "crawl", create_frame([create_post("2")]))
    assert store.get_counts().posts == 0
    assert get_row_counts(ingestor.finish_batch("crawl")) == (2, 0, 0, 1)
    assert store.read_live_posts()["id", "source"].rows() == [("1", "crawl"), ("2", "crawl")]
    assert ingestor.finish_batch("crawl") is None


def test_live_posts_are_stored_before_the_batch_checks(ingestor, store):
    ingest_rows(ingestor, create_post("history"))
    rows = [
        create_post("1", shown=["#a", "b"]),
        create_post("x", user=None),
        create_post("2", shown=[]),
        create_post("3"),
    ]
    result = ingestor.add_live_posts(create_frame(rows))
    assert (result.added, result.rejected) == (3, [(1, "no author")])
    assert store.read_live_posts()["shown"].to_list() == [["a", "b"], [], None]
    assert ingestor.check_live_batch().status == "accepted"
    assert ingestor.check_live_batch() is None


def test_only_an_edit_that_removes_a_tag_advances_removed_at(ingestor, store):
    for text in ("first #a", "second #A #b"):
        ingestor.add_live_posts(create_frame([create_post("1", text)]))
    assert store.get_state().removed_at == 0
    ingestor.add_live_posts(create_frame([create_post("1", "third #b")]))
    assert (store.get_state().removed_at, store.list_tags()) == (store.get_revision(), ["b"])


def test_file_with_a_version_seen_before_does_not_revert_an_edit(ingestor, store):
    ingest_rows(ingestor, create_post("1", "first #a"))
    ingest_rows(ingestor, create_post("1", "second #b"), source="edit")
    for other_rows in ([], [create_post("2")]):
        batch = ingest_rows(ingestor, create_post("1", "first #a"), *other_rows)
        assert batch.updated == 0 and "warning: Earlier versions: 1 rows" in batch.format_summary()
        assert read_texts(store)["ana", "1"] == "second #b"
    assert ingest_rows(ingestor, create_post("1", "first #a", edited_at=LATER)).updated == 1


@pytest.mark.parametrize(
    "edit", [{"text": "second #a", "extra_tags": ["b"]}, {"extra_tags": []}, {"extra_tags": ["c"]}]
)
def test_http_retry_does_not_revert_an_edit(ingestor, store, edit):
    original = create_post("1", "first #a", extra_tags=["b"])
    results = [ingestor.add_live_posts(create_frame([row])) for row in (original, original | edit)]
    edited = store.read_posts()
    results.append(ingestor.add_live_posts(create_frame([original])))
    assert [result.updated for result in results] == [0, 1, 0]
    assert store.read_posts().equals(edited)


def test_versions_within_one_batch_resolve_to_the_latest_complete_one(ingestor, store):
    texts = ["first", "a second version", "a second…", "first"]
    ingestor.add_live_posts(create_frame(create_post("1", text) for text in texts))
    for text in texts:
        assert ingestor.add_live_posts(create_frame([create_post("1", text)])).unchanged == 1
    assert read_texts(store) == {("ana", "1"): "a second version"}


def test_listed_tags_are_stored_as_written_without_truncated_duplicates():
    rows = [
        create_post("1", "#COVID-19 #news", extra_tags=["covid-19", "#C++", "☕", "-"]),
        create_post("2", "#COVID-19 #news", tags=["COVID-19", "covid-19", "İzmir", "izmir"]),
        create_post("3", "#news", tags=[]),
        create_post("4", "#news", extra_tags=["NEWS", "more"]),
    ]
    assert check_rows(create_frame(rows), ValidationSettings()).valid["tags"].to_list() == [
        "COVID-19 news C++ ☕",
        "COVID-19 İzmir",
        None,
        "news more",
    ]


def test_fingerprint_is_stable_and_independent_of_chunk_sizes():
    def compute_fingerprint(*chunks):
        spool = Spool(BytesIO())
        for rows in chunks:
            spool.append(check_rows(create_frame(rows), ValidationSettings()))
        return spool.fingerprint

    valid, invalid = create_post("1", "é #a"), create_post("2", "b", user=None, line=7)
    serialized = [
        "=ana\0\0=1\0=1709510400000000\0\0=é #a\0=0\0=a\0\0",
        "\0\0=2\0=b\0=no author\0=7\0",
    ]
    digests = b"".join(blake2b(text.encode()).digest() for text in serialized)
    expected = blake2b(digests, digest_size=16).hexdigest()
    assert (
        compute_fingerprint([valid, invalid]) == compute_fingerprint([invalid], [valid]) == expected
    )
