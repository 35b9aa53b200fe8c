"""Buffers a file's checked rows on disk, so that reading the file blocks no other writer."""

import os
from collections.abc import Iterator
from hashlib import blake2b
from io import BytesIO
from typing import IO

import polars as pl

from tagcast.storage.post_frames import TIME, CheckedRows


class Spool:
    """An append-only sequence of `CheckedRows` in a temporary `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self.row_count = 0
        self._file = file
        self._frame_sizes: list[list[int]] = []
        self._hashes = [blake2b() for _ in CheckedRows._fields]

    @property
    def fingerprint(self) -> str:
        """A hash of the rows' values. It depends on neither chunk sizes nor the Polars version."""
        digests = b"".join(hash_.digest() for hash_ in self._hashes)
        return blake2b(digests, digest_size=16).hexdigest()

    def append(self, rows: CheckedRows) -> None:
        """Write `rows` at the end of the file."""
        self._file.seek(0, os.SEEK_END)
        self._frame_sizes.append([self._write_frame(frame) for frame in rows])
        for hash_, frame in zip(self._hashes, rows, strict=True):
            hash_.update(_serialize_rows(frame))
            self.row_count += frame.height

    def __iter__(self) -> Iterator[CheckedRows]:
        self._file.seek(0)
        for sizes in self._frame_sizes:
            yield CheckedRows(*(pl.read_ipc(self._file.read(size)) for size in sizes))

    def _write_frame(self, frame: pl.DataFrame) -> int:
        buffer = BytesIO()
        frame.write_ipc(buffer, compression="uncompressed")
        return self._file.write(buffer.getbuffer())


def _serialize_rows(frame: pl.DataFrame) -> bytes:
    """Encode each cell as "=", its text or integer value, and NUL. A null cell is only NUL."""
    frame = frame.with_columns(pl.col(TIME, pl.Boolean).cast(pl.Int64))
    cells = [pl.format("={}\0", pl.col(name)).fill_null("\0") for name in frame.columns]
    return frame.select(pl.concat_str(cells).str.join()).item().encode()
