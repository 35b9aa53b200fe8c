"""Converts the exceptions of the decoding libraries into errors that name the file."""

import csv
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import fastexcel
import polars as pl
import pyarrow as pa

from tagcast.errors import TagcastError
from tagcast.ingestion.files.errors import ReadError

_CORRUPT_FILE_ERRORS = (
    csv.Error,
    EOFError,
    fastexcel.FastExcelError,
    lzma.LZMAError,
    NotImplementedError,
    pa.ArrowException,
    pl.exceptions.PanicException,  # Its Parquet reader panics on some corrupt pages.
    pl.exceptions.PolarsError,
    tarfile.TarError,
    UnicodeError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def wrap_file_errors(file_name: object) -> Iterator[None]:
    """Prefix a `TagcastError` with `file_name`; raise `ReadError` for I/O and decoding errors."""
    try:
        yield
    except TagcastError as error:
        error.args = (f"{file_name}: {str(error).rstrip('.')}.",)
        raise
    except (OSError, *_CORRUPT_FILE_ERRORS) as error:
        first_line = str(error).partition("\n")[0][:200]
        cause = getattr(error, "strerror", None) or f"corrupt or incomplete ({first_line})"
        raise ReadError(f"{file_name}: {cause}.") from None
