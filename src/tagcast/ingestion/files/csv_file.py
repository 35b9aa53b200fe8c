"""Reads delimited text with the `csv` module.

Polars, PyArrow and DuckDB are faster, but report no line numbers, or let one unclosed quote
consume the rows after it.
"""

import csv
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import polars as pl

from tagcast.ingestion.files import limits
from tagcast.ingestion.files.chunks import LINE, PROBLEM, RAW, create_frame, create_null_column
from tagcast.ingestion.files.errors import NotPostsError
from tagcast.ingestion.files.headers import (
    PRIVACY_FIELDS,
    create_numbered_headers,
    deduplicate_headers,
    find_header_row,
    find_headers,
)
from tagcast.ingestion.files.members import UNDECODABLE, Member, iter_lines
from tagcast.ingestion.files.options import ReadOptions

# A spreadsheet evaluates a cell that starts with this pattern as a formula.
FORMULA_START = r"\s*[=+\-@]"

_MAX_HEADER_SIZE = 2**16
# In descending order of preference: a comma is the most likely to be part of a cell.
_DELIMITERS = ["\t", ";", "|", ","]
# The delimiter of a table with one column, in which a comma is text.
_NO_DELIMITER = "\x1f"

Dialect = dict[str, Any]
# The number of the first line, the raw text, and the cells (None if the quoting is invalid).
CsvRecord = tuple[int, str, list[str] | None]


@dataclass(frozen=True)
class CsvFile:
    """A delimited text file as a `Table`.

    Attributes:
        dialect: Keyword arguments for `csv.reader`.
        header_line: The 1-based line number of the header; 0 if the file has none.
        min_cell_count: A row may omit trailing cells, but must have this many.
    """

    member: Member
    encoding: str | None
    dialect: Dialect
    header_line: int
    headers: list[str]
    min_cell_count: int

    @classmethod
    def open(cls, member: Member, options: ReadOptions) -> "CsvFile":
        """Detect the dialect and the header row of `member`."""
        # The limit is process-wide, and its default of 128 KB would reject a valid row.
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_SIZE))
        with member.open_text(options.encoding) as stream:
            first_lines = islice(iter_lines(stream), limits.MAX_TITLE_ROWS + 1)
            lines = [line[:_MAX_HEADER_SIZE] for line in first_lines]
        if not any(line.strip() for line in lines):
            raise NotPostsError("the file is empty")
        dialects = [_sniff_header_dialect(line) for line in lines]
        rows = [next(csv.reader([line], **d), []) for line, d in zip(lines, dialects, strict=True)]
        index = find_header_row(rows, options.columns)
        if "\0" in lines[index or 0] or lines[index or 0].count(UNDECODABLE) > 10:
            raise NotPostsError("not a table, a JSON file or an archive")
        if index is None:
            dialect, column_count = _sniff_data_dialect(lines)
            header_line, headers = 0, create_numbered_headers(column_count)
        else:
            dialect, header_line = dialects[index], index + 1
            headers = deduplicate_headers(_create_column("", rows[index]).fill_null(""))
        min_cell_count = _get_min_cell_count(headers, options.columns)
        return cls(member, options.encoding, dialect, header_line, headers, min_cell_count)

    def iter_records(self) -> Iterator[CsvRecord]:
        """Yield the line number, raw text and cells of each record below the header."""
        with self.member.open_text(self.encoding) as stream:
            lines = islice(iter_lines(stream), self.header_line, None)
            yield from _parse_records(lines, self.header_line + 1, self.dialect)

    def iter_chunks(self, headers: Sequence[str], row_count: int) -> Iterator[pl.DataFrame]:
        """Implement `Table`. Blank rows and repetitions of the header are omitted."""
        with self.member.open_text(self.encoding) as stream:
            lines = iter_lines(stream)
            raw_header = ["", *islice(lines, self.header_line)][-1]
            records = _parse_records(lines, self.header_line + 1, self.dialect)
            while len(chunk := self._read_chunk(records, raw_header, headers, row_count)):
                yield chunk

    def _read_chunk(
        self, records: Iterator[CsvRecord], raw_header: str, headers: Sequence[str], row_count: int
    ) -> pl.DataFrame:
        column_count, size = len(self.headers), 0
        line_numbers: list[int] = []
        invalid_rows: dict[int, tuple[str, str]] = {}
        # One flat list: the garbage collector would repeatedly traverse a list per row.
        all_cells: list[str] = []
        for line_number, raw, cells in records:
            if raw == raw_header or (cells is not None and not any(map(str.strip, cells))):
                continue
            if cells is None or len(cells) != column_count:
                if problem := self._get_problem(cells):
                    retained = raw.rstrip("\r\n")[: limits.MAX_RETAINED_SIZE]
                    invalid_rows[len(line_numbers)], cells = (problem, retained), None
                cells = [*(cells or ()), *[""] * column_count][:column_count]
            all_cells += cells
            line_numbers.append(line_number)
            size += len(raw) + column_count
            if len(line_numbers) == row_count or size > limits.CHUNK_SIZE:
                break
        indices = {header: index for index, header in enumerate(self.headers)}
        columns = [_create_column(h, all_cells[indices[h] :: column_count]) for h in headers]
        for index, name in enumerate((PROBLEM, RAW)):
            values = [row[index] for row in invalid_rows.values()]
            column = create_null_column(len(line_numbers)).alias(name)
            columns.append(column.scatter(list(invalid_rows), values))
        return create_frame([*columns, pl.Series(LINE, line_numbers, pl.Int64)])

    def _get_problem(self, cells: list[str] | None) -> str | None:
        if cells is None:
            return "a quotation mark is unclosed or out of place"
        column_count = len(self.headers)
        # The `tweets.csv` of early X archives has one trailing cell for each URL.
        is_variable_width = self.headers[-1] == "expanded_urls"
        has_extra_cells = any(map(str.strip, cells[column_count:])) and not is_variable_width
        if len(cells) < self.min_cell_count or has_extra_cells:
            return f"the header has {column_count} cells, and this row has {len(cells)}"
        return None


