import csv
import zipfile

import polars as pl
import pytest

from tagcast.errors import TagcastError
from tagcast.ingestion.files.tables import read_table, write_table
from tests.files.reading import create_time, format_json_lines, write_file

FORMULAS = ["=1+1", "+cmd|' /C x'!A0", "-2+3", "@SUM(A1)", "\t=1", "{=1+1}", "'=quoted"]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "tsv", "xlsx", "jsonl", "json"])
def test_table_round_trips(tmp_path, suffix):
    texts = ['a, "b"\nc', "é 😀 &amp;", None, "https://a.example", *FORMULAS]
    table = pl.DataFrame({"text": texts, "=Code ": "007", "user": "@Ana", "": "-1.50"})
    write_table(table, path := tmp_path / f"t.{suffix}")
    assert read_table(path).equals(table)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_tags_column_is_written_as_hashtags(tmp_path, suffix):
    table = pl.DataFrame({"text": ["a", "b"], "tags": [["x", "Y"], []], "nested": [[1], None]})
    write_table(table, path := tmp_path / f"t.{suffix}")
    assert read_table(path).rows() == [("a", "#x #Y", "[1]"), ("b", None, None)]


def test_formulas_are_escaped(tmp_path):
    table = pl.DataFrame({"=text": FORMULAS})
    write_table(table, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        assert not any(cell.lstrip()[0] in "=+-@" for [cell] in csv.reader(file))
    write_table(table, tmp_path / "t.xlsx")
    with zipfile.ZipFile(tmp_path / "t.xlsx") as book:
        assert b"<f" not in book.read("xl/worksheets/sheet1.xml")


def test_workbook_preserves_types_and_long_integers(tmp_path):
    when = create_time(2024, 3, 13, 10)
    local = when.replace(tzinfo=None)
    table = pl.DataFrame({"text": "a", "n": 3, "x": 1.5, "at": local, "id": 2**60 + 1, "z": when})
    write_table(table, path := tmp_path / "t.xlsx")
    result = read_table(path)
    assert result.rows() == [
        ("a", 3, 1.5, local, str(2**60 + 1), "2024-03-13T10:00:00.000000+00:00")
    ]
    assert result["n"].dtype == pl.Int64


def test_single_column_csv_may_contain_commas(tmp_path):
    path = write_file(tmp_path / "t.csv", 'Text\nHello, all; hi\n\n"time, date"\nuser, name\n')
    assert read_table(path)["Text"].to_list() == ["Hello, all; hi", "time, date", "user, name"]


def test_mixed_json_types_become_text(tmp_path):
    content = format_json_lines({"text": "a", "k": 1}, {"text": "b", "k": "x", "late": {"n": 1}})
    assert read_table(write_file(tmp_path / "t.jsonl", content)).rows() == [
        ("a", "1", None),
        ("b", "x", '{"n": 1}'),
    ]


def test_invalid_line_raises_error(tmp_path):
    with pytest.raises(TagcastError, match="line 3: the header has 2 cells"):
        read_table(write_file(tmp_path / "t.csv", "text,user\na,b\nc,d,e\n"))
    with pytest.raises(TagcastError, match="line 2: not valid JSON"):
        read_table(write_file(tmp_path / "t.jsonl", '{"text": "a"}\n{"text"\n'))


def test_failed_write_preserves_existing_file(tmp_path):
    path = write_file(tmp_path / "t.xlsx", "old")
    with pytest.raises(TagcastError, match="32,767 characters"):
        write_table(pl.DataFrame({"text": "a" * 40_000}), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(TagcastError, match="must end in"):
        write_table(pl.DataFrame(), tmp_path / "t.doc")
