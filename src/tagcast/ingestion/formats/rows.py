"""One post as a reader parsed it, and the conversion of such rows to frames."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import polars as pl

from tagcast.storage.post_frames import INCOMING

Json = dict[str, Any]

# The exceptions that parsing a record of the wrong shape raises.
MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(slots=True)
class IncomingRow:
    """One row of `INCOMING`. It validates its types, so that one value cannot fail a frame."""

    id: str | None = None
    user: str | None = None
    author_id: str | None = None
    created_at: datetime | None = None
    edited_at: datetime | None = None
    text: str | None = None
    is_repost: bool | None = None
    extra_tags: list[str] = field(default_factory=list)
    tags: list[str] | None = None
    line: int | None = None
    problem: str | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(value, str | None) for value in (self.id, self.user, self.text)):
            raise TypeError("id, user or text is not a string")
        tags = [*self.extra_tags, *(self.tags or ())]
        if not all(isinstance(tag, str) for tag in tags):
            raise TypeError("a tag is not a string")
        # Platforms truncate text inside an emoji, and a frame cannot hold a lone surrogate.
        self.text = self.text and _SURROGATE.sub("\ufffd", self.text)
        if _SURROGATE.search("".join(filter(None, (self.id, self.user, self.author_id, *tags)))):
            raise ValueError("id, user, author_id or a tag contains a lone surrogate")


def create_incoming_frame(rows: Iterable[IncomingRow]) -> pl.DataFrame:
    """Return `rows` as an `INCOMING` frame."""
    rows = list(rows)
    columns = {name: [getattr(row, name) for row in rows] for name in INCOMING}
    return pl.DataFrame(columns, schema=INCOMING)


def parse_record_safely(
    parse: Callable[..., IncomingRow | None], record: Any, *arguments: Any
) -> IncomingRow | None:
    """Return `parse(record, *arguments)`, or `create_malformed_row` if `record` is malformed."""
    try:
        return parse(record, *arguments)
    except MALFORMED as error:
        return create_malformed_row(error)


def create_malformed_row(error: Exception) -> IncomingRow:
    """Return the problem row for a record that raised `error`. It has none of the content."""
    cause = f"{error} is missing" if isinstance(error, KeyError) else "a field is malformed"
    return IncomingRow(problem=f"unreadable post: {cause}")


def parse_platform_time(text: str | None) -> datetime | None:
    """Parse ISO 8601 or "Fri Feb 24 06:58:32 +0000 2023" to UTC. Return None for empty `text`."""
    if not text:
        return None
    if text[0].isdigit():
        time = datetime.fromisoformat(text.replace(" +", "+"))
    else:
        time = datetime.strptime(text, "%a %b %d %H:%M:%S %z %Y")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def parse_unix_time(seconds: float) -> datetime:
    """Convert seconds since 1970 to UTC. Raise `ValueError` or `OverflowError` if out of range."""
    try:
        return datetime.fromtimestamp(seconds, UTC)
    except OSError as error:
        raise ValueError(f"timestamp {seconds} is out of range") from error
