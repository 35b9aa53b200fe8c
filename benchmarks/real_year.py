"""Replays a corpus's last weeks through `tagcast run`, with default parameters.

    python benchmarks/real_year.py CORPUS.parquet [--weeks 20] [--accounts 3]

Each week is scored live, before any training on it, by the champion and by the first release, which
is never retrained but learns every post. With --accounts, that many accounts are chosen by a fixed
seed, and each one's archive arrives four weeks after the last. Validation should hold no week.
"""

import argparse
import tempfile
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

import polars as pl

from tagcast.evaluation.metrics import estimate_difference, is_hit
from tagcast.evaluation.replay import replay_posts
from tagcast.models.state import ModelState
from tagcast.pipeline import runner
from tagcast.releases.loading import load_state
from tagcast.releases.records import Decision, Release
from tagcast.services import production
from tagcast.services.batches import accept_batch
from tagcast.services.ingest import ingest_files
from tagcast.workspace.paths import Workspace

TIME, WEEK = pl.col("created_at"), timedelta(days=7)
WEEKS_BETWEEN_ACCOUNTS = 4


def choose_accounts(posts: pl.DataFrame, start: pl.Expr, count: int) -> list[str]:
    """Return `count` accounts with 50 tagged originals before the replay, and 20 in it."""
    tagged = posts.filter(~pl.col("is_repost"), pl.col("text").str.contains("#"))
    sizes = tagged.group_by("user").agg(old=(start > TIME).sum(), new=(start <= TIME).sum())
    active = sizes.filter(pl.col("old") >= 50, pl.col("new") >= 20)["user"].sort()
    return active.sample(count, seed=0).to_list()


class WeeklyReplay:
    """A workspace that receives a corpus week by week."""

    def __init__(self, directory: Path) -> None:
        self.workspace, self._file = (
            Workspace.ensure(directory / "workspace"),
            directory / "new.parquet",
        )
        self.held: list[str] = []

    def ingest(self, posts: pl.DataFrame) -> pl.DataFrame:
        """Ingest `posts`, and return the tagged originals among them as stored."""
        store = self.workspace.get_store()
        revision = store.get_revision()
        if len(posts):
            posts.write_parquet(self._file)
            for batch in ingest_files(self.workspace, [self._file]).held:
                self.held.append(batch.format_summary())
                accept_batch(self.workspace, batch.id)
        return store.read_posts(after=revision, tagged=True)

    def retrain(self) -> Decision:
        runner.run_pipeline(self.workspace)
        return production.promote(self.workspace)

    def load_champion(self) -> tuple[Release, ModelState]:
        release = self.workspace.get_decision_log().get_champion()
        return release, load_state(self.workspace.get_artifact_store(), release, [release.best])

    def get_disk_megabytes(self) -> float:
        stats = (file.lstat() for file in self.workspace.root.rglob("*"))
        return sum({stat.st_ino: stat.st_size for stat in stats}.values()) / 1e6  # links count once


def main(corpus: Path, weeks: int, accounts: int | None, directory: Path) -> None:
    posts = pl.read_parquet(corpus)
    start = posts["created_at"].max() + timedelta(seconds=1) - weeks * WEEK
    users = posts["user"].unique().to_list()
    pending_accounts = choose_accounts(posts, pl.lit(start), accounts) if accounts else []
    if pending_accounts:
        users = [pending_accounts.pop(0)]

    replay = WeeklyReplay(directory)
    replay.ingest(posts.filter(pl.col("user").is_in(users), start > TIME))
    replay.retrain()
    first, never = replay.load_champion()
    scored, verdicts = [], Counter[str]()
    print("week  pairs  gated  never  verdict    release  best     seconds  disk MB")
    for week in range(weeks):
        begin, (release, gated) = start + week * WEEK, replay.load_champion()
        if pending_accounts and week and week % WEEKS_BETWEEN_ACCOUNTS == 0:
            users.append(pending_accounts.pop(0))
            archive = replay.ingest(posts.filter(pl.col("user") == users[-1], begin > TIME))
            for state in (gated, never):
                state.observe(archive)
        within = TIME.is_between(begin, begin + WEEK, closed="left")
        new = replay.ingest(posts.filter(pl.col("user").is_in(users), within))
        pairs = replay_posts(gated, new, [release.best]).rename({release.best: "gated"})
        pairs = pairs.with_columns(never=replay_posts(never, new, [first.best])[first.best])
        scored.append(pairs)

        start_time = time.perf_counter()
        decision = replay.retrain()
        verdicts[decision.verdict] += 1
        now = replay.workspace.get_decision_log().get_champion()
        gated_rate, static_rate = (
            pairs.select(is_hit("gated").mean(), is_hit("never").mean()).fill_null(0).row(0)
        )
        print(
            f"{week + 1:4}{len(pairs):7}{gated_rate:7.3f}{static_rate:7.3f}  {decision.verdict:11}"
            f"{now.version:7}  {now.best:8}{time.perf_counter() - start_time:8.0f}"
            f"{replay.get_disk_megabytes():9.0f}  {decision.reason}",
            flush=True,
        )

    pairs = pl.concat(scored)
    gated_rate, static_rate = pairs.select(is_hit("gated").mean(), is_hit("never").mean()).row(0)
    gain = estimate_difference(pairs, "gated", "never")
    print(f"Verdicts: {dict(verdicts)}. Batches held: {len(replay.held)}.", *replay.held, sep="\n")
    print(
        f"Live Hits@5 on {len(pairs):,} pairs: gated {gated_rate:.3f}, "
        f"never retrained {static_rate:.3f} "
        f"({gain.estimate:+.3f}, from {gain.low:+.3f} to {gain.high:+.3f})."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--weeks", type=int, default=20)
    parser.add_argument("--accounts", type=int)
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(**vars(parser.parse_args()), directory=Path(temporary_directory))
