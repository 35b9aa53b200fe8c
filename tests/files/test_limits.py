import gzip
import json

import pytest
import xlsxwriter

from tagcast.errors import TagcastError
from tagcast.ingestion.files import limits
from tagcast.ingestion.files.reader import read_posts
from tests.files.reading import format_json_lines, read_frame, write_file, write_zip

POST = {"user": "ana", "date": "2024-03-13", "text": "a"}


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("p.csv", "user,date,text\n" + "a,2024-03-13,a\n" * 60),
        ("p.jsonl", format_json_lines(POST) * 61),
    ],
)
def test_oversized_line_is_rejected(tmp_path, name, start):
    with pytest.raises(TagcastError, match="line 62 is longer than 16 MB"):
        read_frame(write_file(tmp_path / name, start + "x" * (limits.MAX_RECORD_SIZE + 1)))


def test_oversized_record_is_rejected(tmp_path):
    with pytest.raises(TagcastError, match="a record is longer than 16 MB"):
        read_frame(
            write_file(
                tmp_path / "p.json", json.dumps([{"text": "x" * 2 * limits.MAX_RECORD_SIZE}])
            )
        )


def test_excessive_nesting_is_rejected(tmp_path):
    deep = "[" * 100_000 + "]" * 100_000
    with pytest.raises(TagcastError, match="more than 200 levels"):
        read_frame(write_file(tmp_path / "p.json", deep))
    posts = read_frame(
        write_file(tmp_path / "p.jsonl", format_json_lines(POST) + f'{{"a": {deep}}}\n')
    )
    assert posts["problem"].to_list() == [None, "nested more than 200 levels deep, the limit"]
    assert len(posts["text"][1]) == limits.MAX_RETAINED_SIZE


def test_excessive_compression_ratio_is_rejected(tmp_path):
    content = b"user,date,text" + b"\n" * limits.RATIO_CHECK_THRESHOLD
    for path in (
        write_file(tmp_path / "p.csv.gz", gzip.compress(content)),
        write_zip(tmp_path / "p.zip", {"p.csv": content}),
        write_zip(tmp_path / "p.xlsx", {"xl/worksheets/sheet1.xml": content}),
    ):
        with pytest.raises(TagcastError, match="250 times its size"):
            next(read_posts(path))


def test_oversized_sheet_range_is_rejected(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "p.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "text")
        sheet.write("XFD1048576", "oops")
    with pytest.raises(TagcastError, match="XFD1048576"):
        read_frame(tmp_path / "p.xlsx")


@pytest.mark.parametrize("wrapper", [None, "orderedItems", "data"])
def test_large_document_is_streamed(tmp_path, monkeypatch, wrapper):
    monkeypatch.setattr(limits, "MAX_RECORD_SIZE", 300_000)
    monkeypatch.setattr(limits, "CHUNK_SIZE", 200_000)
    posts = [POST | {"id": 2**63 + number, "text": "é" * 200} for number in range(1000)]
    path = write_file(
        tmp_path / "p.json", json.dumps({"n": 1, wrapper: posts} if wrapper else posts)
    )
    frames = list(read_posts(path))
    assert len(frames) > 3
    assert [i for frame in frames for i in frame["id"]] == [str(post["id"]) for post in posts]
