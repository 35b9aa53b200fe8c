import re
from datetime import UTC, datetime

import polars as pl
import pytest

from tagcast.errors import TagcastError
from tagcast.ingestion.ingestor import Ingestor
from tagcast.ingestion.settings import ValidationSettings
from tagcast.ingestion.validation.snapshot import get_snapshot_page_name, validate_snapshot
from tagcast.storage.batches import list_batches, list_quarantined_rows
from tagcast.storage.erasure import erase_deleted_posts
from tagcast.storage.post_frames import create_post_frame
from tagcast.storage.store import Store
from tests.storage.helpers import (
    FLOOD_TEXT,
    HOURS_PER_WEEK,
    create_frame,
    create_post,
    dump_tables,
    generate_flood,
    generate_week,
    get_failed_checks,
    get_row_counts,
    ingest_rows,
    stage_rows,
)

HISTORY = [row for number in range(5) for row in generate_week(number)]
STORED = ("posts", "authors", "aliases", "earlier_versions", "repeats")

BAD_BATCHES = {
    "Bad rows": generate_week(5, 70) + [create_post(str(index), user=None) for index in range(30)],
    "Reused ids": [
        new | {"id": old["id"]} for new, old in zip(generate_week(5), generate_week(4), strict=True)
    ],
    "Flood": generate_week(5) + generate_flood(5, 600),
    "Hashtags missing": generate_week(5, tagged_share=0.1),
    "Hashtags removed": [row | {"text": row["text"].replace("#", "")} for row in HISTORY],
}


@pytest.fixture
def seeded_ingestor(ingestor):
    ingest_rows(ingestor, *HISTORY)
    return ingestor


@pytest.mark.parametrize("name", BAD_BATCHES)
def test_failing_file_is_held_and_changes_nothing_until_accepted(seeded_ingestor, store, name):
    before = dump_tables(store, *STORED), store.get_revision()
    rows = [*BAD_BATCHES[name], HISTORY[0] | {"text": "an edit"}, create_post("n", user="newcomer")]
    batch = ingest_rows(seeded_ingestor, *rows)
    assert (batch.held, get_failed_checks(batch), get_row_counts(batch)[:3]) == (
        True,
        [name],
        (0, 0, 0),
    )
    assert (dump_tables(store, *STORED), store.get_revision()) == before
    assert name in batch.format_summary() and len(list_quarantined_rows(store)) == batch.rejected
    assert sum(get_row_counts(seeded_ingestor.accept_batch(batch.id))) == len(rows)
    assert "an edit" in store.read_posts(after=before[1])["text"]


def test_ordinary_batches_pass(seeded_ingestor):
    ordinary = {
        "a quiet week": generate_week(5, 12, tagged_share=0),
        "a day when one tag trends": generate_week(6)
        + generate_week(6, 3000, tagged_share=1, tag="Eclipse"),
        "short greetings": [
            create_post(f"gm{index}", "good #morning", hours=HOURS_PER_WEEK * 6)
            for index in range(700)
        ],
        "one person's archive": [
            create_post(f"a{index}", f"day {index} of my life", "zoe", hours=20 * index - 9000)
            for index in range(500)
        ],
    }
    for name, rows in ordinary.items():
        assert get_failed_checks(ingest_rows(seeded_ingestor, *rows)) == [], name


def test_the_week_after_a_trend_passes_where_tags_are_rare(ingestor):
    baseline = [generate_week(number, tagged_share=0.1) for number in range(4)]
    ingest_rows(
        ingestor,
        *baseline[0],
        *baseline[1],
        *baseline[2],
        *generate_week(2, 3000, tagged_share=1, tag="Eclipse"),
    )
    assert get_failed_checks(ingest_rows(ingestor, *baseline[3])) == []


def test_authors_who_never_tag_are_compared_with_their_own_history(ingestor):
    ingest_rows(
        ingestor,
        *HISTORY,
        *(row for index in range(5) for row in generate_week(index, tagged_share=0, user="plain")),
    )
    assert not ingest_rows(ingestor, *generate_week(5, tagged_share=0, user="plain")).held
    assert ingest_rows(ingestor, *generate_week(5, tagged_share=0, user="new")).held


