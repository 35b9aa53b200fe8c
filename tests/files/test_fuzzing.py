"""Property tests: reading any file yields rows or raises `TagcastError`."""

import copy
import csv
import gzip
import io
from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tagcast.errors import TagcastError
from tagcast.ingestion.files import limits
from tagcast.ingestion.files.tables import read_table, write_table
from tagcast.ingestion.files.times import parse_times
from tagcast.ingestion.formats.html import parse_html
from tests.files.reading import format_json_lines, read_frame, write_file, write_zip
from tests.files.test_mastodon_files import ITEMS
from tests.files.test_table_posts import CLEAN, RECORDS, TABLE
from tests.files.test_x_files import (
    ANA,
    create_archive_files,
    create_page,
    create_tweet,
    create_v2_post,
)

quick_settings = settings(max_examples=40)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)
VALID_RECORDS = [
    create_page(create_v2_post("a", note_tweet={"text": "b"}, edit_history_tweet_ids=["1", "2"])),
    create_v2_post("a", author=ANA, entities={"hashtags": [{"tag": "a"}]}),
    create_tweet("1", "a", user={"screen_name": "a"}, edit_info={"edit": {"initialTweetId": "2"}}),
    ITEMS[0],
    RECORDS[0] | {"hashtags": ["a"], "is_retweet": False},
    RECORDS[0] | {"tags": ["a"], "is_repost": False},
]


def generate_text(*parts):
    return st.lists(st.sampled_from(parts), max_size=25).map("".join)


def read_with_both_readers(path):
    for reader in (read_frame, read_table):
        with suppress(TagcastError):
            reader(path)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing")


@pytest.fixture(scope="module")
def valid_files(directory):
    paths = [directory / f"valid.{suffix}" for suffix in ("parquet", "xlsx", "json", "csv")]
    for path in paths:
        write_table(TABLE, path)
    paths.append(
        write_zip(
            directory / "valid.zip", create_archive_files({"tweets.js": [create_tweet("1", "a")]})
        )
    )
    return [path.read_bytes() for path in paths] + [gzip.compress(CLEAN.encode())]


@quick_settings
@given(st.data())
def test_corrupt_files_raise_only_tagcast_error(directory, valid_files, data):
    content = data.draw(st.sampled_from(range(len(valid_files))).map(valid_files.__getitem__))
    start = data.draw(st.integers(0, len(content)))
    patch = data.draw(st.binary(max_size=4))
    rest = content[start + len(patch) :] if patch else b""
    read_with_both_readers(write_file(directory / "corrupt", content[:start] + patch + rest))


def test_corrupt_parquet_schema_is_reported(directory, valid_files):
    start = valid_files[0].index(b"ARROW:schema") + 40
    content = valid_files[0][:start] + b"\0" + valid_files[0][start + 1 :]
    with pytest.raises(TagcastError, match="corrupt"):
        read_table(write_file(directory / "schema.parquet", content))


@quick_settings
@given(st.sampled_from(VALID_RECORDS), VALUES, st.data())
def test_malformed_record_does_not_affect_other_records(directory, valid_record, value, data):
    record = inner = copy.deepcopy(valid_record)
    while True:
        key = data.draw(
            st.sampled_from(list(inner if isinstance(inner, dict) else range(len(inner))))
        )
        if not (inner[key] and isinstance(inner[key], dict | list) and data.draw(st.booleans())):
            break
        inner = inner[key]
    inner[key] = value
    posts = read_frame(
        write_file(directory / "p.jsonl", format_json_lines(RECORDS[1], record, RECORDS[1]))
    )
    other_rows = posts.filter(pl.col("line") != 2).select("user", "text", "problem")
    assert other_rows.rows() == [("ben", "b & c", None)] * 2


@quick_settings
@given(
    generate_text(",", ",", '"', '""', "\n", "\n", "\r\n", "\r", "a", " ", "é", "\\", "\0", "'=")
)
def test_malformed_csv_does_not_affect_later_row(directory, body):
    content = f"user,date,text\n{body}\nana,2024-03-13,last\n"
    posts = read_frame(write_file(directory / "p.csv", content))
    assert posts["line"].is_sorted() and posts["line"].is_unique().all()
    assert posts.select("user", "text", "problem").row(-1) == ("ana", "last", None)


@quick_settings
@given(st.lists(generate_text(",", '"', "\n", "a", ";", " ", "😀"), min_size=1), st.integers(3, 9))
def test_texts_and_line_numbers_are_independent_of_chunk_size(directory, texts, chunk_size):
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n")
    writer.writerow(["user", "date", "text"])
    expected = []
    for text in texts:
        expected.append((content.getvalue().count("\n") + 1, text or None))
        writer.writerow(["ana", "2024-03-13", text])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "CHUNK_ROWS", chunk_size)
        posts = read_frame(write_file(directory / "p.csv", content.getvalue()))
    assert posts.select("line", "text").rows() == expected


@quick_settings
@given(
    st.lists(generate_text(*"0129:-/.+, TZe٣", "2024", "13", "pm", "Mar", "UTC", "10:05", "9" * 19))
)
def test_parse_times_returns_time_or_null(text_values):
    times = parse_times(pl.Series(text_values, dtype=pl.String), "day-first", "Europe/Berlin")
    assert all(time is None or 1000 <= time.year <= 9999 for time in times.to_list())
    assert len(times) == len(text_values)


@quick_settings
@given(
    generate_text("<", ">", "p", "!", "[", "-", "/", "&", "#", ";", "x", "9", "?", '"', " ", "=")
)
def test_parse_html_accepts_any_input(html):
    assert parse_html("start" + html).text.startswith("start")
