"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa

from tagcast.errors import TagcastError, TransientError
from tagcast.filesystem import restrict_to_owner
from tagcast.storage import migrations, schema

# How long a writer waits for another, which may be storing millions of posts.
_BUSY_TIMEOUT_SECONDS = 600
_MIGRATION_LOCK = int.from_bytes(b"tagcast")


class DatabaseUnavailableError(TransientError):
    """The database is unreachable, locked, full or corrupt."""


class Database:
    """A SQLite file, or the database at a URL. Opening it creates or upgrades the schema."""

    def __init__(self, location: Path | str) -> None:
        url = _parse_location(location)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.file = Path(url.database or "") if self.is_sqlite else None
        # Shown in messages, so it omits the password and the query, which can contain one.
        self.name = str(self.file or url.set(query={}))
        if self.file:
            _make_file_private(self.file)
        self.engine = (_create_sqlite_engine if self.is_sqlite else _create_postgres_engine)(url)
        self._upgrade_schema()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Open a transaction that reads one snapshot of the database, and blocks no writer."""
        with self.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Open the exclusive write transaction. It commits at exit, or rolls back on an error."""
        with self._begin_write() as connection:
            connection.execute(schema.state.update().values(changes=schema.state.c.changes + 1))
            yield connection

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Open a connection that raises `DatabaseUnavailableError` for operational errors."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise self._translate_error(error.orig or error) from None
        except self.engine.dialect.loaded_dbapi.Error as error:  # from bulk inserts
            raise self._translate_error(error) from None

    def compact(self) -> None:
        """Rewrite the database's files, so that they contain no deleted row."""
        with self.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("VACUUM")
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise DatabaseUnavailableError(
                        f"a reader of {self.name} blocks truncating its write-ahead log: try again"
                    )
            else:
                connection.execution_options(isolation_level="AUTOCOMMIT")
                # Not the whole database, which MLflow and Airflow may share.
                names = ", ".join(table.name for table in schema.metadata.sorted_tables)
                connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {names}")

    def close(self) -> None:
        """Close the pooled connections."""
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _begin_write(self) -> Iterator[sa.Connection]:
        with self.connect() as connection, connection.begin():
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _upgrade_schema(self) -> None:
        with self.read() as connection:
            if migrations.is_schema_current(connection):
                return
        with self._begin_write() as connection:
            if not self.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            migrations.upgrade_schema(connection)

    def _translate_error(self, error: BaseException) -> BaseException:
        driver = self.engine.dialect.loaded_dbapi
        code = getattr(error, "sqlite_errorname", None) or getattr(error, "pgcode", None) or ""
        cause = " ".join(str(error).partition("\n")[0].split())
        if code in ("SQLITE_FULL", "53100") or code.startswith("SQLITE_IOERR"):
            advice = "Its disk is full or failing: free some space, then try again."
        elif code in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            advice = "The file is corrupt: restore it from a backup."
        elif code.startswith("SQLITE_BUSY"):
            advice = "Another command is writing to it: try again when that is done."
        elif self.is_sqlite and isinstance(error, driver.OperationalError):
            advice = "Check that the file and its directory exist and can be written."
        elif isinstance(error, driver.OperationalError | driver.InterfaceError):
            advice = "Check that the server is running and that TAGCAST_DATABASE_URL is right."
        else:
            return error
        return DatabaseUnavailableError(f"cannot use the database {self.name} ({cause}). {advice}")


def create_values_subquery(
    connection: sa.Connection, values: Sequence[str] | Sequence[int]
) -> sa.Subquery:
    """Return a subquery with the column `value`, which binds all `values` as one parameter."""
    is_text = bool(values) and isinstance(values[0], str)
    if connection.dialect.name == "sqlite":
        json_table = sa.func.json_each(json.dumps(values)).table_valued("value")
        return sa.select(json_table.c.value).subquery()
    array = sa.literal(list(values), sa.ARRAY(sa.Text if is_text else sa.BigInteger))
    return sa.select(sa.func.unnest(array).label("value")).subquery()


def in_values(
    connection: sa.Connection, column: sa.ColumnElement[Any], values: Iterable[Any]
) -> sa.ColumnElement[bool]:
    """Return the condition `column IN values`, with no limit on the number of values."""
    value_list = list(values)
    return (
        column.in_(create_values_subquery(connection, value_list).select())
        if value_list
        else sa.false()
    )


def _parse_location(location: Path | str) -> sa.URL:
    if isinstance(location, Path):
        return sa.URL.create("sqlite", database=str(location.absolute()))
    with suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(location)
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg2")
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
    raise TagcastError(
        "TAGCAST_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/DATABASE "
        "or sqlite:///FILE"
    )


def _create_postgres_engine(url: sa.URL) -> sa.Engine:
    options = {"connect_timeout": 10, "client_encoding": "utf8", **url.query}
    return sa.create_engine(url, connect_args=options, pool_pre_ping=True, hide_parameters=True)


def _make_file_private(file: Path) -> None:
    """Restrict a SQLite database to its owner. New WAL files inherit its permissions."""
    # An existing file is not opened: closing it would release this process's SQLite locks.
    with suppress(OSError):
        file.touch(0o600, exist_ok=False)
    for suffix in ("", "-wal", "-shm"):
        restrict_to_owner(Path(f"{file}{suffix}"))


def _create_sqlite_engine(url: sa.URL) -> sa.Engine:
    # With no isolation level the driver leaves BEGIN to `read` and `write`.
    options = {"timeout": _BUSY_TIMEOUT_SECONDS, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=options, max_overflow=-1, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA page_size = 16384")
        # WAL mode is persistent, and setting it ignores the busy timeout. SQLITE_BUSY means that
        # another process is setting it.
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
        for pragma in (
            "synchronous = FULL",
            "cache_size = -131072",
            "journal_size_limit = 16777216",
        ):
            connection.execute(f"PRAGMA {pragma}")

    return engine
