"""`tagcast evaluate`: the champion's metrics, on the gate window or on posts from a file."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from tagcast.errors import TagcastError
from tagcast.evaluation.metrics import summarize_metrics
from tagcast.evaluation.natural_drafts import evaluate_natural_drafts
from tagcast.evaluation.scoring import score_window
from tagcast.evaluation.splits import PAIR_COUNT, split_by_time
from tagcast.ingestion.files.options import ReadOptions
from tagcast.ingestion.files.reader import find_files, read_posts
from tagcast.ingestion.ingestor import Ingestor
from tagcast.ingestion.settings import ValidationSettings
from tagcast.models.registry import RELEASE_MODELS
from tagcast.pipeline.outputs import Outputs
from tagcast.pipeline.state_cache import StateCache
from tagcast.releases.loading import load_weights
from tagcast.releases.records import Release
from tagcast.storage.store import Store
from tagcast.workspace.paths import Workspace

TIME = pl.col("created_at")


def evaluate_release(
    workspace: Workspace,
    model: str | None = None,
    file: Path | None = None,
    start: datetime | None = None,
    days: float | None = None,
    live: bool = True,
    options: ReadOptions | None = None,
) -> dict[str, Any]:
    """Return the champion's metrics: one model's, each model's in `models`, and `natural`.

    Args:
        workspace: Model state is built from its posts before the window.
        model: A model's name, or "best". By default, all are scored.
        file: Posts to score in place of the stored ones.
        start: The window's start. By default, that of the gate's window or, with `file`, the time
            of the newest stored post.
        days: The window's length; by default, unlimited.
        live: Whether each post is observed once it is scored.
        options: How to read `file`.
    """
    champion = workspace.get_decision_log().get_champion()
    name = champion.best if model is None or model == "best" else model
    if name not in RELEASE_MODELS:
        raise TagcastError(f"there is no model {model!r}: choose best, {', '.join(RELEASE_MODELS)}")
    stored = workspace.get_store().read_posts()
    posts = read_unstored_posts(workspace, file, options or ReadOptions()) if file else stored
    start = (
        _validate_start(start, champion)
        if start
        else _get_default_start(workspace, stored, file, champion)
    )
    window = posts.filter(start <= TIME)
    if days is not None:
        window = window.filter(start + timedelta(days=days) > TIME)
    if window.filter(PAIR_COUNT > 0).is_empty():
        raise TagcastError(
            f"{file or 'the store'} has no post with a hashtag to score from {start:%Y-%m-%d %H:%M}"
        )

    models = [name] if model else list(RELEASE_MODELS)
    weights, earlier = (
        load_weights(workspace.get_artifact_store(), champion),
        stored.filter(start > TIME),
    )
    build_state = StateCache(Outputs(workspace.root)).build_state
    pairs = score_window(
        weights, champion.best, earlier, window, models, live, champion.period, build_state
    )
    summaries = {each: summarize_metrics(pairs, each) for each in models}
    state = build_state(weights, earlier, [name])
    return {
        "release": champion.version,
        "model": name,
        "mode": "live" if live else "frozen",
        "from": pairs["created_at"].min(),
        "until": pairs["created_at"].max(),
        "natural": evaluate_natural_drafts(state, window, name, live, champion.period),
        **summaries[name],
        "models": summaries,
    }


def _validate_start(start: datetime, champion: Release) -> datetime:
    start = start if start.tzinfo else start.replace(tzinfo=UTC)
    if start <= champion.learned_until:
        raise TagcastError(
            f"release {champion.version} learned from posts up to "
            f"{champion.learned_until:%Y-%m-%d %H:%M:%S}, so --from must be later"
        )
    return start.astimezone(UTC)


def _get_default_start(
    workspace: Workspace, stored: pl.DataFrame, file: Path | None, champion: Release
) -> datetime:
    earlier = stored
    if not file:
        windows = split_by_time(stored, workspace.read_params().windows)
        earlier = pl.concat([windows.training, windows.tuning])
    newest = max([champion.learned_until, *earlier["created_at"].tail(1)])
    return newest.astimezone(UTC) + timedelta(microseconds=1)


def read_unstored_posts(workspace: Workspace, file: Path, options: ReadOptions) -> pl.DataFrame:
    """Return the posts of `file`, with the stable author names that `workspace` has."""
    posts = read_file_posts(file, options, workspace.read_params().validation)
    return posts.with_columns(pl.col("user").replace(workspace.get_store().get_aliases()))


def read_file_posts(file: Path, options: ReadOptions, settings: ValidationSettings) -> pl.DataFrame:
    """Return the posts of `file` as a store would hold them, through a temporary one."""
    with (
        TemporaryDirectory(prefix="tagcast-") as directory,
        Store(Path(directory, "posts.db")) as store,
    ):
        ingestor = Ingestor(store, settings)
        for path in find_files([file]):
            for chunk in read_posts(path, options):
                ingestor.add_live_posts(chunk)
        return store.read_posts()
