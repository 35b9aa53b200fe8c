"""Reads the sheets of xlsx, xls and ods workbooks, and writes xlsx."""

import io
import logging
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl
import xlsxwriter

from tagcast.errors import TagcastError
from tagcast.ingestion.files import limits
from tagcast.ingestion.files.chunks import add_line_numbers, create_frame
from tagcast.ingestion.files.errors import NotPostsError, ReadError
from tagcast.ingestion.files.headers import (
    POST_TEXT_HEADERS,
    create_numbered_headers,
    deduplicate_headers,
    find_header_row,
    find_headers,
    get_base_name,
)
from tagcast.ingestion.files.members import Member, check_uncompressed_size, is_zip
from tagcast.ingestion.files.options import ReadOptions

_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_XLSX_MAX_ROWS = 1_048_575
_XLSX_MAX_COLUMNS = 16_384
_XLSX_MAX_CELL_LENGTH = 32_767
_NUMBER_FORMATS: dict[object, str] = {
    pl.Datetime: "yyyy-mm-dd hh:mm:ss",
    pl.Date: "yyyy-mm-dd",
    pl.Time: "hh:mm:ss",
}


@dataclass(frozen=True)
class Sheet:
    """One sheet of a workbook as a `Table`.

    Attributes:
        header_line: The 1-based row number of the header; 0 if the sheet has none.
        cells: The rows below the header as text, including blank rows.
    """

    book: fastexcel.ExcelReader
    name: str
    headers: list[str]
    header_line: int
    cells: pl.DataFrame

    def iter_chunks(self, headers: Sequence[str], row_count: int) -> Iterator[pl.DataFrame]:
        """Implement `Table`. Blank rows are omitted."""
        frame = create_frame(map(self._get_text_column, headers))
        start = self.header_line + 1
        frame = add_line_numbers(frame, range(start, start + len(frame)))
        return frame.filter(self._get_nonblank_mask()).iter_slices(row_count)

    def read_typed_rows(self) -> pl.DataFrame:
        """Return the non-blank rows below the header, with numeric and date columns typed."""
        if self.cells.is_empty():
            return self.cells
        frame = self._load_typed()
        frame.columns = self.headers
        # A workbook stores every number as a float.
        integer_columns = [
            column.cast(pl.Int64)
            for column in frame
            if column.dtype.is_float() and ((column % 1 == 0) & (column.abs() < 2**53)).all()
        ]
        return frame.with_columns(integer_columns).filter(self._get_nonblank_mask())

    def _get_text_column(self, header: str) -> pl.Series:
        """Return a column with large numbers as 1.7e+18, so that none passes for an exact id."""
        cells = self.cells[header]
        floats = cells.cast(pl.Float64, strict=False)
        may_be_float = (floats >= 2**53) & (
            floats.cast(pl.Int128, strict=False).cast(pl.String) == cells
        )
        if not may_be_float.any() or self._is_text_column(header):
            return cells
        return floats.cast(pl.String).zip_with(may_be_float.fill_null(False), cells)

    def _is_text_column(self, header: str) -> bool:
        index = self.headers.index(header)
        try:
            frame = self._load_typed(use_columns=[index], dtype_coercion="strict")
        except fastexcel.UnsupportedColumnTypeCombinationError:
            return False
        return frame.dtypes == [pl.String]

    def _load_typed(self, **arguments: Any) -> pl.DataFrame:
        # fastexcel logs a warning for every empty column whose type it has to infer.
        logger = logging.getLogger("fastexcel")
        previous_level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            return self.book.load_sheet(
                self.name,
                header_row=None,
                skip_rows=self.header_line,
                schema_sample_rows=None,
                **arguments,
            ).to_polars()
        finally:
            logger.setLevel(previous_level)

    def _get_nonblank_mask(self) -> pl.Series:
        return self.cells.select(
            pl.any_horizontal(pl.all().str.strip_chars() != "").fill_null(False)
        ).to_series()


def is_workbook(member: Member) -> bool:
    """Return whether `member` has the signature of xls, or of zip (xlsx and ods)."""
    return member.read_head(4) == _XLS_MAGIC or is_zip(member)


