"""`tag_sheet` returns the user's own file. openpyxl serves as an independent reader."""

import csv
import io
import zipfile
from datetime import UTC, datetime, time, timedelta

import openpyxl
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import tagcast
from tagcast.ingestion.files.options import ReadOptions
from tagcast.services.sheets import tag_sheet
from tagcast.storage.rules import TagRule

ADDED_HEADERS = ["tags", "scores", "reasons"]


@pytest.fixture(scope="module")
def recommender():
    """Ranks #Wasser first for ana, and #Brötchen first for bo."""
    now = datetime.now(UTC)
    rows = [
        {"user": user, "created_at": now - timedelta(hours=hours), "text": f"{hours} #{tag}"}
        for user, tag in [("ana", "Wasser"), ("bo", "Brötchen")]
        for hours in range(1, 20)
    ]
    return tagcast.fit(pl.DataFrame(rows), model="recent")


@pytest.fixture
def tag_file(recommender, tmp_path):
    def tag(input_path, suffix=None, **options):
        output_path = tmp_path / f"output{suffix or input_path.suffix}"
        result = tag_sheet(recommender, input_path, output_path, ReadOptions(**options), k=1)
        return output_path, result

    return tag


@pytest.fixture
def calendar_path(tmp_path):
    """A workbook whose table starts at B3, beside two other tabs."""
    path = tmp_path / "calendar.xlsx"
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Read me").write("A1", "Plan posts on the next tab")
        sheet, lists = book.add_worksheet("May"), book.add_worksheet("Lists")
        lists.write_column("A1", ["ana", "bo"])
        sheet.merge_range("B1:G1", "Content calendar", book.add_format({"align": "center"}))
        headers = ["Name", "Scheduled date", "Profile", "Caption", "Link", "Length"]
        sheet.write_row("B3", headers, book.add_format({"bold": True}))
        date_format = book.add_format({"num_format": "d mmm, h:mm AM/PM"})
        rows = {
            4: ["Launch", datetime(2031, 5, 13, 9, 30), "ana", "@bo thanks for this"],  # noqa: DTZ001
            6: ["Teaser", "TBD", "bo", "- one fresh loaf a day"],
            7: ["Placeholder", None, "bo", None],
        }
        for number, (name, planned, *texts) in rows.items():
            sheet.write(f"B{number}", name)
            sheet.write(f"C{number}", planned, date_format)
            sheet.write_row(f"D{number}", texts)
        sheet.write_url("F4", "https://example.org/launch", string="Brief")
        sheet.write_formula("G4", "=LEN(E4)", None, 19)
        sheet.write_comment("E4", "Approved")
        sheet.insert_textbox("B10", "A shape")
        sheet.data_validation("D4:D7", {"validate": "list", "source": "=Lists!$A$1:$A$2"})
        sheet.autofilter("B3:G7")
        sheet.set_column("H:XFD", None, None, {"hidden": True})
    return path


