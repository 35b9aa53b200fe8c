import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tagcast.errors import TagcastError
from tagcast.storage import schema
from tagcast.storage.batches import list_batches
from tagcast.storage.database import DatabaseUnavailableError
from tagcast.storage.store import Store
from tests.storage.helpers import (
    create_frame,
    create_post,
    generate_week,
    get_row_counts,
    ingest_rows,
)


def start_python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", code, *arguments], text=True, **options)


def test_migrations_create_the_declared_tables(store):
    def is_declared(_, name, kind, *__):
        return kind != "table" or name in schema.metadata.tables

    with store.read() as connection:
        context = MigrationContext.configure(connection, opts={"include_object": is_declared})
        assert compare_metadata(context, schema.metadata) == []


def test_status_queries_import_no_polars_numpy_or_alembic(store, database_url):
    code = """
import sys
from tagcast.storage import batches, erasure, store
opened_store = store.Store(sys.argv[1])
opened_store.get_counts(), opened_store.get_state()
erasure.list_erasures(opened_store), batches.list_batches(opened_store)
sys.exit(" ".join({"polars", "alembic", "numpy"} & set(sys.modules)) or 0)
"""
    assert start_python(code, database_url).wait() == 0


def test_newer_schema_is_rejected(store, database_url):
    with store.write() as connection:
        connection.exec_driver_sql("UPDATE tagcast_version SET version_num = '9999'")
    with pytest.raises(TagcastError, match="newer tagcast"):
        Store(database_url)


def test_concurrent_processes_initialize_one_store(database_url):
    code = """
import sys, alembic.command
from tagcast.storage.store import Store
print(flush=True), sys.stdin.read(), print(Store(sys.argv[1]).get_state().store_id)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [start_python(code, database_url, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    ids = {process.stdout.read() for process in processes}
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(ids) == 1


def test_polling_reader_misses_no_post_of_concurrent_writers(ingestor, store):
    def write_posts(writer):
        for index in range(8):
            ingestor.add_live_posts(
                create_frame([create_post(f"{writer}-{index}", user=f"user{index}")])
            )

    seen, revision = [], 0
    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write_posts, writer) for writer in range(3)]
        while not all(item.done() for item in writers) or revision < store.get_revision():
            latest = store.get_revision()
            seen += store.read_posts(revision, latest)["id"].to_list()
            revision = latest
    assert [item.exception() for item in writers] == [None] * 3
    assert sorted(seen) == sorted(f"{writer}-{index}" for writer in range(3) for index in range(8))
    assert store.get_counts().authors == 8


def test_killed_ingest_stores_nothing_and_releases_the_lock(ingestor, store, database_url):
    code = """
import os, signal, sys
from tagcast.ingestion import ingestor as ingestor
from tagcast.storage import store
from tests.storage.helpers import ingest_rows, generate_week
ingestor._import_great_expectations = lambda: None
ingestor.check_batch = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
ingest_rows(ingestor.Ingestor(store.Store(sys.argv[1])), *generate_week(0))
"""
    assert start_python(code, database_url).wait() == -signal.SIGKILL
    assert (store.get_counts().posts, store.get_revision(), list_batches(store)) == (0, 0, [])
    assert get_row_counts(ingest_rows(ingestor, *generate_week(0))) == (300, 0, 0, 0)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_full_disk_raises_a_clear_error_and_loses_nothing(ingestor, store):
    ingest_rows(ingestor, create_post("1"))
    with store.connect() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")  # no more than it has
    with pytest.raises(DatabaseUnavailableError, match="disk is full"):
        ingest_rows(ingestor, *generate_week(0, 2000))
    store.close()
    assert store.get_counts().posts == 1
    assert ingest_rows(ingestor, *generate_week(0)).added == 300


def test_corrupt_file_raises_a_clear_error(tmp_path):
    (tmp_path / "posts.db").write_text("not a database " * 100)
    with pytest.raises(DatabaseUnavailableError, match="corrupt"):
        Store(tmp_path / "posts.db")


def test_unreachable_server_raises_an_error_without_the_password(tmp_path):
    with pytest.raises(DatabaseUnavailableError, match="server is running") as error:
        Store(f"postgresql://ana:hunter2@/posts?host={tmp_path}&password=hunter2")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("url", ["mysql://ana:hunter2@host/db", "hunter2", "sqlite://"])
def test_unsupported_urls_are_rejected(url):
    with pytest.raises(TagcastError, match="must look like") as error:
        Store(url)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_lost_connection_raises_a_clear_error_and_the_store_recovers(ingestor, store):
    with pytest.raises(DatabaseUnavailableError), store.write() as connection:
        backend = connection.scalar(sa.select(sa.func.pg_backend_pid()))
        with store.connect() as other:
            other.execute(sa.select(sa.func.pg_terminate_backend(backend, 5000)))
        ingestor.stage_page(connection, "crawl", create_frame([create_post("1")]))
    assert ingest_rows(ingestor, create_post("1")).added == 1


def test_sqlite_files_are_readable_by_their_owner_only(tmp_path):
    for _ in range(2):  # a new database, then an existing one that others can read
        with Store(tmp_path / "posts.db") as store, store.write():
            modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
        assert modes == dict.fromkeys(["posts.db", "posts.db-wal", "posts.db-shm"], 0o600)
        (tmp_path / "posts.db").chmod(0o644)
