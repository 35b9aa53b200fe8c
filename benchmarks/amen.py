"""AMEN's training time against its quality, and the time that it takes to answer.

    python benchmarks/amen.py [presets] [warm] [answers] [--posts FILE]

presets  `tuned` must reach the `paper` preset's Hits@5 in a quarter of that preset's training time.
warm     After three warm weeks, a period must take a third of a cold one, and be no worse.
answers  Microseconds to score 24 candidates, to rank every tag, and to observe a post.

FILE is Parquet, with `id`, `user`, `created_at`, `text` and `is_repost`; by default it is the
congress corpus under TAGCAST_REFERENCE_DATA. Hits@5 is live, on the file's last ten days. Times
are CPU times on one thread.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl
import torch

from tagcast.evaluation.experiments.tasks import (
    CREATED_AT,
    EvaluationTask,
    ExperimentConfig,
    create_amen_task,
)
from tagcast.evaluation.metrics import estimate_difference, estimate_hits_at_k
from tagcast.evaluation.settings import WindowSettings
from tagcast.evaluation.splits import split_by_time
from tagcast.models.amen.model import Amen
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.amen.training import train_amen
from tagcast.models.batch import Batch, Post, convert_to_posts
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.weights import Tensors, Weights
from tagcast.storage.post_frames import create_post_frame

SMALL_POST_COUNT = 10_000  # tagged posts; the paper preset would take an hour on all of congress
WARM_WEEK_COUNT = 3
CANDIDATE_COUNT = 24


class TrainingRun(NamedTuple):
    holdout: Tensors
    weights: Weights
    epochs: int
    seconds: float


def read_corpus(file: Path) -> pl.DataFrame:
    return create_post_frame(pl.read_parquet(file))


def create_task(posts: pl.DataFrame, max_posts: int | None = None) -> EvaluationTask:
    return create_amen_task(ExperimentConfig(posts, ModelSettings(), max_posts=max_posts))


def train_timed(
    posts: pl.DataFrame, settings: AmenSettings, warm_start: Tensors | None = None
) -> TrainingRun:
    splits, start_time = split_by_time(posts, WindowSettings()), time.process_time()
    holdout, final, curve = train_amen(splits.training, splits.tuning, settings, warm_start)
    weights = Weights(ModelSettings(amen=settings), amen=final)
    return TrainingRun(holdout, weights, len(curve), time.process_time() - start_time)


def evaluate_run(label: str, run: TrainingRun, task: EvaluationTask) -> pl.DataFrame:
    pairs = task.rank_test_pairs(ModelState.build(run.weights, task.history, ["amen"]), "amen", 5)
    hits = estimate_hits_at_k(pairs, "rank").estimate
    print(f"{label:<8}{run.epochs:>3} epochs{run.seconds:>8.1f} s   Hits@5 {hits:.3f}", flush=True)
    return pairs


def compare_presets(posts: pl.DataFrame) -> bool:
    task = create_task(posts, SMALL_POST_COUNT)
    print(task)
    paper = train_timed(task.history, AmenSettings(preset="paper"))
    tuned = train_timed(task.history, AmenSettings())
    paper_pairs, tuned_pairs = (
        evaluate_run("paper", paper, task),
        evaluate_run("tuned", tuned, task),
    )
    print(f"tuned takes {tuned.seconds / paper.seconds:.2f} of paper's time")
    is_as_good = (
        estimate_hits_at_k(tuned_pairs, "rank").estimate
        >= estimate_hits_at_k(paper_pairs, "rank").estimate
    )
    return is_as_good and tuned.seconds <= paper.seconds / 4


def compare_warm_start(posts: pl.DataFrame) -> bool:
    task, settings, warm_start = create_task(posts), AmenSettings(warm_share=0.25), None
    print(task)
    for weeks in range(WARM_WEEK_COUNT, -1, -1):
        history = task.history.filter(
            task.test["created_at"][0] - timedelta(weeks=weeks) > CREATED_AT
        )
        run = train_timed(history, settings, warm_start)
        warm_start = run.holdout
    cold = train_timed(task.history, settings)
    pairs = evaluate_run("warm", run, task).with_columns(
        cold=evaluate_run("cold", cold, task)["rank"]
    )
    gain, low, high = estimate_difference(pairs, "rank", "cold")
    print(
        f"warm takes {run.seconds / cold.seconds:.2f} of cold's time, "
        f"and gains {gain:+.3f} ({low:+.3f} to {high:+.3f})"
    )
    return high >= 0 and run.seconds <= cold.seconds / 3


def measure_latency(posts: pl.DataFrame) -> bool:
    task = create_task(posts)
    weights = train_timed(task.history, AmenSettings(epochs=1, max_posts=SMALL_POST_COUNT)).weights
    state = ModelState.build(weights, task.history, ["amen"])
    amen, interactions, test_posts = (
        cast(Amen, state.models["amen"]),
        state.interactions,
        convert_to_posts(task.test),
    )

    def encode_drafts(posts: Sequence[Post]) -> Batch:
        _, users, times, texts, *_ = zip(*posts, strict=True)
        return interactions.encode(texts, [()] * len(posts), users, np.array(times))

    def print_latency(label: str, call: Callable[[Any], object], inputs: Sequence[Any]) -> None:
        start_time = time.process_time()
        for item in inputs:
            call(item)
        microseconds = (time.process_time() - start_time) / len(test_posts) * 1e6
        print(f"{label:<30}{microseconds:>8.0f} µs a post")

    tags = (
        np.random.default_rng(0)
        .permutation(len(interactions.tags))[:CANDIDATE_COUNT]
        .astype(np.int32)
    )
    single_drafts, rows = (
        [encode_drafts([post]) for post in test_posts],
        np.tile(tags, (len(test_posts), 1)),
    )
    amen.recommend(single_drafts[0], 5)  # loads the compiled code
    print_latency("score, one draft", lambda draft: amen.score(draft, rows[:1]), single_drafts)
    print_latency(
        "score, in a batch", lambda batch: amen.score(batch, rows), [encode_drafts(test_posts)]
    )
    print_latency(
        f"rank all {len(interactions.tags):,} tags",
        lambda draft: amen.recommend(draft, 5),
        single_drafts,
    )
    print_latency(
        "observe, one post", amen.observe, [interactions.add([post]) for post in test_posts]
    )
    return True


def main() -> None:
    parts = {"presets": compare_presets, "warm": compare_warm_start, "answers": measure_latency}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--posts", type=Path, metavar="FILE")
    arguments, reference = parser.parse_args(), os.environ.get("TAGCAST_REFERENCE_DATA")
    if not parts.keys() >= set(arguments.parts):
        parser.error(f"choose from {', '.join(parts)}")
    if not arguments.posts and not reference:
        print("skipped: give --posts FILE, or set TAGCAST_REFERENCE_DATA")
        return
    torch.set_num_threads(1)
    posts = read_corpus(
        arguments.posts or Path(str(reference), "yardstick/corpora/congress.parquet")
    )
    train_timed(create_task(posts, 100).history, AmenSettings(epochs=1))  # loads the compiled code
    if failed := [name for name in arguments.parts or parts if not parts[name](posts)]:
        sys.exit(f"below the target: {', '.join(failed)}")


if __name__ == "__main__":
    main()
