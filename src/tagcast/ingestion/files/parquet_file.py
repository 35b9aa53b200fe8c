"""Reads Parquet files in batches."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import polars as pl
import pyarrow.parquet as pq

from tagcast.ingestion.files import limits
from tagcast.ingestion.files.chunks import add_line_numbers
from tagcast.ingestion.files.members import Member, check_uncompressed_size


def is_parquet(member: Member) -> bool:
    """Return whether `member` starts with the Parquet signature."""
    return member.read_head(4) == b"PAR1"


@dataclass(frozen=True)
class ParquetTable:
    """A Parquet file as a `Table`. A struct field is a column, such as "user.screen_name"."""

    file: pq.ParquetFile
    headers: list[str]

    def iter_chunks(self, headers: Sequence[str], row_count: int) -> Iterator[pl.DataFrame]:
        """Implement `Table`. The line number of a row is its 1-based index."""
        stored_names = [
            name
            for name in self.file.schema_arrow.names
            if any(header == name or header.startswith(f"{name}.") for header in headers)
        ]
        start = 1
        for batch in self.file.iter_batches(row_count, columns=stored_names, use_threads=False):
            frame = _flatten_structs(pl.DataFrame(batch))[list(headers)]
            yield add_line_numbers(frame, range(start, start + len(batch)))
            start += len(batch)


@contextmanager
def open_parquet(member: Member) -> Iterator[ParquetTable]:
    """Open `member` as a table, after checking its uncompressed size."""
    with member.open() as stream:
        file = pq.ParquetFile(make_seekable(stream), pre_buffer=False, buffer_size=limits.MEGABYTE)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        check_uncompressed_size(size, size)
        empty_frame = _flatten_structs(pl.DataFrame(file.schema_arrow.empty_table()))
        yield ParquetTable(file, empty_frame.columns)


def make_seekable(stream: IO[bytes]) -> IO[bytes]:
    """Return `stream` if it is a file on disk, and otherwise an in-memory copy."""
    is_on_disk = isinstance(getattr(stream, "raw", None), io.FileIO)
    return stream if is_on_disk else io.BytesIO(stream.read())


def _flatten_structs(frame: pl.DataFrame) -> pl.DataFrame:
    while names := [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Struct)]:
        frame = frame.unnest(names, separator=".")
    return frame
