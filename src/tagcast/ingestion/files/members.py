"""Opens files on disk, gzip streams, and members of zip and tar archives without extraction."""

import codecs
import gzip
import io
import json
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar

from tagcast.ingestion.files import limits
from tagcast.ingestion.files.errors import ReadError

T = TypeVar("T")

# Replaces undecodable bytes in decoded text, so that they invalidate only their own row.
UNDECODABLE = "\ufffd\uffff"

_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")


@dataclass(frozen=True)
class Member:
    """A file, on disk or in an archive, that can be opened repeatedly."""

    name: PurePosixPath
    opener: Callable[[], Any]

    @classmethod
    def from_path(cls, path: Path) -> "Member":
        """Return the member for the file at `path`."""
        return cls(PurePosixPath(path.as_posix()), partial(path.open, "rb"))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the content as a binary stream, decompressing gzip."""
        with self.opener() as stream:
            is_gzip = stream.peek(2).startswith(_GZIP_MAGIC)
            yield io.BufferedReader(_LimitedGzipReader(stream)) if is_gzip else stream

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[IO[str]]:
        """Open the content as text. If `encoding` is None, it must be a Unicode encoding."""
        encoding = encoding or json.detect_encoding(self.read_head(4))
        with self.open() as stream:
            yield io.TextIOWrapper(stream, encoding, _register_error_handler(), newline="")

    def read_head(self, size: int) -> bytes:
        """Return the first `size` bytes of the decompressed content."""
        with self.open() as stream:
            return stream.read(size)


@cache
def _register_error_handler() -> str:
    """Register the codec error handler that inserts `UNDECODABLE`, and return its name."""
    codecs.register_error("tagcast", lambda error: (UNDECODABLE, error.end))
    return "tagcast"


class _LimitedGzipReader(io.RawIOBase):
    def __init__(self, compressed: IO[bytes]) -> None:
        self._compressed = compressed
        self._uncompressed = gzip.GzipFile(fileobj=compressed, mode="rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count = self._uncompressed.readinto(buffer)
        check_uncompressed_size(self._uncompressed.tell(), self._compressed.tell())
        return byte_count


def check_uncompressed_size(size: int, compressed_size: int) -> None:
    """Raise `ReadError` if `size` bytes exceed the size or compression ratio limit."""
    if size > limits.MAX_UNCOMPRESSED_SIZE:
        gigabytes = limits.MAX_UNCOMPRESSED_SIZE // 2**30
        raise ReadError(f"the uncompressed size exceeds the limit of {gigabytes} GB")
    if size > max(limits.RATIO_CHECK_THRESHOLD, limits.MAX_COMPRESSION_RATIO * compressed_size):
        raise ReadError(
            f"it expands to more than {limits.MAX_COMPRESSION_RATIO} times its size, the limit. "
            "If you trust it, extract it first"
        )


def create_record_size_error(subject: str) -> ReadError:
    """Return the error for a line or record, named by `subject`, above `MAX_RECORD_SIZE`."""
    return ReadError(f"{subject} is longer than {limits.MAX_RECORD_SIZE // 2**20} MB, the limit")


def iter_lines(stream: IO[str]) -> Iterator[str]:
    """Yield the lines of `stream`, raising `ReadError` at one above `MAX_RECORD_SIZE`."""
    lines = iter(partial(stream.readline, limits.MAX_RECORD_SIZE + 1), "")
    for line_number, line in enumerate(lines, 1):
        if len(line) > limits.MAX_RECORD_SIZE:
            raise create_record_size_error(f"line {line_number}")
        # Concatenated files keep their byte order marks.
        yield line.removeprefix("\ufeff")


def split_into_chunks(items: Iterable[T], get_size: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield `items` in lists bounded by `CHUNK_ROWS` and, in total `get_size`, by `CHUNK_SIZE`."""
    chunk: list[T] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += get_size(item)
        if len(chunk) == limits.CHUNK_ROWS or size > limits.CHUNK_SIZE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def is_zip(member: Member) -> bool:
    """Return whether `member` starts with a zip signature."""
    return member.read_head(4) in _ZIP_MAGICS


@contextmanager
def open_archive(path: Path) -> Iterator[list[Member] | None]:
    """Yield the members of the zip or tar archive at `path`, or None for any other file."""
    with path.open("rb") as file:
        has_zip_magic = file.read(4) in _ZIP_MAGICS
    head = Member.from_path(path).read_head(512)
    if has_zip_magic and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            is_workbook = any(n == "mimetype" or n.startswith("xl/") for n in archive.namelist())
            yield None if is_workbook else _list_zip_members(archive)
    elif has_zip_magic:
        raise ReadError("the zip archive is corrupt or incomplete. Download it again")
    elif head[257:262] == b"ustar" and b"\0" in head:
        with tarfile.open(path) as tar:
            yield _list_tar_members(tar, path.stat().st_size)
    else:
        yield None


def _list_zip_members(archive: zipfile.ZipFile) -> list[Member]:
    def open_entry(entry: zipfile.ZipInfo) -> IO[bytes]:
        # `zipfile` never yields more than the size that an entry declares.
        check_uncompressed_size(entry.file_size, entry.compress_size)
        opened_entries.add(entry)
        check_uncompressed_size(
            sum(opened.file_size for opened in opened_entries),
            sum(opened.compress_size for opened in opened_entries),
        )
        if entry.flag_bits & 1:
            raise ReadError("the zip archive is password-protected. Extract it first")
        return archive.open(entry)

    opened_entries: set[zipfile.ZipInfo] = set()
    return [
        Member(PurePosixPath(entry.filename.replace("\\", "/")), partial(open_entry, entry))
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename)
        if not entry.is_dir()
    ]


def _list_tar_members(tar: tarfile.TarFile, compressed_size: int) -> list[Member]:
    members = []
    size = 0
    for entry in tar:
        size += entry.size + tarfile.BLOCKSIZE
        check_uncompressed_size(size, compressed_size)
        if entry.isfile():
            members.append(Member(PurePosixPath(entry.name), partial(tar.extractfile, entry)))
    return members
