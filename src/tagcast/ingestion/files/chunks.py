"""The interface between the table formats and the code that converts their rows to posts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import polars as pl

# Columns added to every chunk: the line number, the reason if the row could not be split into
# cells, and the text of such a row.
LINE = "\0line"
PROBLEM = "\0problem"
RAW = "\0raw"


class Table(Protocol):
    """A table that can be read repeatedly from its first row."""

    @property
    def headers(self) -> list[str]: ...

    def iter_chunks(self, headers: Sequence[str], row_count: int) -> Iterator[pl.DataFrame]:
        """Yield the columns `headers`, `LINE`, `PROBLEM` and `RAW`, `row_count` rows at most."""


def create_frame(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Return a frame of `columns`. Unlike `pl.DataFrame(list)`, it preserves an empty name."""
    return pl.DataFrame({column.name: column for column in columns})


def create_null_column(row_count: int) -> pl.Series:
    """Return a String column of `row_count` nulls."""
    return pl.repeat(None, row_count, dtype=pl.String, eager=True)


def add_line_numbers(frame: pl.DataFrame, line_numbers: Iterable[int]) -> pl.DataFrame:
    """Return `frame` as a chunk in which no row has a problem."""
    null = pl.lit(None, pl.String)
    return frame.with_columns(
        pl.Series(LINE, line_numbers, pl.Int64), null.alias(PROBLEM), null.alias(RAW)
    )
