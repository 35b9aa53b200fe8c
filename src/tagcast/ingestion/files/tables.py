"""Reads and writes whole tables, such as a sheet of drafts, preserving every column."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from tagcast.errors import TagcastError
from tagcast.filesystem import replace_atomically
from tagcast.ingestion.files import limits
from tagcast.ingestion.files.chunks import LINE, PROBLEM, create_frame
from tagcast.ingestion.files.csv_file import FORMULA_START, CsvFile
from tagcast.ingestion.files.errors import UNDECODABLE_REASON, ReadError, create_encoding_error
from tagcast.ingestion.files.failures import wrap_file_errors
from tagcast.ingestion.files.json_file import (
    InvalidLine,
    format_cell,
    is_json,
    iter_json_records,
    unwrap_records,
)
from tagcast.ingestion.files.members import UNDECODABLE, Member
from tagcast.ingestion.files.options import ReadOptions
from tagcast.ingestion.files.parquet_file import is_parquet, make_seekable
from tagcast.ingestion.files.workbook import is_workbook, load_sheets, write_xlsx

# A number or a bare handle calls no function, and other programs need it unescaped.
_SAFE_CELL = r"^([+-]?\d[\d.,]*([eE][+-]?\d+)?|@[\w.@-]+)$"


def read_table(path: Path, options: ReadOptions | None = None) -> pl.DataFrame:
    """Read the table at `path`. CSV cells remain text, and an invalid line raises `ReadError`."""
    member, options = Member.from_path(path), options or ReadOptions()
    with wrap_file_errors(path):
        if is_parquet(member):
            with member.open() as stream:
                return pl.read_parquet(make_seekable(stream))
        if is_workbook(member):
            return load_sheets(member, options)[0].read_typed_rows()
        return _read_json(member, options) if is_json(member) else _read_csv(member, options)


def check_writable(path: Path) -> None:
    """Raise `TagcastError` if `write_table` would reject the suffix or directory of `path`."""
    if path.suffix.lower() not in _WRITERS:
        raise TagcastError(f"{path}: the name must end in one of {', '.join(_WRITERS)}.")
    if not path.parent.is_dir():
        raise TagcastError(f"{path}: there is no directory {path.parent}.")


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write `table` atomically, in the format that the suffix of `path` indicates."""
    check_writable(path)
    with wrap_file_errors(path), replace_atomically(path) as temporary_file:
        _WRITERS[path.suffix.lower()](table, temporary_file)


def escape_formulas(cells: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each of the String `cells` that a spreadsheet would evaluate."""
    is_formula = cells.str.contains(f"^'*{FORMULA_START}") & ~cells.str.contains(_SAFE_CELL)
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells).alias(cells.name)


def _create_line_error(line_number: int | None, reason: str) -> ReadError:
    prefix = f"line {line_number}: " if line_number else "a record is "
    is_encoding_error = reason == UNDECODABLE_REASON
    return create_encoding_error(prefix) if is_encoding_error else ReadError(prefix + reason)


def _read_csv(member: Member, options: ReadOptions) -> pl.DataFrame:
    file = CsvFile.open(member, options)
    chunks = [pl.DataFrame(schema=dict.fromkeys(file.headers, pl.String))]
    for chunk in file.iter_chunks(file.headers, limits.CHUNK_ROWS):
        is_undecodable = pl.any_horizontal(
            pl.col(pl.String).str.contains(UNDECODABLE, literal=True)
        ).fill_null(False)
        problem = pl.coalesce(PROBLEM, pl.when(is_undecodable).then(pl.lit(UNDECODABLE_REASON)))
        if len(invalid_rows := chunk.select(LINE, problem).drop_nulls()):
            raise _create_line_error(*invalid_rows.row(0))
        chunks.append(chunk[file.headers])
    return pl.concat(chunks)


def _read_json(member: Member, options: ReadOptions) -> pl.DataFrame:
    records = []
    for line_number, value, _ in iter_json_records(member, options.encoding):
        if not isinstance(value, dict):
            reason = value.reason if isinstance(value, InvalidLine) else "not a JSON object"
            raise _create_line_error(line_number, reason)
        records.append(value)
    if len(records) == 1 and not any(isinstance(cell, str) for cell in records[0].values()):
        inner = unwrap_records(records[0])
        records = inner if inner and all(isinstance(item, dict) for item in inner) else records
    keys = dict.fromkeys(key for record in records for key in record)
    return pl.DataFrame({key: _create_column([row.get(key) for row in records]) for key in keys})


def _create_column(values: list[Any]) -> pl.Series:
    """Return a typed column if `values` share a scalar type, and otherwise a String column."""
    types = set(map(type, values)) - {type(None)}
    if types == {list} and all(type(item) is str for value in values for item in value or []):
        return pl.Series(values, dtype=pl.List(pl.String))
    largest_integer = max((abs(value) for value in values if type(value) is int), default=0)
    if largest_integer < 2**63 and types in ({str}, {bool}, {int}, {float}):
        return pl.Series(values)
    if largest_integer <= 2**53 and types == {int, float}:
        return pl.Series(values, dtype=pl.Float64)
    return pl.Series(list(map(format_cell, values)), dtype=pl.String)


def _convert_to_scalars(column: pl.Series) -> pl.Series:
    """Convert `column` to a type that CSV and xlsx can hold."""
    if column.name == "tags" and column.dtype == pl.List(pl.String):
        return ("#" + column.list.join(" #")).replace("#", "").alias("tags")
    if column.dtype.is_nested():
        return pl.Series(column.name, list(map(format_cell, column.to_list())), pl.String)
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def _write_csv(table: pl.DataFrame, path: Path, separator: str) -> None:
    table = create_frame(
        escape_formulas(column) if column.dtype == pl.String else column
        for column in map(_convert_to_scalars, table)
    )
    headers = escape_formulas(pl.Series(table.columns, dtype=pl.String))
    table.columns = headers.to_list()
    text_columns = [headers, *(column for column in table if column.dtype == pl.String)]
    # Excel recognizes UTF-8 only by its byte order mark. ASCII needs none.
    needs_bom = any(column.str.contains(r"[^\x00-\x7f]").any() for column in text_columns)
    table.write_csv(path, separator=separator, include_bom=needs_bom)


_WRITERS: dict[str, Callable[[pl.DataFrame, Path], None]] = {
    ".parquet": lambda table, path: table.write_parquet(path, compression="snappy"),
    ".csv": partial(_write_csv, separator=","),
    ".tsv": partial(_write_csv, separator="\t"),
    ".xlsx": lambda table, path: write_xlsx(create_frame(map(_convert_to_scalars, table)), path),
    ".jsonl": pl.DataFrame.write_ndjson,
    ".ndjson": pl.DataFrame.write_ndjson,
    ".json": pl.DataFrame.write_json,
}
