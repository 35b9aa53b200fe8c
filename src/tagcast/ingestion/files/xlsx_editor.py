"""Writes text cells into a copy of an xlsx workbook, and leaves everything else unchanged.

Only the XML of the edited sheets and of their tables is rewritten. A library that loads and saves
the whole workbook, such as openpyxl, drops the cached results of formulas, shapes, and validations
that refer to other sheets.
"""

import copy
import posixpath
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from lxml import etree
from lxml.etree import _Element as Element
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from tagcast.errors import LimitExceededError
from tagcast.ingestion.files.edits import TableEdit

_WORKBOOK_PART = "xl/workbook.xml"
_MAX_COLUMN_COUNT = 16_384
_MAX_COLUMN_WIDTH = 60
_ILLEGAL_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def is_xlsx(path: Path) -> bool:
    """Return whether `path` is an Office Open XML workbook, with or without macros."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return _WORKBOOK_PART in archive.namelist()


def write_edited_xlsx(input_path: Path, output_path: Path, edits: Mapping[str, TableEdit]) -> None:
    """Copy the workbook at `input_path` to `output_path`, applying `edits` by sheet name."""
    with zipfile.ZipFile(input_path) as archive:
        part_names = _read_relationships(archive, _WORKBOOK_PART)
        edited_parts: dict[str, Element] = {}
        for entry in _read_part(archive, _WORKBOOK_PART).iterfind("{*}sheets/{*}sheet"):
            if edit := edits.get(entry.get("name")):
                sheet_part = part_names[_get_relationship_id(entry)]
                sheet = edited_parts[sheet_part] = _read_part(archive, sheet_part)
                tables = []
                for reference in sheet.iterfind("{*}tableParts/{*}tablePart"):
                    name = _read_relationships(archive, sheet_part)[_get_relationship_id(reference)]
                    tables.append(edited_parts.setdefault(name, _read_part(archive, name)))
                _edit_sheet(sheet, tables, edit)
        with zipfile.ZipFile(output_path, "w", zipfile.ZIP_DEFLATED) as output:
            for name in archive.namelist():
                if name in edited_parts:
                    content = etree.tostring(edited_parts[name], encoding="UTF-8", standalone=True)
                else:
                    content = archive.read(name)
                output.writestr(name, content)


def _read_part(archive: zipfile.ZipFile, name: str) -> Element:
    return etree.fromstring(archive.read(name), etree.XMLParser(resolve_entities=False))


def _read_relationships(archive: zipfile.ZipFile, part_name: str) -> dict[str, str]:
    """Return the names of the parts that `part_name` refers to, by relationship id."""
    directory, file_name = posixpath.split(part_name)
    relationships = _read_part(archive, f"{directory}/_rels/{file_name}.rels")
    return {
        item.get("Id"): posixpath.normpath(posixpath.join("/", directory, item.get("Target")))[1:]
        for item in relationships.iterfind("{*}Relationship")
    }


def _get_relationship_id(element: Element) -> str:
    # The namespace of `r:id` differs between transitional and strict workbooks.
    return next(value for key, value in element.items() if key.endswith("}id"))


def _edit_sheet(sheet: Element, tables: list[Element], edit: TableEdit) -> None:
    """Apply `edit`. Row numbers are 1-based, and column indices are 0-based."""
    rows = _index_cells(sheet)
    used_cells = [item for _, cells in rows.values() for item in cells.items() if len(item[1])]
    # The reader's table starts at the first column that has a value.
    first_column = min(
        column
        for column, cell in used_cells
        if cell.findtext("{*}v") or cell.find("{*}is") is not None
    )
    ranges = [*sheet.iterfind("{*}mergeCells/{*}mergeCell"), *tables]
    range_ends = (xl_cell_to_rowcol(item.get("ref").rpartition(":")[2]) for item in ranges)
    range_columns = [column for row, column in range_ends if row + 1 >= edit.header_line]
    last_column = max([column for column, _ in used_cells] + range_columns)
    if last_column + edit.added_column_count >= _MAX_COLUMN_COUNT:
        raise LimitExceededError(f"the sheet uses all {_MAX_COLUMN_COUNT:,} columns of a workbook")

    def get_column(index: int) -> int:
        is_added = index >= edit.column_count
        return last_column + 1 + index - edit.column_count if is_added else first_column + index

    widths = dict.fromkeys(range(last_column + 1, last_column + 1 + edit.added_column_count), 10)
    for row_number, values in edit.cells.items():
        row, cells = rows[row_number]
        for index, text in values.items():
            column = get_column(index)
            cell = _write_cell(row, cells, column, text)
            if column in widths:
                widths[column] = min(max(widths[column], len(text) + 2), _MAX_COLUMN_WIDTH)
                last_header = cells.get(get_column(edit.column_count - 1))
                if row_number == edit.header_line and last_header is not None:
                    cell.set("s", last_header.get("s", "0"))
    for column, width in widths.items():
        _set_column_width(sheet, column, width)
    for dimension in sheet.iterfind("{*}dimension"):
        _extend_range(dimension, last_column + edit.added_column_count)
    # A filter or a table must include the new columns, or sorting would separate them.
    headers = {get_column(i): text for i, text in edit.cells.get(edit.header_line, {}).items()}
    for auto_filter in sheet.iterfind("{*}autoFilter"):
        _extend_range(auto_filter, last_column + edit.added_column_count)
    for table in tables:
        _update_table(table, edit.header_line, headers)


def _index_cells(sheet: Element) -> dict[int, tuple[Element, dict[int, Element]]]:
    """Return each row and its cells by column. Omitted `r` attributes are made explicit."""
    rows, row_number = {}, 0
    for row in sheet.iterfind("{*}sheetData/{*}row"):
        row_number = int(row.get("r", row_number + 1))
        row.set("r", str(row_number))
        cells, column = {}, -1
        for cell in row.iterfind("{*}c"):
            column = xl_cell_to_rowcol(cell.get("r"))[1] if cell.get("r") else column + 1
            cell.set("r", xl_rowcol_to_cell(row_number - 1, column))
            cells[column] = cell
        rows[row_number] = row, cells
    return rows


def _write_cell(row: Element, cells: dict[int, Element], column: int, text: str) -> Element:
    """Set a cell to `text` as an inline string, which is never evaluated as a formula."""
    if column not in cells:
        reference = xl_rowcol_to_cell(int(row.get("r")) - 1, column)
        cells[column] = _create_element(row, "c", r=reference)
        row.insert(sum(other < column for other in cells), cells[column])
        row.attrib.pop("spans", None)  # An optional hint, which no longer holds.
    cell = cells[column]
    del cell[:]
    cell.attrib.pop("t", None)
    if text:
        cell.set("t", "inlineStr")
        cell.append(_create_element(cell, "is"))
        cell[0].append(_create_element(cell, "t"))
        cell[0][0].text = _ILLEGAL_XML_CHARACTERS.sub("", text)
    return cell


def _set_column_width(sheet: Element, column: int, width: int) -> None:
    """Make `column` visible with `width`, splitting any `col` range that covers it."""
    columns = sheet.find("{*}cols")
    if columns is None:
        columns = _create_element(sheet, "cols")
        sheet.find("{*}sheetData").addprevious(columns)
    number = column + 1
    items = [_create_element(sheet, "col", min=number, max=number, width=width, customWidth=1)]
    for item in columns.iterfind("{*}col"):
        start, end = int(item.get("min")), int(item.get("max"))
        for low, high in ((start, min(end, number - 1)), (max(start, number + 1), end)):
            if low <= high:
                items.append(copy.copy(item))
                items[-1].attrib.update({"min": str(low), "max": str(high)})
    columns[:] = sorted(items, key=lambda item: int(item.get("min")))


def _extend_range(element: Element, last_column: int) -> None:
    """Move the right edge of the range in the `ref` attribute out to `last_column`."""
    corners = element.get("ref").split(":")
    row, column = xl_cell_to_rowcol(corners[-1])
    element.set("ref", f"{corners[0]}:{xl_rowcol_to_cell(row, max(column, last_column))}")


def _update_table(table: Element, header_line: int, headers: dict[int, str]) -> None:
    """Match a table's column names to the written `headers`, and append the adjacent ones."""
    top_row, first_column = xl_cell_to_rowcol(table.get("ref").partition(":")[0])
    if top_row + 1 != header_line or table.get("headerRowCount") == "0":
        return
    columns = table.find("{*}tableColumns")
    for column, name in sorted(headers.items()):
        index = column - first_column
        if 0 <= index < len(columns):
            columns[index].set("name", name)
        # Excel requires names that differ in more than case.
        elif index == len(columns) and all(item.get("name").lower() != name for item in columns):
            column_id = max(int(item.get("id")) for item in columns) + 1
            columns.append(_create_element(table, "tableColumn", id=column_id, name=name))
            columns.set("count", str(len(columns)))
            for element in (table, *table.iterfind("{*}autoFilter")):
                _extend_range(element, column)


def _create_element(sibling: Element, tag: str, **attributes: object) -> Element:
    """Return a new element in the namespace of `sibling`."""
    name = etree.QName(etree.QName(sibling).namespace, tag)
    return sibling.makeelement(name, {key: str(value) for key, value in attributes.items()})