def _parse_records(lines: Iterator[str], line_number: int, dialect: Dialect) -> Iterator[CsvRecord]:
    consumed_lines: list[str] = []

    def track_lines(source: Iterator[str]) -> Iterator[str]:
        for line in source:
            consumed_lines.append(line)
            if len(consumed_lines) > limits.MAX_LINES_PER_ROW:
                raise csv.Error
            yield line

    retry_lines: list[str] = []
    while True:
        try:
            for cells in csv.reader(track_lines(chain(retry_lines, lines)), strict=True, **dialect):
                yield line_number, "".join(consumed_lines), cells
                line_number += len(consumed_lines)
                consumed_lines.clear()
            return
        except csv.Error:
            # An unclosed quote has consumed valid lines, the last of which may start a record.
            retry_lines = [consumed_lines.pop()] if len(consumed_lines) > 1 else []
            for line in consumed_lines:
                yield line_number, line, _parse_single_line(line, dialect)
                line_number += 1
            consumed_lines.clear()


def _parse_single_line(line: str, dialect: Dialect) -> list[str] | None:
    for escape_character in (None, "\\"):
        with suppress(csv.Error):
            return next(csv.reader([line], strict=True, escapechar=escape_character, **dialect))
    # An unquoted cell whose text starts with a quotation.
    cells = next(csv.reader([line], quoting=csv.QUOTE_NONE, **dialect))
    quote_counts = [count for cell in cells if (count := cell.count(dialect["quotechar"]))]
    return cells if len(quote_counts) == 1 and quote_counts[0] % 2 == 0 else None


def _create_column(name: str, cells: list[str]) -> pl.Series:
    """Return `cells` without the apostrophe that escapes a formula, and with null for ""."""
    column = pl.Series(name, cells, pl.String)
    if column.str.starts_with("'").any():
        column = column.str.replace(f"^'('*{FORMULA_START})", "$1")
    return column.replace("", None)


def _create_dialect(delimiter: str, quote: str = '"', skip_space: bool = False) -> Dialect:
    return {"delimiter": delimiter, "quotechar": quote, "skipinitialspace": skip_space}


def _sniff_header_dialect(line: str) -> Dialect:
    """Return the dialect, assuming that `line` is the header. Prose would mislead the sniffer."""
    sniffer = csv.Sniffer()
    sniffer.preferred = _DELIMITERS
    try:
        dialect = sniffer.sniff(line[:1000].strip("\r\n"), delimiters="".join(_DELIMITERS))
    except csv.Error:
        return _create_dialect(_NO_DELIMITER)
    quote = dialect.quotechar if line.startswith("'") else None
    return _create_dialect(dialect.delimiter, quote or '"', dialect.skipinitialspace)


def _sniff_data_dialect(lines: list[str]) -> tuple[Dialect, int]:
    """Return the dialect that splits the most rows equally, and the resulting column count."""
    best_row_count, best_delimiter, best_column_count = 0, _NO_DELIMITER, 1
    for delimiter in _DELIMITERS:
        cell_counts = [len(cells) for cells in csv.reader(lines, delimiter=delimiter) if cells]
        [(column_count, row_count)] = Counter(cell_counts).most_common(1)
        if column_count > 1 and row_count > max(best_row_count, len(cell_counts) / 2):
            best_row_count, best_delimiter, best_column_count = row_count, delimiter, column_count
    return _create_dialect(best_delimiter), best_column_count


def _get_min_cell_count(headers: list[str], columns: Mapping[str, str]) -> int:
    fields = ("text", "user", "created_at", *PRIVACY_FIELDS)
    required = (header for field in fields for header in find_headers(headers, field, columns)[:1])
    return max((headers.index(header) + 1 for header in required), default=1)
