"""The three types of format that `registry` lists: files, JSON records and account downloads."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from tagcast.ingestion.files.context import ReadContext
from tagcast.ingestion.files.failures import wrap_file_errors
from tagcast.ingestion.files.json_file import iter_json_records
from tagcast.ingestion.files.members import Member
from tagcast.ingestion.formats.rows import IncomingRow, Json


@dataclass(frozen=True)
class FileFormat:
    """A file type, detected by content.

    Attributes:
        suffixes: In a directory or archive, only files with a registered suffix are opened.
        read: Yields the public posts of a file as `INCOMING` frames.
    """

    name: str
    suffixes: tuple[str, ...]
    matches: Callable[[Member], bool]
    read: Callable[[Member, ReadContext], Iterable[pl.DataFrame]]


@dataclass(frozen=True)
class RecordFormat:
    """A platform's JSON record, in a file of any name.

    Attributes:
        keys: `matches` is called only for a record that has one of these keys.
        parse: Returns a row for each post in the record, and None for each private one. It may
            raise any of `MALFORMED`.
        wrapper_keys: Keys under which a document lists such records.
        is_sensitive: Whether records can be private. If so, the text of the file's invalid lines
            is kept out of the quarantine.
    """

    name: str
    keys: tuple[str, ...]
    matches: Callable[[Json], bool]
    parse: Callable[[Json, ReadContext], Iterable[IncomingRow | None]]
    wrapper_keys: tuple[str, ...] = ()
    is_sensitive: bool = False


@dataclass(frozen=True)
class Owner:
    """The account of a download. `ReadOptions.user` overrides a display name, not a handle."""

    name: str
    author_id: str | None = None
    is_display_name: bool = False
    is_private: bool = False


@dataclass(frozen=True)
class DownloadFormat:
    """A platform's account download: a zip archive or a directory.

    The patterns match the end of a path. What precedes the match is the download's root.

    Attributes:
        post_pattern: The files of public posts. Only these and the owner's profile are opened.
        marker_pattern: Other files, which identify a download even if it has no post file.
        signature: A pattern that occurs near the start of a post file, if its name is ambiguous.
        select_members: Filters the post files, if the download has the same posts twice.
        read: Yields the rows of the download. By default, each post file is read by its
            `FileFormat`, with the owner as the author.
        missing_posts_advice: What to do if the download has no post file.
    """

    name: str
    post_pattern: str
    marker_pattern: str | None = None
    signature: bytes | None = None
    find_owner: Callable[["Download"], Owner | None] = lambda download: None
    select_members: Callable[[list[Member]], list[Member]] = list
    read: Callable[["Download", ReadContext], Iterable[IncomingRow]] | None = None
    missing_posts_advice: str = "Request a download that includes posts"


@dataclass(frozen=True)
class Download:
    """One account download that was found in an archive or on disk.

    Attributes:
        name: The name of its root directory or archive.
        glob: Returns the files that match a glob pattern, relative to the root.
    """

    format: DownloadFormat
    name: str
    post_members: list[Member]
    glob: Callable[[str], list[Member]]

    def iter_records(self, *glob_patterns: str, name_pattern: str = ".*") -> Iterator[Json]:
        """Yield the JSON objects of the files that match a glob pattern and `name_pattern`."""
        for member in (member for pattern in glob_patterns for member in self.glob(pattern)):
            if re.fullmatch(name_pattern, member.name.name):
                with wrap_file_errors(member.name.name):
                    values = (value for _, value, _ in iter_json_records(member))
                    yield from (value for value in values if isinstance(value, dict))