def read_parts(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def list_values(cells):
    return [cell.value for cell in cells]


def test_a_workbook_gains_three_columns_and_loses_nothing(tag_file, calendar_path):
    output_path, result = tag_file(calendar_path)
    original_parts, parts = read_parts(calendar_path), read_parts(output_path)
    assert list(parts) == list(original_parts)
    assert [name for name in parts if parts[name] != original_parts[name]] == [
        "xl/worksheets/sheet2.xml"
    ]
    original, sheet = (openpyxl.load_workbook(path)["May"] for path in (calendar_path, output_path))
    for cell in (cell for row in original.iter_rows() for cell in row):
        copy = sheet[cell.coordinate]
        assert (copy.value, copy.number_format) == (cell.value, cell.number_format)
    assert sheet["F4"].hyperlink.target == "https://example.org/launch"
    assert openpyxl.load_workbook(output_path, data_only=True)["May"]["G4"].value == 19
    assert (list_values(sheet[3][7:]), sheet["H3"].font.bold) == (ADDED_HEADERS, True)
    assert list_values(sheet["H"][3:7]) == ["#Wasser", None, "#Brötchen", None]
    assert sheet["J4"].value.startswith("#Wasser: ")
    assert [sheet.column_dimensions[letter].hidden for letter in "HJK"] == [False, False, True]
    assert sheet.auto_filter.ref == "B3:J7"
    assert result.draft_count == 3
    assert result.notes == [
        "Columns used in the sheet 'May': text=Caption, user=Profile, created_at=Scheduled date.",
        "The column 'Scheduled date' in the sheet 'May' holds no valid time in row 6 ('TBD'), "
        "so the tags there ignore it.",
    ]


def test_tagging_the_output_again_keeps_the_earlier_tags(tag_file, calendar_path):
    output_path, _ = tag_file(tag_file(calendar_path)[0])
    sheet = openpyxl.load_workbook(output_path)["May"]
    assert list_values(sheet[3][7:]) == [f"{h}_before" for h in ADDED_HEADERS] + ADDED_HEADERS
    assert sheet["H4"].value == sheet["K4"].value == "#Wasser"


def test_every_tab_of_drafts_is_tagged_and_excel_tables_grow(tag_file, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "input.xlsx") as book:
        for name, tags in [("May", None), ("June", "#Mine")]:
            columns = [{"header": header} for header in ("tags", "text")]
            table = {"columns": columns, "data": [[tags, "water"]]}
            book.add_worksheet(name).add_table("C2:D3", table)
    book = openpyxl.load_workbook(tag_file(tmp_path / "input.xlsx", user="ana")[0])
    expected = {
        "May": ("C2:F3", ["tags", "text", "scores", "reasons"], "C3"),
        "June": ("C2:G3", ["tags_before", "text", *ADDED_HEADERS], "E3"),
    }
    for name, (reference, headers, tags_cell) in expected.items():
        (table,) = book[name].tables.values()
        assert table.ref == table.autoFilter.ref == reference
        assert table.column_names == list_values(book[name][2][2:]) == headers
        assert book[name][tags_cell].value == "#Wasser"


def test_converting_a_workbook_says_what_is_left_out(tag_file, calendar_path):
    output_path, result = tag_file(calendar_path, ".csv")
    assert pl.read_csv(output_path)["tags"].fill_null("").to_list() == ["#Wasser", "#Brötchen", ""]
    assert "only the values of the sheet 'May'" in result.notes[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_csv_file_keeps_its_titles_dialect_and_encoding(tag_file, tmp_path, encoding):
    lines = [
        "Plan für Mai",
        "",
        '"Datum";"Account";"Text";"Budget"',
        '13.05.2031;"ana";"zwei\nZeilen; ""zitiert""";007,50',
        ";;;",
        "14.05.2031;bo;frisch",
    ]
    (tmp_path / "input.csv").write_bytes("\r\n".join(lines).encode(encoding))
    options = {"encoding": encoding} if encoding == "cp1252" else {}
    content = tag_file(tmp_path / "input.csv", **options)[0].read_bytes()
    assert content.startswith(lines[0].encode(encoding))
    output_lines = content.decode(encoding).split("\r\n")
    assert output_lines[:3] == [*lines[:2], f"{lines[2]};tags;scores;reasons"]
    assert output_lines[3].startswith(f"{lines[3]};#Wasser;")
    assert output_lines[4] == ";;;"
    assert output_lines[5].startswith(f"{lines[5]};;#Brötchen;")


def test_an_encoding_that_lacks_a_tag_is_replaced_with_a_note(tag_file, tmp_path):
    (tmp_path / "input.csv").write_bytes("text\nхлеб, вода\n".encode("cp1251"))
    output_path, result = tag_file(tmp_path / "input.csv", encoding="cp1251", user="bo")
    assert pl.read_csv(output_path).row(0)[:2] == ("хлеб, вода", "#Brötchen")
    assert "replaces cp1251" in result.notes[-1]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.lists(st.text("ab ,;\t\"\n'=-é", max_size=8).map("a{}b".format), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
)
def test_csv_cells_survive_any_quoting(recommender, tmp_path_factory, texts, delimiter):
    rows = [["text", "code"], *([text, "007"] for text in texts)]
    path = tmp_path_factory.getbasetemp() / "property.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    tag_sheet(recommender, path, path, ReadOptions(user="ana"), k=1)
    content = io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")
    output_rows = list(csv.reader(content, delimiter=delimiter))
    assert [row[:2] for row in output_rows] == rows
    assert [row[2] for row in output_rows] == ["tags"] + ["#Wasser"] * len(texts)


def test_no_csv_cell_becomes_a_formula(tag_file, tmp_path):
    (tmp_path / "input.csv").write_text("text,code\n=1+1 is two,-5\n'=escaped already,@ana\n")
    output = pl.read_csv(tag_file(tmp_path / "input.csv")[0], infer_schema=False)
    assert output["text", "code"].rows() == [("'=1+1 is two", "-5"), ("'=escaped already", "@ana")]


@pytest.mark.parametrize(
    ("header", "cell", "expected_tag"),
    [
        ("Name", "bo", "#Wasser"),
        ("Profile", "Instagram", "#Wasser"),
        ("Profile", "", "#Wasser"),
        ("Profile", "@Bo", "#Brötchen"),
    ],
)
def test_the_chosen_account_applies_unless_a_column_names_an_author(
    tag_file, tmp_path, header, cell, expected_tag
):
    (tmp_path / "input.csv").write_text(f"{header},Caption\n{cell},news of the day\n")
    output_path, result = tag_file(tmp_path / "input.csv", user="ana")
    assert (pl.read_csv(output_path)["tags"][0], result.unknown_authors) == (expected_tag, [])


def test_day_and_time_columns_give_the_planned_time(recommender, tag_file, tmp_path, monkeypatch):
    until = datetime(2031, 5, 13, 12, tzinfo=UTC)
    rule = TagRule("Launch", "campaign", keywords=("water",), until=until)
    monkeypatch.setattr(recommender, "_rules", [rule])
    monkeypatch.setattr(recommender, "_suggesters", {})
    recommender._create_suggesters()
    book = openpyxl.Workbook()
    book.active.append(["Day", "Time", "Post"])
    for hour in (11, 13):
        book.active.append([until.date(), time(hour), "clean water for all"])
    book.save(tmp_path / "input.xlsx")
    sheet = openpyxl.load_workbook(tag_file(tmp_path / "input.xlsx", user="ana")[0]).active
    assert list_values(sheet["D"]) == ["tags", "#Launch", "#Wasser"]
