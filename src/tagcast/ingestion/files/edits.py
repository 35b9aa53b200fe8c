"""The cells to write into a user's table, and the writer for delimited text."""

import csv
import io
import json
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from tagcast.ingestion.files.csv_file import CsvFile, CsvRecord
from tagcast.ingestion.files.members import iter_lines
from tagcast.ingestion.files.tables import escape_formulas


@dataclass(frozen=True)
class TableEdit:
    """Text to write into an existing table.

    Attributes:
        header_line: The 1-based line or row number of the header; 0 if there is none.
        column_count: The number of columns that the table has.
        cells: The text by 1-based line or row number, and then by 0-based column index. Indices
            from `column_count` upwards are new columns.
    """

    header_line: int
    column_count: int
    cells: dict[int, dict[int, str]]

    @property
    def added_column_count(self) -> int:
        indices = (index for values in self.cells.values() for index in values)
        return max(0, max(indices, default=0) + 1 - self.column_count)


def write_edited_csv(file: CsvFile, output_path: Path, edit: TableEdit) -> str | None:
    """Copy `file` to `output_path` with `edit` applied.

    Title lines, blank lines, the delimiter, quoting, line endings and the encoding are kept.
    A cell that a spreadsheet would evaluate is escaped with an apostrophe.

    Returns:
        The file's encoding, if it cannot represent the new cells and UTF-8 was written instead.
    """
    with file.member.open_text(file.encoding) as stream:
        first_lines = list(islice(iter_lines(stream), file.header_line))
    records: list[CsvRecord] = [
        (line_number, line, next(csv.reader([line], **file.dialect), []))
        for line_number, line in enumerate(first_lines, 1)
    ]
    records += file.iter_records()
    dialect = dict(file.dialect)
    is_single_column = dialect["delimiter"] not in "\t;|,"
    if is_single_column:
        dialect["delimiter"] = "\t" if output_path.suffix.lower() == ".tsv" else ","
    texts = [text for _, _, cells in records for text in cells or []]
    texts += (text for values in edit.cells.values() for text in values.values())
    escaped_texts = _escape_texts(texts)

    lines = []
    for line_number, raw, original_cells in records:
        original_cells = original_cells or []
        values = edit.cells.get(line_number, {})
        cells = original_cells + [""] * (max(values, default=-1) + 1 - len(original_cells))
        cells = [values.get(index, text) for index, text in enumerate(cells)]
        cells = [escaped_texts.get(text, text) for text in cells]
        content = raw.rstrip("\r\n")
        line_ending, added_cells = raw[len(content) :], cells[len(original_cells) :]
        if is_single_column or cells[: len(original_cells)] != original_cells:
            content = _format_cells(cells, dialect)
        elif added_cells:
            content += _format_cells(["", *added_cells], dialect)
        lines.append(content + line_ending)

    output = "".join(lines)
    encoding = file.encoding or json.detect_encoding(file.member.read_head(4))
    if encoding == "utf-8" and all(raw.isascii() for _, raw, _ in records) and not output.isascii():
        encoding = "utf-8-sig"  # Excel recognizes UTF-8 only by its byte order mark.
    try:
        output_path.write_bytes(output.encode(encoding))
    except UnicodeEncodeError:
        output_path.write_bytes(output.encode("utf-8-sig"))
        return encoding
    return None


def _escape_texts(texts: list[str]) -> dict[str, str]:
    """Return the escaped form of each of `texts` that needs one and has none yet."""
    cells = pl.Series(texts, dtype=pl.String)
    cells = cells.filter(~cells.str.starts_with("'"))
    escaped_cells = escape_formulas(cells)
    is_changed = cells != escaped_cells
    return dict(zip(cells.filter(is_changed), escaped_cells.filter(is_changed), strict=True))


def _format_cells(cells: list[str], dialect: dict) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerow(cells)
    return buffer.getvalue().removesuffix("\r\n")