def load_sheets(member: Member, options: ReadOptions) -> list[Sheet]:
    """Return `options.sheet`, or the visible sheets whose headers best match a table of posts."""
    with member.open() as stream:
        content = stream.read()
    if is_zip(member):
        _check_xlsx_size(content)
    book = fastexcel.read_excel(content)
    if options.sheet and options.sheet not in book.sheet_names:
        raise ReadError(
            f"there is no sheet {options.sheet!r}. The sheets are {', '.join(book.sheet_names)}",
            "sheet",
        )
    sheets = []
    for name in [options.sheet] if options.sheet else book.sheet_names:
        loaded = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        cells = loaded.to_polars()
        if cells.is_empty() or (loaded.visible != "visible" and not options.sheet):
            continue
        first_rows = cells.head(limits.MAX_TITLE_ROWS + 1).fill_null("").rows()
        index = find_header_row(first_rows, options.columns)
        if index is None:
            header_line, headers = 0, create_numbered_headers(cells.width)
        else:
            header_line, headers = index + 1, deduplicate_headers(first_rows[index])
        cells.columns = headers
        sheets.append(Sheet(book, name, headers, header_line, cells[header_line:]))
    if not sheets:
        raise NotPostsError("the workbook is empty")

    def rank_sheet(sheet: Sheet) -> tuple[bool, bool, bool]:
        text_headers = find_headers(sheet.headers, "text", options.columns)
        has_time = bool(find_headers(sheet.headers, "created_at", options.columns))
        post_headers = {*POST_TEXT_HEADERS, "content", "post"}
        has_post_text = any(get_base_name(header) in post_headers for header in text_headers)
        return bool(text_headers), has_time, has_post_text

    best_rank = max(map(rank_sheet, sheets))
    return [sheet for sheet in sheets if rank_sheet(sheet) == best_rank]


def write_xlsx(table: pl.DataFrame, path: Path) -> None:
    """Write `table`, which has no nested column, to `path`. No text becomes a formula."""
    columns = [_convert_for_xlsx(column) for column in table]
    text_columns = [column for column in columns if column.dtype == pl.String]
    is_too_long = any((text.str.len_chars() > _XLSX_MAX_CELL_LENGTH).any() for text in text_columns)
    if is_too_long or table.height > _XLSX_MAX_ROWS or table.width > _XLSX_MAX_COLUMNS:
        raise TagcastError(
            f"xlsx holds at most {_XLSX_MAX_ROWS:,} rows, {_XLSX_MAX_COLUMNS:,} columns and "
            f"{_XLSX_MAX_CELL_LENGTH:,} characters per cell. Write CSV or Parquet"
        )
    settings = {"constant_memory": True, "nan_inf_to_errors": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, settings) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        for index, column in enumerate(columns):
            number_format = _NUMBER_FORMATS.get(column.dtype.base_type())
            style = book.add_format({"num_format": number_format}) if number_format else None
            sheet.set_column(index, index, 60 if column.name == "text" else 20, style)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, table.columns, book.add_format({"bold": True}))
        for row_index, row in enumerate(create_frame(columns).iter_rows(), 1):
            sheet.write_row(row_index, 0, row)


def _convert_for_xlsx(column: pl.Series) -> pl.Series:
    """Convert to text what xlsx cannot represent: numbers above 15 digits, and zoned times."""
    if getattr(column.dtype, "time_zone", None):
        return column.dt.to_string("iso:strict")
    is_exact = column.dtype.is_integer() or column.dtype.is_decimal()
    if is_exact and (column.cast(pl.Float64).abs() >= 1e15).any():
        return column.cast(pl.String)
    if column.dtype == pl.String:
        return column.replace("", None)
    return column.fill_nan(None) if column.dtype.is_float() else column


def _check_xlsx_size(content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_uncompressed_size(sum(entry.file_size for entry in archive.infolist()), len(content))
        for name in archive.namelist():
            if not name.startswith("xl/worksheets/") or name.endswith("/"):
                continue
            with archive.open(name) as sheet:
                last_cell = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(4096))
            if last_cell:
                letters, row_count = last_cell[1], int(last_cell[2])
                column_count = sum((code - 64) * 26**i for i, code in enumerate(letters[::-1]))
                if column_count * row_count > limits.MAX_SHEET_CELLS:
                    raise ReadError(
                        f"a sheet extends to cell {letters.decode()}{row_count}, above the limit "
                        f"of {limits.MAX_SHEET_CELLS:,} cells. Save it as CSV"
                    )
