import gzip
import json

import polars as pl
import pytest
import xlsxwriter

from tagcast.errors import TagcastError
from tagcast.ingestion.files import limits
from tagcast.ingestion.files.reader import find_files
from tagcast.ingestion.files.tables import write_table
from tagcast.storage.post_frames import POST
from tests.files.reading import (
    create_time,
    format_json_lines,
    get_tags,
    read_frame,
    write_file,
    write_zip,
)

HEADER = "id,user,created_at,text\n"
CLEAN = HEADER + '1,ana,2024-03-13 10:00,"Café, ""hot""\n#a"\n2,ben,2024-04-02 11:00,b &amp; c\n'
POSTS = [
    ("1", "ana", create_time(2024, 3, 13, 10), 'Café, "hot"\n#a', False, None),
    ("2", "ben", create_time(2024, 4, 2, 11), "b & c", False, None),
]
TABLE = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
RECORDS = pl.read_csv(CLEAN.encode()).to_dicts()


def get_post_tuples(posts):
    return posts.select("id", "user", "created_at", "text", "is_repost", "problem").rows()


def format_csv(separator, **settings):
    return pl.DataFrame(RECORDS).write_csv(separator=separator, **settings)


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


TEXT_VARIANTS = {
    "semicolons": "sep=;\n" + format_csv(";"),
    "pipes": format_csv("|"),
    "all quoted": format_csv(",", quote_style="always"),
    "utf-16 tabs": format_csv("\t").encode("utf-16"),
    "mark and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Posts, March; all\n\nContent\n,,,\n" + CLEAN,
    "headers": CLEAN.replace(HEADER, "Tweet ID, Screen Name ,DATE,Tweet text\n"),
    "empty rows": CLEAN.replace("\n2,", "\n\n,,,\n  \n2,") + "\n\n",
    "joined files": CLEAN.replace("\n2,", "\n\ufeff" + HEADER + "2,"),
    "trailing separator": CLEAN.replace("; c\n", "; c,,"),
    "dates": CLEAN.replace("2024-03-13", "3/13/2024").replace("2024-04-02", "4/2/2024"),
    "date and time": CLEAN.replace("created_at", "date,time").replace(" 1", ",1"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": format_json_lines(*RECORDS),
    "json list": json.dumps(RECORDS, indent=1).encode("utf-16"),
    "json wrapper": json.dumps({"posts": RECORDS}),
    "json nested": format_json_lines(*(r | {"user": {"screen_name": r["user"]}} for r in RECORDS)),
    "json of two kinds": format_json_lines(
        RECORDS[0],
        {"tweet_id": 2, "author": "ben", "date": "2024-04-02 11:00", "content": "b &amp; c"},
    ),
    "pandas columns": json.dumps({k: {0: RECORDS[0][k], 1: RECORDS[1][k]} for k in RECORDS[0]}),
    "pandas split": json.dumps(
        {"columns": TABLE.columns, "data": [[*r.values()] for r in RECORDS]}
    ),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variants_yield_same_posts(tmp_path, variant):
    assert (
        get_post_tuples(read_frame(write_file(tmp_path / "posts.txt", TEXT_VARIANTS[variant])))
        == POSTS
    )


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_binary_formats_are_read_when_compressed(tmp_path, suffix):
    write_table(TABLE, path := tmp_path / f"posts.{suffix}")
    in_zip = write_zip(tmp_path / "p.zip", {path.name: path.read_bytes(), "__MACOSX/._p.csv": "\0"})
    for file in (path, in_zip, write_file(tmp_path / "p.gz", gzip.compress(path.read_bytes()))):
        assert get_post_tuples(read_frame(file)) == POSTS


def test_every_sheet_of_posts_is_read(tmp_path):
    rows = [list(record.values()) for record in RECORDS]
    sheets = {
        "Notes": [["About"], ["Exported in spring"]],
        "March": [[], ["Our posts"], TABLE.columns, rows[0]],
        "April": [TABLE.columns, [], rows[1]],
    }
    path = write_workbook(tmp_path / "p.xlsx", sheets)
    assert get_post_tuples(read_frame(path)) == POSTS
    assert read_frame(path)["line"].to_list() == [4, 3]
    assert get_post_tuples(read_frame(path, sheet="April")) == POSTS[1:]
    with pytest.raises(TagcastError, match="Notes, March, April"):
        read_frame(path, sheet="May")


def test_missing_column_error_names_option(tmp_path):
    path = write_file(tmp_path / "p.csv", "date,words,name\n2024-03-13,hi all #a,Spring campaign\n")
    with pytest.raises(TagcastError, match=r"p.csv: no column holds the text.*'words'") as error:
        read_frame(path)
    assert error.value.cli_hint == "Give --column text=words"
    with pytest.raises(TagcastError, match="no column 'message' for text"):
        read_frame(path, columns={"text": "message"})
    with pytest.raises(TagcastError, match="no column holds the author") as error:
        read_frame(path, columns={"text": "Words"})
    assert (error.value.option, "--" in str(error.value)) == ("user", False)
    posts = read_frame(path, columns={"text": "Words"}, user="ana")
    assert posts.select("id", "user", "text").rows() == [(None, "ana", "hi all #a")]


def test_legacy_encoding_requires_option(tmp_path):
    path = write_file(tmp_path / "p.csv", CLEAN.encode("cp1252"))
    assert "not UTF-8" in read_frame(path)["problem"][0]
    assert get_post_tuples(read_frame(path))[1] == POSTS[1]
    assert get_post_tuples(read_frame(path, encoding="cp1252")) == POSTS


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_date_order_is_inferred_from_later_chunk(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(limits, "CHUNK_ROWS", 1)
    table = pl.DataFrame({"user": "ana", "text": "a", "date": ["03/04/2024", "13/04/2024"]})
    write_table(table, path := tmp_path / f"p.{suffix}")
    assert read_frame(path)["created_at"].to_list() == [
        create_time(2024, 4, 3),
        create_time(2024, 4, 13),
    ]


@pytest.mark.parametrize(
    ("text_values", "ids"),
    [
        (["9.06E+17", "9.06E+17", "9,06E+17", "1.4063596657604076e+18", "1E+18"], [None] * 5),
        (["906123456789012000", "906123456789013000"], [None] * 2),
        (["906123456789012000", "906123456789012345", "906123456789012346"], "same"),
        (
            ["'12", '="13"', "14.0", "1,015", "nan", "3e5f"],
            ["12", "13", "14", "1015", None, "3e5f"],
        ),
    ],
)
def test_rounded_ids_become_null(tmp_path, text_values, ids):
    table = pl.DataFrame({"id": text_values, "user": "ana", "date": "2024-03-13", "text": "a"})
    posts = read_frame(write_file(tmp_path / "p.csv", table.write_csv()))
    assert posts["id"].to_list() == (text_values if ids == "same" else ids)


def test_float_ids_become_null(tmp_path):
    exact = 1763910123456788992
    for cells, ids in [
        ([exact], [None]),
        ([str(exact)], [str(exact)]),
        (["5", exact], ["5", None]),
    ]:
        rows = [TABLE.columns, *([cell, "ana", "2024-03-13", "a"] for cell in cells)]
        assert read_frame(write_workbook(tmp_path / "p.xlsx", {"s": rows}))["id"].to_list() == ids
    TABLE.with_columns(id=pl.Series([12.0, 1e18])).write_parquet(tmp_path / "p.parquet")
    assert read_frame(tmp_path / "p.parquet")["id"].to_list() == ["12", None]


def test_tag_lists_and_repost_flags_are_parsed(tmp_path):
    cells = ["['a', u'b']", '["#a", "#\\u00e9"]', "#a #b", "a, b", '[{"text": "a", "n": "x"}]']
    table = pl.DataFrame(
        {
            "hashtags": [*cells, "nan", "3"],
            "is_retweet": ["TRUE", "no", "", "1", "False", "0", "12"],
            "text": ["a", "a", "a", "a", "RT @ben: a", "a", "a"],
            "user_name": "ana",
            "date": "2024-03-13",
            "tags": "a category",
        }
    )
    posts = read_frame(write_file(tmp_path / "p.csv", table.write_csv()))
    assert get_tags(posts) == [["a", "b"], ["a", "é"], ["a", "b"], ["a", "b"], ["a"], [], []]
    assert posts["is_repost"].to_list()[:6] == [True, False, False, True, True, False]
    assert "repost column “12”" in posts["problem"][6]
    assert read_frame(tmp_path / "p.csv", columns={"is_repost": ""})["problem"][6] is None


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_export_round_trips(tmp_path, suffix):
    rows = [
        (
            "1700000000000000000",
            "ana",
            create_time(2024, 3, 13, 1, 2, 3, 4),
            "&amp;",
            False,
            ["it's", "7"],
        ),
        ("at://did:plc:a/1", "b@c", create_time(2024, 3, 14), "RT @ana: <p>", False, []),
        ("3", "cy", create_time(2024, 3, 15), "theirs\r\n#a", True, ["a"]),
    ]
    write_table(pl.DataFrame(rows, schema=POST, orient="row"), path := tmp_path / f"e.{suffix}")
    assert (
        read_frame(path).drop("tags").rename({"extra_tags": "tags"}).select(POST.names()).rows()
        == rows
    )


@pytest.mark.parametrize("chunk_rows", [1, 3, 100])
def test_invalid_csv_line_affects_only_its_row(tmp_path, monkeypatch, chunk_rows):
    monkeypatch.setattr(limits, "CHUNK_ROWS", chunk_rows)
    lines = [
        '1,ana,2024-03-13,"never closed',
        "2,ana,2024-03-13,fine",
        '3,ana,2024-03-13,"two',
        'lines"',
        "4,ana,2024-03-13,one,too many",
        "5,ana",
        "6,ana,someday,a",
        '7,ana,2024-03-13,"Yes" she said',
        '8,ana,2024-03-13,"say \\"hi\\", then"',
        '9,ana,2024-03-13,5" nails',
    ]
    posts = read_frame(write_file(tmp_path / "p.csv", HEADER + "\n".join(lines)))
    assert posts.select("line", "text", "problem").rows() == [
        (2, lines[0], "a quotation mark is unclosed or out of place"),
        (3, "fine", None),
        (4, "two\nlines", None),
        (6, lines[4], "the header has 4 cells, and this row has 5"),
        (7, "5,ana", "the header has 4 cells, and this row has 2"),
        (8, "a", "unreadable time “someday”"),
        (9, '"Yes" she said', None),
        (10, 'say "hi", then', None),
        (11, '5" nails', None),
    ]


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    "bad", [b'{"id": 1, "tags": [', b'"text"', b"}", b"{}", b'{"text": "\xff"}']
)
def test_invalid_json_line_affects_only_its_row(tmp_path, position, bad):
    lines = [json.dumps(record).encode() for record in RECORDS]
    lines.insert(position, bad)
    posts = read_frame(write_file(tmp_path / "p.jsonl", b"\n".join(lines)))
    assert get_post_tuples(posts.filter(pl.col("problem").is_null())) == POSTS
    [(line, text)] = posts.drop_nulls("problem").select("line", "text").rows()
    assert (line, text[:4]) == (position + 1, bad[:4].decode())


def test_private_rows_are_omitted(tmp_path):
    content = (
        "user,date,text,Visibility\n"
        "ana,2024-03-13,open,public\n"
        "ana,someday,secret,Direct\n"
        "ana,2024-03-13,secret,followers-only\n"
        "ana,2024-03-13,secret, and more,private\n"
        "ana,2024-03-13,secret\n"
    )
    posts = read_frame(write_file(tmp_path / "p.csv", content))
    assert posts.select("line", "text").rows() == [(2, "open"), (5, None), (6, None)]


def test_find_files_selects_supported_files(tmp_path):
    expected = ["a.CSV", "b/c.jsonl.gz", "d.zip", "e.csv", "x/data/tweets.js"]
    others = ["README.md", ".git/f.json", "~$g.xlsx", "x/assets/h.json"]
    for name in expected + others:
        write_file(tmp_path / name, "")
    result = find_files([tmp_path, tmp_path / "a.CSV"])
    assert [source.path.relative_to(tmp_path).as_posix() for source in result] == [
        *expected[:4],
        "x",
    ]
    with pytest.raises(TagcastError, match="no such file"):
        find_files([tmp_path / "missing.csv"])