def test_volume_only_warns(seeded_ingestor):
    batch = ingest_rows(seeded_ingestor, *generate_week(5, 2400))
    assert batch.added == 2400
    assert (
        "warning: Volume: the week of 2024-04-08 has 2,400 posts; 300 are" in batch.format_summary()
    )


def test_flood_across_crawls_is_held_and_later_batches_are_stored(seeded_ingestor, store):
    for start, held in ((0, False), (300, True)):
        with store.write() as connection:
            seeded_ingestor.stage_page(
                connection, "crawl", create_frame(generate_flood(5, 300, start))
            )
        batch = seeded_ingestor.finish_batch("crawl")
        assert batch.held == held
    assert seeded_ingestor.accept_batch(batch.id).added == 300
    assert ingest_rows(seeded_ingestor, *generate_week(5)).added == 300


def test_http_flood_by_many_accounts_is_withdrawn_at_the_next_check(seeded_ingestor, store):
    before = store.read_posts()
    seeded_ingestor.add_live_posts(create_frame(generate_flood(5, 600, author_count=600)))
    batch = seeded_ingestor.check_live_batch()
    assert (get_failed_checks(batch), batch.waiting) == (["Flood"], 600)
    assert store.read_posts().equals(before)
    assert get_row_counts(seeded_ingestor.accept_batch(batch.id)) == (600, 0, 0, 0)


def test_held_file_is_checked_again_as_the_same_batch(ingestor, store):
    rows = BAD_BATCHES["Bad rows"]
    first = ingest_rows(ingestor, *rows)
    assert ingest_rows(ingestor, *rows) == first
    lenient = ingest_rows(Ingestor(store, ValidationSettings(bad_share=0.5)), *rows)
    assert (lenient.id, get_row_counts(lenient), len(list_quarantined_rows(store))) == (
        first.id,
        (70, 0, 0, 30),
        30,
    )
    assert not ingest_rows(ingestor, *rows).held
    with pytest.raises(TagcastError, match="not held"):
        ingestor.accept_batch(first.id)
    with pytest.raises(TagcastError, match="no batch"):
        ingestor.accept_batch(10**30)


def test_file_of_only_invalid_rows_is_held(ingestor, store):
    batch = ingest_rows(ingestor, create_post("1", user=None))
    assert get_failed_checks(batch) == ["Bad rows"]
    ingestor.drop_batch(batch.id)
    assert (list_batches(store, "held"), list_quarantined_rows(store)) == ([], [])


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_data_docs_show_the_batch_counts_and_no_post_or_external_link(store, tmp_path):
    docs = tmp_path / "docs"
    ingest_rows(
        Ingestor(store, data_docs_directory=docs),
        *generate_flood(0, 600),
        create_post("1", "phone", user=None),
    )
    pages = {file.name: file.read_text() for file in docs.iterdir()}
    assert set(pages) == {"index.html", "batch-1.html"}
    assert 'href="batch-1.html"' in pages["index.html"]
    assert "600 of 600 posts in the week of 2024-03-04" in pages["batch-1.html"]
    assert "Flood: near-identical posts are under 5%" in pages["batch-1.html"]
    assert "<th>Rows checked</th><td>601</td>" in pages["batch-1.html"]
    assert "total rows" not in pages["batch-1.html"] and "100.0%" in pages["batch-1.html"]
    assert not re.search(r"phone|bot\d|https?:|<script", "".join(pages.values()))


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_each_snapshot_check_detects_its_fault(seeded_ingestor, store):
    good = store.read_posts()
    snapshots = {
        None: good,
        "Posts": good.clear(),
        "Hashtags": good.with_columns(is_repost=pl.col("tags").list.len() > 0),
        "Complete": good.with_columns(good["user"].clone().scatter(3, None)),
        "Unique": pl.concat([good, good.head(1)]),
        "Times": good.with_columns(created_at=datetime(2999, 1, 1, tzinfo=UTC)),
    }
    for name, posts in snapshots.items():
        failures = [check.name for check in validate_snapshot(posts) if check.outcome == "failed"]
        assert failures == ([name] if name else [])


