"""Scores each live post once, with the releases that were in production when it was stored.

A decision's weights and checkpoints were built from the store up to its newest checkpoint's
revision, so they have not observed any post that was first stored after that revision.
"""

import zlib
from contextlib import suppress
from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from tagcast.evaluation.metrics import is_hit
from tagcast.evaluation.replay import replay_posts
from tagcast.models.manifest import StaleCheckpointError
from tagcast.models.state import ModelState
from tagcast.monitoring.tables import COUNT_COLUMNS, KEY_COLUMNS, aggregates_table, progress_table
from tagcast.releases.artifacts import CorruptArtifactError
from tagcast.releases.checkpoints import read_state_posts
from tagcast.releases.loading import load_state, load_weights
from tagcast.releases.records import Decision, Release
from tagcast.storage.frames import insert_frame
from tagcast.storage.store import Store
from tagcast.text.hashtags import normalize_tag
from tagcast.workspace.paths import Workspace

# Authors are hashed into groups: the statistics need clusters, but no identities.
AUTHOR_GROUP_COUNT = 64
BASELINE_MODEL = "recent"


@dataclass
class ScoringCounts:
    """Counts of live original posts.

    Attributes:
        skipped: Posts on which no release can be tested: there was no champion, they are dated
            within its training data, or its weights have been deleted.
    """

    scored: int = 0
    skipped: int = 0


def score_new_posts(workspace: Workspace, max_revision: int, counts: ScoringCounts) -> None:
    """Score the unscored live posts up to the store revision `max_revision`.

    Args:
        counts: Incremented after each commit, so that it is correct if a later step raises.
    """
    store, history = workspace.get_store(), workspace.get_decision_log().list_decisions()
    with store.connect() as connection:
        start = connection.execute(sa.select(progress_table.c.scored_upto)).scalar_one()
    for end, decision in _list_production_ranges(history, max_revision):
        if end <= start:
            continue
        posts = store.read_live_posts(start, end).filter(~pl.col("is_repost"))
        aggregates = pl.DataFrame()
        if decision and (champion := decision.champion):
            try:
                aggregates = _compute_aggregates(
                    workspace, champion, decision.previous, posts, start
                )
            except CorruptArtifactError:
                if history[-1].champion and history[-1].champion.version == champion.version:
                    raise
        if not _commit_aggregates(store, aggregates, start, end):
            return
        scored_count = int(aggregates["posts"].sum()) if len(aggregates) else 0
        counts.scored += scored_count
        counts.skipped += len(posts) - scored_count
        start = end


def _list_production_ranges(
    history: list[Decision], max_revision: int
) -> list[tuple[int, Decision | None]]:
    """Return (last revision served, decision) pairs. The decision is None before any release."""
    ranges: list[tuple[int, Decision | None]] = []
    active_decision = None
    for decision in history:
        if decision.champion:
            start = max(release.revision for release in decision.releases)
            ranges.append((min(start, max_revision), active_decision))
            active_decision = decision
    return [*ranges, (max_revision, active_decision)]


def _commit_aggregates(store: Store, aggregates: pl.DataFrame, start: int, end: int) -> bool:
    """Store `aggregates` and advance the progress from `start` to `end`, in one transaction.

    Returns:
        False if a monitor on another host has already advanced it.
    """
    update = progress_table.update().where(progress_table.c.scored_upto == start)
    with store.write() as connection:
        if not connection.execute(update.values(scored_upto=end)).rowcount:
            return False
        insert_frame(connection, aggregates_table, aggregates)
    return True


def _compute_aggregates(
    workspace: Workspace,
    champion: Release,
    previous: Release | None,
    posts: pl.DataFrame,
    revision: int,
) -> pl.DataFrame:
    """Replay `posts` from the model state at `revision`, and return rows of `aggregates_table`."""
    learned_until = max(release.learned_until for release in (champion, previous) if release)
    posts = posts.filter(pl.col("created_at") > learned_until)
    if posts.is_empty():
        return pl.DataFrame()
    pairs = _replay_release(workspace, champion, posts, revision, BASELINE_MODEL)
    previous_ranks = pairs["best"]
    if previous:
        try:
            previous_ranks = _replay_release(workspace, previous, posts, revision)["best"]
        except CorruptArtifactError:
            previous = None
    post_counts = (
        pairs.with_columns(previous=previous_ranks)
        .group_by("id", "user")
        .agg(
            pairs=pl.len(),
            new_tags=(pl.col("tag_uses") == 0).sum(),
            champion_hits=is_hit("best").sum(),
            previous_hits=is_hit("previous").sum(),
            baseline_hits=is_hit(BASELINE_MODEL).sum(),
            previous_differs=(is_hit("previous") != is_hit("best")).sum(),
            baseline_differs=(is_hit(BASELINE_MODEL) != is_hit("best")).sum(),
        )
    )
    author_groups = {
        user: zlib.crc32(user.encode()) % AUTHOR_GROUP_COUNT for user in posts["user"].unique()
    }
    is_accepted = map(_contains_shown_tag, posts["shown"].to_list(), posts["tags"].to_list())
    post_keys = posts.select(
        "id",
        "user",
        day=pl.col("created_at").dt.truncate("1d"),
        release=champion.version,
        previous=pl.lit(previous.version if previous else None, pl.Int64),
        author_group=pl.col("user").replace_strict(author_groups),
        assisted=pl.col("shown").list.len().fill_null(0) > 0,
        posts=1,
        accepted=pl.Series(is_accepted),
    )
    rows = post_keys.join(post_counts, on=["id", "user"], how="left")
    return rows.group_by(KEY_COLUMNS).agg(pl.col(COUNT_COLUMNS).sum().cast(pl.Int64))


def _contains_shown_tag(shown_tags: list[str] | None, tags: list[str]) -> bool:
    return not set(map(normalize_tag, shown_tags or ())).isdisjoint(map(normalize_tag, tags))


def _replay_release(
    workspace: Workspace, release: Release, posts: pl.DataFrame, revision: int, *other_models: str
) -> pl.DataFrame:
    """Return the pairs of `replay_posts`, with the ranks of the release's best model in `best`."""
    models = list(dict.fromkeys([release.best, *other_models]))
    state = _load_state_at(workspace, release, models, revision)
    return replay_posts(state, posts, models, period=release.period).with_columns(best=release.best)


def _load_state_at(
    workspace: Workspace, release: Release, models: list[str], revision: int
) -> ModelState:
    """Return the model state at `revision`.

    It is rebuilt if the checkpoint is unusable, is newer, or contains posts that were removed.
    """
    store, artifacts = workspace.get_store(), workspace.get_artifact_store()
    if store.get_state().removed_at <= release.revision <= revision:
        with suppress(CorruptArtifactError, StaleCheckpointError):
            state = load_state(artifacts, release, models)
            state.observe(store.read_posts(after=release.revision, upto=revision))
            return state
    weights = load_weights(artifacts, release)
    return ModelState.build(weights, read_state_posts(store, revision), models)
