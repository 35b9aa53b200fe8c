"""Reads the records of JSON Lines files and of JSON documents in bounded memory."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import IO, Any

import ijson
from pydantic_core import from_json

from tagcast.ingestion.files import limits
from tagcast.ingestion.files.errors import (
    UNDECODABLE_REASON,
    NotPostsError,
    ReadError,
    create_encoding_error,
)
from tagcast.ingestion.files.members import (
    UNDECODABLE,
    Member,
    create_record_size_error,
    iter_lines,
)
from tagcast.ingestion.formats.rows import Json

# Keys under which a document of any origin lists its records.
WRAPPER_KEYS = ("statuses", "tweets", "posts", "items", "records", "results", "data")

_DEPTH_REASON = f"nested more than {limits.MAX_JSON_DEPTH} levels deep, the limit"
# The JavaScript assignment that precedes the JSON in the files of an X archive.
_ASSIGNMENT = re.compile(r"\s*(?:window\.|Grailbird\.|var )[\w.]+\s*=")
_ESCAPES = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)

encode_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


@dataclass(slots=True)
class InvalidLine:
    """A line of a JSON Lines file that cannot be parsed."""

    reason: str
    raw: str


# The line number (None in a document), the value, and its approximate size in characters.
JsonRecord = tuple[int | None, Any, int]


def is_json(member: Member) -> bool:
    """Return whether the name or the first characters of `member` indicate JSON."""
    suffixes = {suffix.lower() for suffix in member.name.suffixes[-2:]}
    with member.open_text(None) as stream:
        head = stream.read(4096)
    return bool(
        suffixes & {".json", ".jsonl", ".ndjson"}
        or _ASSIGNMENT.match(head)
        or re.match(r'\s*(\[\s*)?\{\s*"', head)
    )


def iter_json_records(
    member: Member, encoding: str | None = None, wrapper_keys: Collection[str] = WRAPPER_KEYS
) -> Iterator[JsonRecord]:
    """Yield each line of a JSON Lines file, each item of a top-level array, or the one document.

    An object too large to hold is streamed from its array under one of `wrapper_keys`.
    """
    with member.open_text(encoding) as stream:
        head = stream.read(limits.MAX_RECORD_SIZE + 1)
    assignment = _ASSIGNMENT.match(head)
    offset = assignment.end() if assignment else 0
    is_complete = len(head) <= limits.MAX_RECORD_SIZE
    if not head.strip() and is_complete:
        raise NotPostsError("the file is empty")
    if not assignment and not _is_document(head):
        del head
        with member.open_text(encoding) as stream:
            for line_number, line in enumerate(iter_lines(stream), 1):
                if not line.isspace() and line:
                    yield line_number, _parse_json(line), len(line)
        return
    # The in-memory parser is faster, and accepts the NaN that Python writes.
    value = _parse_json(head[offset:]) if is_complete else None
    if is_complete and not isinstance(value, InvalidLine):
        values = value if isinstance(value, list) else [value]
        yield from ((None, item, 0) for item in values)
        return
    with _wrap_parser_errors(value.reason if value else None):
        prefix = "item"
        if not head[offset:].lstrip().startswith("["):
            with member.open_text(encoding) as stream:
                prefix = _find_record_prefix(_LimitedStream(stream, offset), wrapper_keys)
        with member.open_text(encoding) as stream:
            limited = _LimitedStream(stream, offset)
            for item in ijson.items(ijson.parse(limited.iter_events()), prefix):
                size, limited.record_size = limited.record_size, 0
                yield None, item, size


def iter_json_events(member: Member) -> Iterator[tuple[str, str, Any]]:
    """Yield the `ijson.parse` events (prefix, event, value) of a document of any size."""
    with _wrap_parser_errors(), member.open_text(None) as stream:
        limited = _LimitedStream(stream, 0)
        for event in ijson.parse(limited.iter_events()):
            limited.record_size = 0
            yield event


def unwrap_records(value: Json, wrapper_keys: Collection[str] = WRAPPER_KEYS) -> list[Any] | None:
    """Return the records that `value` lists under a wrapper key or in a pandas orientation."""
    headers, rows = value.get("columns"), value.get("data")
    if isinstance(headers, list) and isinstance(rows, list):
        names = list(map(str, headers))
        return [
            dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in rows
        ]
    for key in wrapper_keys:
        if isinstance(value.get(key), list):
            return value[key]
    columns = list(value.values())
    if columns and all(isinstance(column, dict) for column in columns):
        if columns[0] and all(label.isdigit() for label in columns[0]):
            return [{name: value[name].get(label) for name in value} for label in columns[0]]
        if all(label.isdigit() for label in value):
            return columns
    return None


def format_cell(value: Any) -> str | None:
    """Return a JSON value as the text of a table cell; None for null and NaN."""
    if value is None or type(value) is str:
        return value
    if isinstance(value, list | dict):
        return encode_json(value)
    return None if value != value else str(value)  # Only NaN is unequal to itself.


def _is_document(head: str) -> bool:
    """Return whether one value spans the text, as opposed to one value per line."""
    lines = [match[0].rstrip() for match in islice(re.finditer(r"\S[^\r\n]*", head), 3)]
    if len(lines) < 2:
        return True
    if any(a[0] == b[0] == "{" and a[-1] == "}" for a, b in pairwise(lines)):
        return False
    first, second = lines[:2]
    opens_array = bool(re.match(r"\[\s*($|[{\[])", first)) or first[-1] == "["
    return opens_array or (first[0] == "{" and first[-1] != "}" and second[0] in '"}')


def _parse_json(text: str) -> Any:
    if UNDECODABLE in text:
        return InvalidLine(UNDECODABLE_REASON, text)
    try:
        return from_json(text, cache_strings="keys")
    except ValueError as error:
        # Platforms truncate text inside an emoji, which leaves a lone surrogate.
        repaired = _ESCAPES.sub(lambda match: "\\ufffd" if match[1] else match[0], text)
        if repaired != text:
            return _parse_json(repaired)
        if "recursion" in str(error):
            return InvalidLine(_DEPTH_REASON, text)
        detail = re.sub(r"line 1 (?=column)| at line 2 column 0", "", str(error))
        return InvalidLine(f"not valid JSON: {detail}", text)


@contextmanager
def _wrap_parser_errors(reason: str | None = None) -> Iterator[None]:
    """Replace ijson's error messages, which quote text that may be private."""
    try:
        yield
    except (ijson.JSONError, ArithmeticError, ValueError):
        raise ReadError(reason or "not valid JSON: it is corrupt or incomplete") from None


