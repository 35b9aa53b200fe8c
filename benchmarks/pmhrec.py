"""PM-HRec's speed and size.

batch    a million drafts, from a file to a file, at twice the rate of `fasttext-tree`
scaling  4 million generated posts: linear build time, and under 620 MB to serve
"""

import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import polars as pl
from peers import Trial, run_benchmarks

from tagcast.ingestion.synthetic import Community
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.models.weights import Weights
from tagcast.storage.post_frames import create_post_frame
from tagcast.text.hashtags import split_post

DRAFT_COUNT = 1_000_000
WEEK_COUNT, SERVED_DRAFT_COUNT = 40, 20_000
COMMUNITY = Community(posts_per_period=100_000, authors=50_000, themes=100_000, rare_words=500_000)
WEIGHTS = Weights(ModelSettings())


def compare_batch_rate(trial: Trial) -> bool:
    trial.load_tagcast("pmhrec")
    peer = trial.train_peer("fasttext-tree")
    rows = [(post.user, " ".join(post.draft.split())) for post in trial.task.history]
    drafts = pl.DataFrame(rows, ["user", "text"], orient="row")
    drafts = drafts.sample(DRAFT_COUNT, with_replacement=True, seed=0)
    with tempfile.TemporaryDirectory() as directory:
        plain, table, out = (Path(directory, name) for name in ("in.txt", "in.csv", "out.csv"))
        drafts.write_csv(plain, include_header=False, separator="\t", quote_style="never")
        drafts.write_csv(table)

        start_time = time.perf_counter()
        with plain.open(encoding="utf-8") as lines, out.open("w", encoding="utf-8") as tagged:
            while chunk := [line.rstrip("\n") for line in islice(lines, 10_000)]:
                inputs = [peer.line(*line.split("\t", 1)) for line in chunk]
                for line, labels in zip(chunk, peer.model.predict(inputs, k=5)[0], strict=True):
                    print(line, *labels, file=tagged)
        peer_seconds = time.perf_counter() - start_time

        command = [sys.executable, "-m", "tagcast", "suggest", "--model", "pmhrec"]
        command += ["--batch", str(table), "--out", str(out), "--workspace", str(trial.workspace)]
        start_time = time.perf_counter()
        subprocess.run(command, check=True)
        tagcast_seconds = time.perf_counter() - start_time
    print(f"fasttext-tree, loaded: {peer_seconds:.1f} s; tagcast suggest: {tagcast_seconds:.1f} s")
    print(f"{peer_seconds / tagcast_seconds:.1f} times its rate")
    return 2 * tagcast_seconds <= peer_seconds


def generate_tagged_week(number: int) -> pl.DataFrame:
    """Every post gets a tag: those that had none take one of their words."""
    posts = COMMUNITY.generate_posts(number)
    text = pl.col("text")
    text = (
        pl.when(text.str.contains("#")).then(text).otherwise(text.str.replace(r"(\w+)\W*$", "#$1"))
    )
    return create_post_frame(posts.with_columns(text, is_repost=False))


def measure_build_costs(directory: Path) -> list[float]:
    """Return microseconds per post at each size, and save the largest state in `directory`."""
    posts, costs = pl.concat(map(generate_tagged_week, range(WEEK_COUNT))), []
    ModelState.build(WEIGHTS, posts[:1000], ["pmhrec"])
    for size in (len(posts) // 8, len(posts) // 2, len(posts)):
        start_time = time.perf_counter()
        state = ModelState.build(WEIGHTS, posts[:size], ["pmhrec"])
        seconds, interactions = time.perf_counter() - start_time, state.interactions
        costs.append(seconds / size * 1e6)
        print(
            f"{len(interactions.posts):10,} posts, {len(interactions.tags):8,} tags,"
            f" {len(interactions.words):8,} words: {seconds:.1f} s, {costs[-1]:.1f} µs a post",
            flush=True,
        )
    state.save(directory)
    COMMUNITY.generate_posts(WEEK_COUNT).head(SERVED_DRAFT_COUNT).write_parquet(
        directory / "drafts.parquet"
    )
    return costs


def measure_serving_memory(directory: Path) -> float:
    """Return the peak resident size in MB, including mapped files."""
    suggester = Suggester(ModelState.load(directory, WEIGHTS, ["pmhrec"]), "pmhrec")
    for user, text in pl.read_parquet(directory / "drafts.parquet")["user", "text"].iter_rows():
        suggester.suggest(split_post(text)[0], user)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure_scaling(_: Trial) -> bool:
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as executor,
    ):
        costs = executor.submit(measure_build_costs, Path(directory)).result()
        megabytes = executor.submit(measure_serving_memory, Path(directory)).result()
    print(f"serving {SERVED_DRAFT_COUNT:,} drafts: {megabytes:.0f} MB")
    return costs[-1] <= 1.3 * costs[0] and megabytes < 620


if __name__ == "__main__":
    run_benchmarks(__doc__, {"batch": compare_batch_rate, "scaling": measure_scaling})
