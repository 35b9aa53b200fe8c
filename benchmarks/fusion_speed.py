"""Fusion's speed, beside its peers in the same run.

suggest   a `suggest` in a quarter of the median time of `neighbours`; batches at 10 times its rate;
          an `observe` no slower than a `suggest`
history   with ten times the posts, a suggestion takes at most twice as long, and the checkpoint
          is at most ten times as large
training  a cold `tagcast run` in `fasttext`'s training time, and the next week's in a quarter
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from peers import Trial, run_benchmarks

from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.workspace.paths import Workspace

BATCH_SIZE = 20_000
BLOCK_SIZE = 200


def measure_seconds(function: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def measure_live_latency(contenders: list[Any], posts: list[Any]) -> list[list[float]]:
    """Return each contender's median milliseconds to suggest for a post, and to observe it.

    They alternate in blocks, so that drift in the machine's speed affects them alike.
    """
    samples: list[list[tuple[float, float]]] = [[] for _ in contenders]
    for start in range(0, len(posts), BLOCK_SIZE):
        for contender, contender_samples in zip(contenders, samples, strict=True):
            for post in posts[start : start + BLOCK_SIZE]:
                seconds = measure_seconds(contender.suggest, post.user, post.draft, post.created_at)
                contender_samples.append((seconds, measure_seconds(contender.observe, post)))
    return (np.median(samples, axis=1) * 1e3).tolist()


def benchmark_suggest(trial: Trial) -> bool:
    posts, contenders = (
        trial.task.test,
        [trial.train_peer("neighbours"), trial.load_tagcast("fusion")],
    )
    (peer_ms, _), (suggest_ms, observe_ms) = measure_live_latency(contenders, posts)
    rows = [(post.draft, post.user, post.created_at) for post in posts]
    drafts = pl.DataFrame(rows, ["text", "user", "at"], orient="row")
    drafts = drafts.sample(BATCH_SIZE, with_replacement=True, seed=0)
    recommender = trial.load_tagcast("fusion").recommender
    batch_ms = measure_seconds(recommender.suggest_tags, drafts) * 1e3 / BATCH_SIZE
    print(f"neighbours  {peer_ms:.3f} ms")
    print(f"suggest     {suggest_ms:.3f} ms, {suggest_ms / peer_ms:.2f} of its time")
    print(f"batch       {batch_ms:.3f} ms a draft, {peer_ms / batch_ms:.1f} times its rate")
    print(f"observe     {observe_ms:.3f} ms, {observe_ms / suggest_ms:.2f} of a suggest")
    return suggest_ms <= peer_ms / 4 and batch_ms <= peer_ms / 10 and observe_ms <= suggest_ms


def benchmark_history(trial: Trial) -> bool:
    weights = trial.load_tagcast("fusion").recommender.state.weights
    posts = Workspace.open(trial.workspace).get_store().read_posts()
    results = []
    for history in (posts.tail(len(posts) // 10), posts):
        state = ModelState.build(weights, history, ["fusion"])
        suggest = Suggester(state, "fusion").suggest
        drafts = [(post.draft, post.user, 5, None, post.created_at) for post in trial.task.test]
        milliseconds = np.median([measure_seconds(suggest, *draft) for draft in drafts]) * 1e3
        with tempfile.TemporaryDirectory() as directory:
            state.save(Path(directory))
            megabytes = sum(file.stat().st_size for file in Path(directory).rglob("*")) / 1e6
        print(f"{len(history):8,} posts: {milliseconds:.3f} ms a suggestion, {megabytes:.0f} MB")
        results.append((milliseconds, megabytes))
    (short_ms, short_size), (long_ms, long_size) = results
    return bool(long_ms <= 2 * short_ms and long_size <= 10 * short_size)


def benchmark_training(trial: Trial) -> bool:
    peer_seconds = measure_seconds(trial.train_peer, "fasttext")
    print(f"fasttext     {peer_seconds:.0f} s", flush=True)
    posts, is_met = trial.task.table, True
    is_last_week = pl.col("created_at") > pl.col("created_at").max() - timedelta(days=7)
    with tempfile.TemporaryDirectory() as directory:
        file, workspace = Path(directory, "posts.parquet"), Path(directory, "workspace")
        command = [sys.executable, "-m", "tagcast", "run", file, "--workspace", workspace]
        for name, rows, target in (
            ("cold run", ~is_last_week, 1),
            ("next week", is_last_week, 0.25),
        ):
            posts.filter(rows).write_parquet(file)
            seconds = measure_seconds(subprocess.check_output, command)
            print(
                f"{name:12} {seconds:.0f} s, {seconds / peer_seconds:.2f} of its time", flush=True
            )
            is_met &= seconds <= target * peer_seconds
    return is_met


if __name__ == "__main__":
    run_benchmarks(
        __doc__,
        {
            "suggest": benchmark_suggest,
            "history": benchmark_history,
            "training": benchmark_training,
        },
    )