class _LimitedStream:
    """Input for ijson that enforces the record size and depth limits."""

    def __init__(self, stream: IO[str], offset: int) -> None:
        self._stream = stream
        self.record_size = 0  # The consumer resets it after each record.
        stream.read(offset)

    def read(self, size: int) -> bytes:
        text = self._stream.read(size)
        self.record_size += len(text)
        if self.record_size > limits.MAX_RECORD_SIZE:
            raise create_record_size_error("a record")
        if UNDECODABLE in text:
            raise create_encoding_error()
        return text.encode()

    def iter_events(self) -> Iterator[tuple[str, Any]]:
        depth = 0
        for event in ijson.basic_parse(self, multiple_values=True):
            if event[0] in ("start_map", "start_array"):
                depth += 1
                if depth > limits.MAX_JSON_DEPTH:
                    raise ReadError(_DEPTH_REASON)
            elif event[0] in ("end_map", "end_array"):
                depth -= 1
            yield event


def _find_record_prefix(stream: _LimitedStream, wrapper_keys: Collection[str]) -> str:
    """Return the ijson prefix of the records: "" if the first object fits in memory."""
    wrapper_key = None
    for prefix, event, _ in ijson.parse(stream.iter_events()):
        if prefix == "" and event not in ("start_map", "map_key"):
            break
        if event == "start_array" and prefix in wrapper_keys:
            wrapper_key = wrapper_key or prefix
        if wrapper_key and stream.record_size > limits.MAX_RECORD_SIZE // 2:
            return f"{wrapper_key}.item"
    return ""
