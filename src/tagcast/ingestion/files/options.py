"""User-specified settings for what a file leaves ambiguous."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from zoneinfo import ZoneInfo

from tagcast.ingestion.files.errors import ReadError

FIELDS = ("text", "user", "created_at", "id", "is_repost", "tags")


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading a file. An invalid value raises `ReadError`.

    Attributes:
        user: The author of posts that name none.
        columns: For any of `FIELDS`, its header or 1-based column number; "" reads no column.
        date_order: How to parse 03/04/2024, if no other date in the file disambiguates it.
        timezone: The IANA time zone of times that have none. Defaults to UTC.
        encoding: The encoding of a text file. Defaults to UTF-8, UTF-16 or UTF-32.
        sheet: The only sheet of a workbook to read.
    """

    user: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    date_order: Literal["day-first", "month-first"] | None = None
    timezone: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if unknown := [name for name in self.columns if name not in FIELDS]:
            raise ReadError(
                f"unknown field {unknown[0]!r}: the fields are {', '.join(FIELDS)}.",
                "columns",
                cli_hint="Give --column FIELD=HEADER, such as --column text=body.",
            )
        if self.date_order not in (None, "day-first", "month-first"):
            raise ReadError(
                f"unknown date order {self.date_order!r}: expected day-first or month-first.",
                "date_order",
            )
        try:
            ZoneInfo(self.timezone or "UTC")
        except (KeyError, ValueError, OSError):
            raise ReadError(
                f"unknown timezone {self.timezone!r}: expected a name such as Europe/Berlin.",
                "timezone",
            ) from None
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, ValueError):
            raise ReadError(
                f"unknown encoding {self.encoding!r}: expected a name such as utf-8 or cp1251.",
                "encoding",
            ) from None
