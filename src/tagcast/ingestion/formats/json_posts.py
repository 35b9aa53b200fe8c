"""Reads JSON files: a platform's records by their `RecordFormat`, and all others as a table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import polars as pl

from tagcast.ingestion.files import limits
from tagcast.ingestion.files.chunks import add_line_numbers
from tagcast.ingestion.files.column_mapping import TOOL_HEADERS, ColumnMapping, detect_columns
from tagcast.ingestion.files.context import ReadContext, ReadReport
from tagcast.ingestion.files.errors import (
    UNDECODABLE_REASON,
    NotPostsError,
    PrivateFileError,
    ReadError,
    create_encoding_error,
    create_missing_author_error,
)
from tagcast.ingestion.files.headers import (
    KNOWN_HEADERS,
    POST_TEXT_HEADERS,
    find_headers,
    get_base_name,
)
from tagcast.ingestion.files.json_file import (
    WRAPPER_KEYS,
    InvalidLine,
    encode_json,
    format_cell,
    is_json,
    iter_json_records,
    unwrap_records,
)
from tagcast.ingestion.files.members import Member, split_into_chunks
from tagcast.ingestion.files.table_posts import convert_chunk, map_post_columns
from tagcast.ingestion.files.times import infer_date_order
from tagcast.ingestion.formats.base import FileFormat, RecordFormat
from tagcast.ingestion.formats.privacy import find_private_prefix, is_private_record, may_be_private
from tagcast.ingestion.formats.rows import (
    MALFORMED,
    IncomingRow,
    Json,
    create_incoming_frame,
    create_malformed_row,
)

# Notices in an X API v1.1 stream, and the parts of a v2 page that has no posts.
_NOTICE_KEYS = frozenset({"limit", "delete", "meta", "errors", "includes", "data", "__twarc"})
_NOT_A_POST = "not a post"
_MAX_LISTED_KEYS = 40

# A flattened record of no known platform, with its line number.
GenericRecord = tuple[int, Json]


def create_file_format(record_formats: Sequence[RecordFormat]) -> FileFormat:
    """Return the JSON file format, which parses the records of `record_formats`."""

    def read_json(member: Member, context: ReadContext) -> Iterator[pl.DataFrame]:
        return _JsonReader(member, context, record_formats).iter_posts()

    return FileFormat("JSON", (".json", ".jsonl", ".ndjson"), is_json, read_json)


class _JsonReader:
    """Converts the output of `_RecordParser` to frames."""

    def __init__(
        self, member: Member, context: ReadContext, record_formats: Sequence[RecordFormat]
    ) -> None:
        self._member = member
        self._context = context
        self._record_formats = record_formats
        # The headers selected for the whole file; None until a generic record has been seen.
        self._file_headers: dict[str, str] | None = None
        self._mappings: dict[tuple[str, ...], ColumnMapping] = {}
        self._get_relevant_keys = lru_cache(maxsize=1024)(self._select_relevant_keys)

    def iter_posts(self) -> Iterator[pl.DataFrame]:
        context = self._context
        if self._member.read_head(11) == b"window.YTD.":
            # Direct messages and Circle posts have files of the same format.
            raise PrivateFileError(
                "only the posts of an X archive are read. Give the whole archive"
            )
        parser = _RecordParser(self._member, context, self._record_formats)
        get_date_order = cache(self._infer_date_order)
        for index, (rows, records) in enumerate(parser.iter_chunks()):
            for row in rows:
                if row.problem and parser.is_sensitive:
                    row.text = None
                elif not row.problem and not row.user:
                    row.user = context.handles.get(row.author_id or "") or context.options.user
            if index == 0 and not records:
                _check_first_rows(rows, parser.unrecognized_keys)
            frames = [
                convert_chunk(chunk, mapping, context, get_date_order)
                for mapping, chunk in self._create_tables(records)
            ]
            yield pl.concat([create_incoming_frame(rows), *frames]).sort(
                "line", maintain_order=True
            )

    def _infer_date_order(self) -> str:
        context = replace(self._context, report=ReadReport())  # This pass counts nothing.
        chunks = _RecordParser(self._member, context, self._record_formats).iter_chunks()
        tables = (table for _, records in chunks for table in self._create_tables(records))
        return infer_date_order(mapping.get_time_cells(chunk) for mapping, chunk in tables)

    def _create_tables(
        self, records: list[GenericRecord]
    ) -> Iterator[tuple[ColumnMapping, pl.DataFrame]]:
        """Yield one table per set of relevant keys, so that no record affects unlike ones."""
        if records and self._file_headers is None:
            sample = [record for _, record in records[: limits.SAMPLE_ROWS]]
            keys = dict.fromkeys(key for record in sample for key in record)
            self._file_headers = map_post_columns(
                _create_frame(sample, keys), self._context
            ).headers
        groups = defaultdict(list)
        for item in records:
            groups[self._get_relevant_keys(tuple(item[1]))].append(item)
        for relevant_keys, group in groups.items():
            group_records = [record for _, record in group]
            if relevant_keys not in self._mappings:
                sample_frame = _create_frame(group_records[: limits.SAMPLE_ROWS], relevant_keys)
                options = replace(self._context.options, columns=self._get_specified_columns())
                self._mappings[relevant_keys] = detect_columns(sample_frame, options)
            mapping = self._mappings[relevant_keys]
            frame = _create_frame(group_records, mapping.list_headers())
            yield mapping, add_line_numbers(frame, [line_number for line_number, _ in group])

    def _get_specified_columns(self) -> dict[str, str]:
        """Return `options.columns` with each name or number resolved to a key of the file."""
        headers = self._file_headers or {}
        return {field: headers.get(field, "") for field in self._context.options.columns}

    def _select_relevant_keys(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        relevant_keys = {key for field in KNOWN_HEADERS for key in find_headers(keys, field)}
        # These keys identify the tool that wrote the file.
        relevant_keys |= {"tags"}.union(*TOOL_HEADERS.values()).intersection(keys)
        return tuple(
            sorted(relevant_keys.union(filter(None, self._get_specified_columns().values())))
        )


class _RecordParser:
    """Splits a file into rows of known platforms and generic records, in one pass."""

    def __init__(
        self, member: Member, context: ReadContext, record_formats: Sequence[RecordFormat]
    ) -> None:
        self._member = member
        self._context = context
        self._record_formats = record_formats
        platform_keys = (key for format_ in record_formats for key in format_.wrapper_keys)
        self._wrapper_keys = (*platform_keys, *WRAPPER_KEYS)
        self._find_formats = lru_cache(maxsize=256)(self._select_formats)
        self._find_text_key = lru_cache(maxsize=256)(self._select_text_key)
        # Whether the file has shown that it can hold private posts.
        self.is_sensitive = False
        # The keys of the first object that was not a post.
        self.unrecognized_keys: list[str] = []

    def iter_chunks(self) -> Iterator[tuple[list[IncomingRow], list[GenericRecord]]]:
        for chunk in split_into_chunks(self._iter_items(), lambda item: item[2]):
            rows, records = [], []
            for line_number, item, _ in chunk:
                if isinstance(item, IncomingRow):
                    item.line = line_number
                    rows.append(item)
                else:
                    records.append((line_number, item))
            yield rows, records

    def _iter_items(self) -> Iterator[tuple[int, IncomingRow | Json, int]]:
        encoding, item_number = self._context.options.encoding, 0
        for line_number, value, size in iter_json_records(
            self._member, encoding, self._wrapper_keys
        ):
            for item in self._parse_value(value):
                item_number += 1
                if item is None:
                    self._context.report.private_count += 1
                else:
                    yield line_number or item_number, item, size
                    size = 0

    def _parse_value(self, value: Any) -> Sequence[IncomingRow | Json | None]:
        """Return a row per platform post, None per private post, and any other post flattened."""
        if isinstance(value, InvalidLine):
            return [_create_problem_row(value.reason, value.raw)]
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return [item for element in value for item in self._parse_value(element)]
        if not isinstance(value, dict):
            return [_create_problem_row(_NOT_A_POST, encode_json(value))]
        if is_private_record(value):
            self.is_sensitive = True
            return [None]
        for record_format in self._find_formats(tuple(value)):
            if record_format.matches(value):
                self.is_sensitive |= record_format.is_sensitive
                self._context.report.add_format(record_format.name)
                try:
                    return list(record_format.parse(value, self._context))
                except MALFORMED as error:
                    return [create_malformed_row(error)]
        return self._parse_generic_object(value)

    def _parse_generic_object(self, value: Json) -> Sequence[IncomingRow | Json | None]:
        if "source_platform" in value and isinstance(value.get("data"), dict):
            # Zeeschuimer's envelope of one post.
            return self._parse_value({"platform": value["source_platform"]} | value["data"])
        record = _flatten_record(value)
        text_key = self._find_text_key(tuple(record))
        is_post = text_key and _is_post_text_key(text_key)
        records = None if is_post else unwrap_records(value, self._wrapper_keys)
        if text_key and not (records and isinstance(records[0], dict)):
            self.is_sensitive |= "visibility" in record
            return [record]
        if records is not None:
            return self._parse_value(records) if records else []
        if "permalink" in record and find_headers(tuple(record), "created_at"):
            return [record]  # Instagram's API omits the caption of a post that has none.
        if value and value.keys() <= _NOTICE_KEYS and not _find_nested_records(record):
            return []
        nested_records = _find_nested_records(record)
        nested_keys = tuple(_flatten_record(nested_records[0])) if nested_records else ()
        if "text" in self._context.options.columns and self._find_text_key(nested_keys):
            return self._parse_value(nested_records)
        if not self.unrecognized_keys:
            scalar_keys = [key for key, cell in record.items() if not isinstance(cell, list)]
            self.unrecognized_keys = [*scalar_keys, *nested_keys]
        return [_create_problem_row(_NOT_A_POST, encode_json(value))]

    def _select_formats(self, keys: tuple[str, ...]) -> list[RecordFormat]:
        return [format_ for format_ in self._record_formats if set(keys).intersection(format_.keys)]

    def _select_text_key(self, keys: tuple[str, ...]) -> str | None:
        """Return the key of a record's text. A generic key, such as "title", needs a time too."""
        columns = self._context.options.columns
        for key in find_headers(keys, "text", columns):
            is_specific = "text" in columns or get_base_name(key) in (*POST_TEXT_HEADERS, "content")
            if is_specific or find_headers(keys, "created_at", columns):
                return key
        return None


