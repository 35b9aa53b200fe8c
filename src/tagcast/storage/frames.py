"""Bulk transfer of Polars frames to and from the database, without SQLAlchemy's row processing."""

from collections.abc import Iterator
from io import BytesIO
from itertools import chain, islice
from typing import Any

import polars as pl
import sqlalchemy as sa

from tagcast.storage.post_frames import TIME
from tagcast.storage.schema import UtcTime

CHUNK_ROW_COUNT = 50_000
# The number of rows in one driver call, which amortizes the cost of the call.
_ROWS_PER_CALL = 200


def read_chunks(connection: sa.Connection, query: sa.Select) -> Iterator[pl.DataFrame]:
    """Stream the result of `query` as one or more frames of at most `CHUNK_ROW_COUNT` rows."""
    return _iter_frames(connection, query.execution_options(yield_per=CHUNK_ROW_COUNT))


def read_frame(connection: sa.Connection, query: sa.Select) -> pl.DataFrame:
    """Return the result of `query`, whose columns must be text, integers, booleans or times."""
    return pl.concat(_iter_frames(connection, query))


def insert_frame(connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> None:
    """Insert the rows of `frame`, whose columns are a subset of the columns of `table`."""
    if frame.is_empty():
        return
    frame = frame.drop(column.name for column in frame if column.is_null().all())
    frame = frame.with_columns(pl.col(TIME, pl.Boolean).cast(pl.Int64))
    target = f"{table.name} ({', '.join(frame.columns)})"
    cursor: Any = connection.connection.cursor()
    if connection.dialect.name == "postgresql":
        buffer = BytesIO()
        frame.write_csv(buffer, include_header=False, quote_style="non_numeric")
        buffer.seek(0)
        cursor.copy_expert(f"COPY {target} FROM STDIN (FORMAT csv)", buffer, size=1 << 20)
        return
    values = list(chain.from_iterable(zip(*(column.to_list() for column in frame), strict=True)))
    row_placeholder = f"({','.join('?' * frame.width)})"
    values_per_call = _ROWS_PER_CALL * frame.width
    for start in range(0, len(values), values_per_call):
        parameters = values[start : start + values_per_call]
        placeholders = ",".join([row_placeholder] * (len(parameters) // frame.width))
        # An error rolls back the whole transaction, so SQLite needs no statement journal.
        cursor.execute(f"INSERT OR FAIL INTO {target} VALUES {placeholders}", parameters)


def split_tag_column(column_name: str) -> pl.Expr:
    """Split a column of space-separated tags into lists. Null stays null."""
    return pl.col(column_name).str.split(" ").list.filter(pl.element() != "")


def _iter_frames(connection: sa.Connection, query: sa.Select) -> Iterator[pl.DataFrame]:
    dtypes = {column.name: _get_polars_type(column.type) for column in query.selected_columns}
    with connection.execute(_disable_result_processing(query)) as result:
        rows, is_full = chain.from_iterable(result.partitions(_ROWS_PER_CALL)), True
        while is_full:
            # A flat list, because the garbage collector would repeatedly traverse row objects.
            values = list(chain.from_iterable(islice(rows, CHUNK_ROW_COUNT)))
            is_full = len(values) == CHUNK_ROW_COUNT * len(dtypes)
            yield pl.DataFrame(
                [
                    _create_series(name, dtype, values[index :: len(dtypes)])
                    for index, (name, dtype) in enumerate(dtypes.items())
                ]
            )


def _disable_result_processing(query: sa.Select) -> sa.Select:
    columns = [
        sa.type_coerce(column, sa.types.NullType()).label(column.name)
        for column in query.selected_columns
    ]
    return query.with_only_columns(*columns, maintain_column_froms=True)


def _create_series(name: str, dtype: pl.DataType, values: list) -> pl.Series:
    return pl.Series(name, values, pl.String if dtype == pl.String else pl.Int64).cast(dtype)


def _get_polars_type(sql_type: sa.types.TypeEngine) -> pl.DataType:
    if isinstance(sql_type, UtcTime):
        return TIME
    return {str: pl.String(), int: pl.Int64(), bool: pl.Boolean()}[sql_type.python_type]
