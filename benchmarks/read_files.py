"""Throughput and peak memory of each file reader, on generated posts.

    python benchmarks/read_files.py [ROWS]

The baseline is one pass of `csv.reader` over the same posts. The benchmark fails if reading posts
from Parquet or CSV takes more CPU time, relative to the baseline, than `MAX_TIME_RATIOS`.
"""

import csv
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl

from tagcast.ingestion.files.reader import read_posts
from tagcast.ingestion.files.tables import read_table, write_table

MAX_TIME_RATIOS = {"posts.parquet": 4.0, "posts.csv": 6.0}
SENTENCE = "Clean water, safe roads and good schools for every family in the county: it’s time. "


def generate_files(directory: Path, row_count: int) -> int:
    n = pl.int_range(row_count, eager=True)
    posts = pl.DataFrame({"n": n}).select(
        id=(pl.col("n") * 4097 + 1_700_000_000_000_000_001).cast(pl.String),
        user=pl.format("user{}", pl.col("n") % 5000),
        created_at=pl.from_epoch(pl.col("n") * 30 + 1_700_000_000).dt.replace_time_zone("UTC"),
        text=pl.format(
            "{}{} {} #tag{}",
            pl.lit(SENTENCE * 2),
            pl.col("n").hash(),
            pl.when(pl.col("n") % 10 == 0).then(pl.lit("&amp;")).otherwise(pl.lit("and")),
            pl.col("n") % 20_000,
        ),
    )
    for suffix in ("parquet", "csv", "jsonl", "json"):
        write_table(posts, directory / f"posts.{suffix}")
    local_times = posts.with_columns(pl.col("created_at").dt.to_string("%m/%d/%Y %I:%M %p"))
    write_table(local_times, directory / "typed-dates.csv")
    write_table(posts.head(row_count // 10), directory / "posts.xlsx")
    return row_count


def count_csv_records(path: Path) -> int:
    with path.open(encoding="utf-8", newline="") as file:
        return sum(1 for _ in csv.reader(file))


def count_posts(path: Path) -> int:
    return sum(map(len, read_posts(path)))


def count_table_rows(path: Path) -> int:
    return len(read_table(path))


def copy_table(path: Path) -> int:
    table = read_table(path)
    write_table(table, path.with_stem("copy"))
    return len(table)


def measure_throughput(function: Callable[..., int], *arguments: object) -> tuple[float, float]:
    start = time.process_time()
    row_count = function(*arguments)
    rate = row_count / (time.process_time() - start)
    return rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(row_count: int) -> int:
    failure_count = 0
    processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as directory, processes:
        processes.apply(generate_files, (Path(directory), row_count))
        csv_path = Path(directory, "posts.csv")
        baseline_rate, _ = processes.apply(measure_throughput, (count_csv_records, csv_path))
        for path in sorted(Path(directory).iterdir()):
            max_ratio = MAX_TIME_RATIOS.get(path.name)
            functions = (count_posts, count_table_rows, copy_table) if max_ratio else (count_posts,)
            for function in functions:
                rate, peak_megabytes = processes.apply(measure_throughput, (function, path))
                ratio = baseline_rate / rate
                is_slow = function is count_posts and max_ratio is not None and ratio > max_ratio
                failure_count += is_slow
                print(
                    f"{path.name:16} {function.__name__:16} {rate:12,.0f} rows per CPU second "
                    f"{ratio:5.1f} x baseline {peak_megabytes:6.0f} MB {'too slow' * is_slow}"
                )
    return failure_count


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
