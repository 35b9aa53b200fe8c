"""Rows per second and peak memory of `tagcast ingest`, `export` and `forget`, start-up included.

    python benchmarks/ingest.py [ROWS]

The target is 50,000 rows a second for a million rows, from Parquet and from CSV. With
TAGCAST_TEST_DATABASE_URL set, PostgreSQL is timed too, in a schema that is dropped afterwards.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import sqlalchemy as sa

TARGET_ROWS_PER_SECOND = 50_000
WEEK_COUNT = 50


def write_input_files(directory: Path, row_count: int) -> None:
    """Write `row_count` synthetic posts to posts.parquet and posts.csv in `directory`."""
    import polars as pl

    from tagcast.ingestion.synthetic import Community

    community = Community(
        row_count // WEEK_COUNT, authors=20_000, themes=20_000, rare_words=100_000
    )
    posts = community.generate_posts(0, WEEK_COUNT - 1).select(
        (pl.int_range(pl.len()) * 4097 + 1_700_000_000_000_000_001).cast(pl.String).alias("id"),
        *("user", "created_at", "text", "is_repost"),
    )
    posts.write_parquet(directory / "posts.parquet")
    posts.write_csv(directory / "posts.csv")


def measure_command(
    label: str, row_count: int, *arguments: object, database_url: str = ""
) -> float:
    """Run `tagcast` with `arguments`, print its time and memory, and return rows per second."""
    command = [sys.executable, "-m", "tagcast", *map(str, arguments), "--json"]
    start_time = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env={**os.environ, "TAGCAST_DATABASE_URL": database_url}
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    if status or (output and json.loads(output).get("rejected")):
        sys.exit(f"{label}: the command failed, or rejected rows")
    print(
        f"{label:<22}{row_count / seconds:>10,.0f} rows/s{seconds:>7.1f} s"
        f"{usage.ru_utime + usage.ru_stime:>7.1f} s CPU{usage.ru_maxrss / 1024:>7.0f} MB",
        flush=True,
    )
    return row_count / seconds


@contextmanager
def create_temporary_schema(server: str) -> Iterator[str]:
    """Yield the URL of a new schema in the PostgreSQL database `server`, and then drop it."""
    url, name = sa.make_url(server).set(drivername="postgresql+psycopg2"), f"bench_{uuid4().hex}"
    with sa.create_engine(url, isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {name}")
        try:
            scoped = url.update_query_dict({"options": f"-csearch_path={name}"})
            yield scoped.render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(f"DROP SCHEMA {name} CASCADE")


def main(row_count: int) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        # In a process of its own: a child's peak memory starts from its parent's.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_input_files, (directory, row_count))
        parquet, lines = directory / "posts.parquet", directory / "posts.jsonl"
        first, second, third, fourth = (f"--workspace={directory / name}" for name in "abcd")
        rates = [
            measure_command("Parquet", row_count, "ingest", parquet, first),
            measure_command("CSV", row_count, "ingest", directory / "posts.csv", second),
        ]
        measure_command("Parquet, given again", row_count, "ingest", parquet, first)
        measure_command("Export", row_count, "export", "--out", lines, first)
        with lines.open() as file:
            author = json.loads(file.readline())["user"]
        measure_command("Forget one author", row_count, "forget", "--user", author, first)
        measure_command("JSON Lines", row_count, "ingest", lines, third)
        if server := os.environ.get("TAGCAST_TEST_DATABASE_URL"):
            with create_temporary_schema(server) as url:
                measure_command(
                    "Parquet to PostgreSQL", row_count, "ingest", parquet, fourth, database_url=url
                )
    if row_count >= 1_000_000 and min(rates) < TARGET_ROWS_PER_SECOND:
        sys.exit(f"below the target of {TARGET_ROWS_PER_SECOND:,} rows a second")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
