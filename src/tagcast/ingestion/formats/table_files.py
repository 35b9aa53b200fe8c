"""The file formats that hold tables: Parquet, workbooks and delimited text."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tagcast.ingestion.files.context import ReadContext, SkippedFile
from tagcast.ingestion.files.csv_file import CsvFile
from tagcast.ingestion.files.members import Member
from tagcast.ingestion.files.parquet_file import is_parquet, open_parquet
from tagcast.ingestion.files.table_posts import read_table_posts
from tagcast.ingestion.files.workbook import is_workbook, load_sheets
from tagcast.ingestion.formats.base import FileFormat


def _read_parquet(member: Member, context: ReadContext) -> Iterator[pl.DataFrame]:
    with open_parquet(member) as table:
        yield from read_table_posts(table, context)


def _read_workbook(member: Member, context: ReadContext) -> Iterator[pl.DataFrame]:
    sheets = load_sheets(member, context.options)
    sheet_names = sheets[0].book.sheet_names
    context.report.sheets += sheet_names
    if not context.options.sheet:
        selected_names = {sheet.name for sheet in sheets}
        context.report.skipped += [
            SkippedFile(f"sheet {name}", "hidden, or not a table of posts")
            for name in sheet_names
            if name not in selected_names
        ]
    for sheet in sheets:
        name = f"{context.name}, sheet {sheet.name}" if len(sheet_names) > 1 else context.name
        yield from read_table_posts(sheet, replace(context, name=name))


def _read_csv(member: Member, context: ReadContext) -> Iterator[pl.DataFrame]:
    return read_table_posts(CsvFile.open(member, context.options), context)


PARQUET = FileFormat("Parquet", (".parquet",), is_parquet, _read_parquet)
WORKBOOK = FileFormat("workbook", (".xlsx", ".xls", ".ods"), is_workbook, _read_workbook)
CSV = FileFormat("CSV", (".csv", ".tsv"), lambda member: True, _read_csv)
