"""A real workspace whose releases need no training: PM-HRec and the baseline have settings only."""

from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import polars as pl

from tagcast.evaluation.metrics import is_hit
from tagcast.evaluation.scoring import score_window
from tagcast.ingestion.synthetic import START, Community
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.weights import Weights
from tagcast.monitoring.alerts import list_alerts
from tagcast.monitoring.health import get_health
from tagcast.monitoring.quality import read_aggregates
from tagcast.monitoring.report import read_report
from tagcast.releases.checkpoints import read_state_posts, upload_checkpoint
from tagcast.releases.decision_log import create_next_decision
from tagcast.releases.loading import load_weights
from tagcast.releases.records import Release
from tagcast.services.ingest import create_ingestor
from tagcast.services.monitor import run_monitor
from tagcast.workspace.paths import Workspace

WEEK = timedelta(days=7)
COMMUNITY = Community(posts_per_period=300, authors=36, themes=90, rare_words=600)
LARGE_COMMUNITY = Community(posts_per_period=1200, authors=36, themes=90, rare_words=600)
MODELS = ("recent", "pmhrec")
# Ignores the author, which lowers Hits@5.
DEGRADED_SETTINGS = {"pmhrec": {"author_weight": 0}}
# Ranks differently from the defaults, with about the same Hits@5.
EQUIVALENT_SETTINGS = {"pmhrec": {"smoothing": 2.0}}


class MonitorEnvironment:
    def __init__(self, directory, community=COMMUNITY):
        self.workspace, self.community = Workspace(directory), community
        self.store, self.decision_log = (
            self.workspace.get_store(),
            self.workspace.get_decision_log(),
        )
        self.ingestor = create_ingestor(self.workspace)

    def add_posts(self, posts, live=True, source="feed"):
        """Ingest a frame, or the week with the index `posts`, without the slow batch checks."""
        rows = self.community.generate_posts(posts) if isinstance(posts, int) else posts
        with patch("tagcast.ingestion.ingestor.check_batch", return_value=[]):
            return self.ingestor.ingest_chunks([rows], source, live=live)

    def promote(self, settings=None, best="pmhrec"):
        """Promote a release trained on all stored posts, without the gate."""
        latest, artifacts = self.decision_log.get_latest(), self.workspace.get_artifact_store()
        version = 1 + sum(row.verdict == "promoted" for row in self.decision_log.list_decisions())
        path = f"runs/{version}/artifacts/release/weights"
        with TemporaryDirectory() as directory:
            Weights(ModelSettings(**settings or {})).save(Path(directory))
            artifacts.put(Path(directory), path)
        release = Release(
            version=version,
            run_id=str(version),
            best=best,
            learned_until=self.store.get_counts().newest or START,
            cold_revision=self.store.get_revision(),
            period_days=7,
            weights=path,
            checkpoint="",
            revision=0,
        )
        champion = self._update_checkpoint(release)
        previous = latest and self._update_checkpoint(latest.champion)
        changes = {"champion": champion, "previous": previous, "run_id": release.run_id}
        self.decision_log.append(create_next_decision(latest, "promoted", "for a test", **changes))
        return champion

    def refresh_checkpoints(self):
        """Update both checkpoints, as `promote` does after a rejection."""
        latest = self.decision_log.get_latest()
        champion, previous = map(self._update_checkpoint, (latest.champion, latest.previous))
        self.decision_log.append(
            create_next_decision(latest, "refreshed", "", champion=champion, previous=previous)
        )

    def run_monitor(self, now=None):
        return run_monitor(self.workspace, now)

    def get_health(self, now=None):
        return get_health(self.store, self.workspace.read_params(), read_report(self.store), now)

    def list_alert_kinds(self, only_open=False):
        return [alert.kind for alert in list_alerts(self.store, only_open)]

    def sum_column(self, column, *conditions, **keys):
        return read_aggregates(self.store).filter(True, *conditions, **keys)[column].sum()

    def compute_expected_hits(self, release, week, model="pmhrec"):
        """Return the hit count of an offline evaluation of `week`, given the earlier posts."""
        posts, time, start = self.store.read_posts(), pl.col("created_at"), START + week * WEEK
        window = posts.filter(time >= start, time < start + WEEK)
        weights = load_weights(self.workspace.get_artifact_store(), release)
        pairs = score_window(weights, model, posts.filter(time < start), window, [model])
        return pairs.select(is_hit(model).sum()).item()

    def _update_checkpoint(self, release):
        if release is None:
            return None
        artifacts, revision = self.workspace.get_artifact_store(), self.store.get_revision()
        with TemporaryDirectory() as directory:
            weights = load_weights(artifacts, release)
            build_state(weights, read_state_posts(self.store, revision)).save(Path(directory))
            path = upload_checkpoint(
                self.store, artifacts, Path(directory), release.weights, revision
            )
        return release.model_copy(update={"checkpoint": path, "revision": revision})


def build_state(weights, posts, *_):
    """Return the state of `MODELS` only, since the other models need trained weights."""
    return ModelState.build(weights, posts, MODELS)


def count_originals(posts):
    return posts.filter(~pl.col("is_repost")).height