@lru_cache(maxsize=256)
def _is_post_text_key(key: str) -> bool:
    return get_base_name(key) in POST_TEXT_HEADERS


def _check_first_rows(rows: list[IncomingRow], unrecognized_keys: list[str]) -> None:
    """Raise if the first chunk of a file has no valid row, or no row with an author."""
    valid_rows = [row for row in rows if not row.problem]
    if valid_rows:
        if not any(row.user or row.author_id for row in valid_rows):
            raise create_missing_author_error("the posts name no author")
    elif rows[0].problem == _NOT_A_POST:
        keys = ", ".join(repr(key[:60]) for key in unrecognized_keys[:_MAX_LISTED_KEYS])
        if not keys:
            raise NotPostsError("it holds no JSON object that could be a post")
        message = f"no record has a key for the text. The keys are {keys}"
        raise NotPostsError(message, "columns", "text", "Give --column text=KEY.")
    else:
        prefix = f"no record is a post. Line {rows[0].line}: "
        if rows[0].problem == UNDECODABLE_REASON:
            raise create_encoding_error(prefix)
        raise ReadError(f"{prefix}{rows[0].problem}")


def _find_nested_records(record: Json) -> list[Json]:
    """Return the longest array of objects in a flattened record, unless its key is private."""
    arrays = (
        cell
        for key, cell in record.items()
        if isinstance(cell, list) and cell and isinstance(cell[0], dict)
        if key != "errors" and not key.startswith("includes.") and not find_private_prefix(key)
    )
    return max(arrays, key=len, default=[])


def _flatten_record(record: Json) -> Json:
    if dict not in map(type, record.values()):
        return record
    flattened: Json = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flattened |= {f"{key}.{name}": cell for name, cell in _flatten_record(value).items()}
        else:
            flattened[key] = value
    return flattened


def _create_frame(records: list[Json], keys: Iterable[str]) -> pl.DataFrame:
    columns = {key: [format_cell(record.get(key)) for record in records] for key in keys}
    return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))


def _create_problem_row(reason: str, raw: str) -> IncomingRow:
    text = None if may_be_private(raw) else raw.strip()[: limits.MAX_RETAINED_SIZE]
    return IncomingRow(problem=reason, text=text)