@pytest.mark.parametrize("corpus", ["bundestag", "companies", "congress"])
def test_real_corpora_pass_as_an_archive_and_then_week_by_week(reference_data, tmp_path, corpus):
    posts = pl.read_parquet(reference_data / "yardstick" / "corpora" / f"{corpus}.parquet")
    weeks = posts.sort("created_at").group_by(
        pl.col("created_at").dt.truncate("1w"), maintain_order=True
    )
    batches = [rows for _, rows in weeks]
    with Store(tmp_path / "posts.db") as store:
        for rows in (pl.concat(batches[:-20]), *batches[-20:]):
            assert Ingestor(store).ingest_chunks([rows], corpus).added == rows.height, rows[
                "created_at"
            ][0]


@pytest.mark.parametrize("author_count", [1, 50])
def test_only_the_flood_is_withdrawn_from_a_mixed_http_batch(seeded_ingestor, store, author_count):
    copied = create_post("copied", FLOOD_TEXT, "user1", hours=HOURS_PER_WEEK * 5)
    seeded_ingestor.add_live_posts(create_frame([*generate_week(5, 400), copied]))
    expected = store.read_posts()
    seeded_ingestor.add_live_posts(create_frame(generate_flood(5, 600, author_count=author_count)))

    batch = seeded_ingestor.check_live_batch()
    [held_batch] = list_batches(store, "held")
    assert (batch.status, batch.added, get_failed_checks(held_batch)) == (
        "accepted",
        401,
        ["Flood"],
    )
    assert f"600 posts are held as batch {held_batch.id}" in batch.format_summary()
    assert store.read_posts().equals(expected)
    assert seeded_ingestor.drop_batch(held_batch.id, "held").removed_count == 600
    assert store.read_posts().equals(expected)


@pytest.mark.parametrize("check", ["Hashtags missing", "Hashtags removed"])
def test_one_account_cannot_get_the_http_posts_of_others_withdrawn(seeded_ingestor, store, check):
    own_posts = [row | {"user": "one"} for row in generate_week(4, 200, 1, tag="Own")]
    ingest_rows(seeded_ingestor, *own_posts)
    other_edit = HISTORY[0] | {"text": "an edit without a tag"}
    seeded_ingestor.add_live_posts(create_frame([*generate_week(5, 100), other_edit]))
    expected = store.read_posts()
    rows = {
        "Hashtags missing": [row | {"user": "one"} for row in generate_week(5, 450, 0)],
        "Hashtags removed": [row | {"text": row["text"].replace("#", "")} for row in own_posts],
    }[check]
    seeded_ingestor.add_live_posts(create_frame(rows))

    assert seeded_ingestor.check_live_batch().status == "accepted"
    [held_batch] = list_batches(store, "held")
    assert check in get_failed_checks(held_batch) and held_batch.waiting == len(rows)
    assert store.read_posts().equals(expected)


def test_only_the_flood_is_held_from_a_mixed_crawl(seeded_ingestor, store):
    flood = [row | {"author_id": "x:9"} for row in generate_flood(5, 600, author_count=1)]
    stage_rows(seeded_ingestor, *generate_week(5), *flood)
    batch = seeded_ingestor.finish_batch("crawl")
    [held_batch] = list_batches(store, "held")
    assert (batch.added, batch.waiting, held_batch.waiting) == (300, 0, 600)
    assert seeded_ingestor.accept_batch(held_batch.id).added == 600
    assert erase_deleted_posts(store, [("x:9", "flood-0")]).posts == 1


def test_each_snapshot_has_its_own_data_docs_page(tmp_path):
    posts = create_post_frame(create_frame(generate_week(0)).with_columns(is_repost=False))
    snapshots = [posts.head(200), posts]
    for snapshot in snapshots:
        validate_snapshot(snapshot, tmp_path)
    for snapshot in snapshots:
        page = (tmp_path / get_snapshot_page_name(snapshot)).read_text()
        assert f"<th>Posts</th><td>{snapshot.height}</td>" in page
