"""Each file in `cases/` represents a format; `expected.jsonl` lists the posts that it holds."""

import csv
import io
import json
from pathlib import Path

import pytest
import xlsxwriter

from tagcast.ingestion.files.options import ReadOptions
from tagcast.ingestion.files.reader import read_posts
from tagcast.ingestion.ingestor import Ingestor
from tagcast.storage.store import Store
from tests.files.reading import read_frame, write_file, write_zip

CASE_DIRECTORY = Path(__file__).parent / "cases"
CASES = list(map(json.loads, (CASE_DIRECTORY / "expected.jsonl").read_text("utf-8").splitlines()))
CSV_NAMES = sorted(str(path.relative_to(CASE_DIRECTORY)) for path in CASE_DIRECTORY.rglob("*.csv"))


def get_user(case):
    return case.get("options", [None])[-1]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["path"])
def test_case_stores_expected_posts(tmp_path, case):
    with Store(tmp_path / "posts.db") as store:
        for frame in read_posts(CASE_DIRECTORY / case["path"], ReadOptions(user=get_user(case))):
            assert not Ingestor(store).add_live_posts(frame).rejected
        posts = store.read_posts().to_dicts()
    assert len(posts) == len(case["posts"])
    for post, expected in zip(posts, case["posts"], strict=True):
        post |= {"created_at": f"{post['created_at']:%Y-%m-%dT%H:%M}", "tags": sorted(post["tags"])}
        expected = {"is_repost": False} | expected | {"tags": sorted(expected["tags"])}
        assert {key: post[key] for key in expected} == expected


@pytest.mark.parametrize(
    "case", [case for case in CASES if "." not in case["path"]], ids=lambda case: case["path"]
)
def test_zipped_directory_yields_same_rows(tmp_path, case):
    directory = CASE_DIRECTORY / case["path"]
    paths = (path for path in directory.rglob("*") if path.is_file())
    files = {f"top/{path.relative_to(directory)}": path.read_bytes() for path in paths}
    zipped_posts = read_frame(write_zip(tmp_path / "a.zip", files), user=get_user(case))
    assert zipped_posts.equals(read_frame(directory, user=get_user(case)))


def format_csv(rows, **dialect):
    csv.writer(output := io.StringIO(), **dialect).writerows(rows)
    return output.getvalue()


def format_xlsx(rows):
    with xlsxwriter.Workbook(output := io.BytesIO(), {"strings_to_urls": False}) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    return output.getvalue()


SPREADSHEET_VARIANTS = {
    "semicolons": lambda rows: "\ufeff" + format_csv(rows, delimiter=";"),
    "utf-16": lambda rows: format_csv(rows, delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
    "title rows": lambda rows: format_csv([["Post performance"], ["2024-05-01"], [], *rows, []]),
    "xlsx": format_xlsx,
}


@pytest.mark.parametrize("name", [name for name in CSV_NAMES if "messages" not in name])
def test_table_saved_by_spreadsheet_yields_same_rows(tmp_path, name):
    with (CASE_DIRECTORY / name).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    expected = read_frame(CASE_DIRECTORY / name, user="mira").drop("line")
    for variant, format_rows in SPREADSHEET_VARIANTS.items():
        path = write_file(tmp_path / Path(name).name, format_rows(rows))
        assert read_frame(path, user="mira").drop("line").rows() == expected.rows(), variant
