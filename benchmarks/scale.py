"""Time and peak memory of a cold `tagcast run` as a corpus is multiplied, and of quick commands.

    python benchmarks/scale.py CORPUS.parquet [--copies 1 10] [--rows N]

Each copy has its own hashtags, and each of its authors is split into 20. So ten copies of a corpus
of 350,000 posts by 500 authors are 3.5 million posts by about 100,000, with ten times the tags.
Time and memory should grow no faster than the posts, and the run should fit in 8 GB. `--help` and
`status` should take 0.5 s, a first `suggest` 2 s, and a run with nothing new 5 s.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

TAGCAST = Path(sys.executable).with_name("tagcast")
QUICK_COMMANDS = (["--help"], ["status"], ["suggest", "Clean water for every town"], ["run"])


def write_multiplied_corpus(corpus: Path, rows: int | None, copies: int, file: Path) -> None:
    import polars as pl

    posts = pl.read_parquet(corpus).sort("created_at").tail(rows or 1 << 31)
    part = pl.int_range(pl.len()).over("user") % 20
    multiplied = pl.concat(
        posts.with_columns(
            id=pl.format("{}-{}", "id", pl.lit(copy)),
            user=pl.format("{}_{}_{}", "user", pl.lit(copy), part),
            created_at=pl.col("created_at") + pl.duration(seconds=copy),
            text=pl.col("text").str.replace_all(r"#(\w+)", f"#${{1}}_{copy}"),
        )
        for copy in range(copies)
    )
    multiplied.write_parquet(file)
    print(f"{len(multiplied):,} posts by {multiplied['user'].n_unique():,} authors", flush=True)


def measure_command(arguments: list[str | Path], directory: Path) -> tuple[float, float]:
    """Return the wall time in seconds, and the peak RSS of the process tree in gigabytes."""
    start_time, peak = time.perf_counter(), 0
    process = psutil.Popen([TAGCAST, *arguments], cwd=directory, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            processes = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in processes))
            process.wait(0.2)
    if process.returncode:
        sys.exit(f"tagcast {arguments[0]} failed")
    return time.perf_counter() - start_time, peak / 1e9


def main(corpus: Path, copies: list[int], rows: int | None) -> None:
    for count in copies:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory, file = Path(temporary_directory), Path(temporary_directory, "posts.parquet")
            with multiprocessing.Pool(1) as pool:  # so that its memory is released
                pool.apply(write_multiplied_corpus, (corpus, rows, count, file))
            seconds, gigabytes = measure_command(["run", file], directory)
            print(f"  cold run: {seconds:.0f} s, {gigabytes:.1f} GB")
            for arguments in QUICK_COMMANDS:
                seconds = min(measure_command([*arguments], directory)[0] for _ in range(3))
                print(f"  then {arguments[0]}: {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--rows", type=int, help="use only the corpus's newest rows")
    main(**vars(parser.parse_args()))
