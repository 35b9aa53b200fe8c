"""The demo: three periods of synthetic posts, through the same pipeline and gate as real ones."""

import shutil
from collections.abc import Iterator
from typing import NamedTuple

from tagcast.errors import TagcastError
from tagcast.ingestion.synthetic import Community
from tagcast.pipeline import runner
from tagcast.pipeline.outputs import Outputs
from tagcast.pipeline.retention import clear_outputs
from tagcast.releases.records import Decision
from tagcast.services import production
from tagcast.services.ingest import create_ingestor
from tagcast.workspace.params import Overrides
from tagcast.workspace.paths import Workspace

COMMUNITY = Community(posts_per_period=1500, authors=72, themes=300)
SOURCE = "demo (generated)"
UNDERTRAINED: Overrides = {
    "amen": {"epochs": 1, "learning_rate": 1e-7, "memory": "none", "trends": False},
    "fusion": {"epochs": 1, "learning_rate": 1e-7, "pretrained": False},
}


class DemoPeriod(NamedTuple):
    """The weeks that one retraining adds, and the parameters that it overrides."""

    description: str
    first_week: int
    last_week: int
    overrides: Overrides


PERIODS = (
    DemoPeriod("three weeks of history train the first release", 0, 2, {}),
    DemoPeriod(
        "a new week, and a candidate that is deliberately undertrained",
        3,
        3,
        UNDERTRAINED,
    ),
    DemoPeriod("another week, trained properly", 4, 4, {}),
)

DRAFTS = (
    ("demo_water1", "Clean drinking water for every family"),
    ("demo_code2", "A new release of our python package"),
    ("demo_food1", "Fresh sourdough from the oven"),
)


def run_period(workspace: Workspace, period: DemoPeriod) -> Decision:
    """Ingest the posts of `period`, retrain, and return the gate's decision."""
    posts = COMMUNITY.generate_posts(period.first_week, period.last_week)
    with workspace.lock():
        batch = create_ingestor(workspace).ingest_chunks(
            [posts], SOURCE, live=period.first_week > 0, demo=True
        )
        if batch.held:
            raise TagcastError(batch.format_summary())
        # A warm start would give an undertrained candidate the champion's training.
        runner.run_pipeline(workspace, cold=bool(period.overrides), overrides=period.overrides)
        return production.promote(workspace)


def create_sample_suggestions(workspace: Workspace) -> Iterator[dict[str, object]]:
    """Yield each of `DRAFTS` with the champion's three best suggestions."""
    from tagcast.models.suggester import Suggester
    from tagcast.releases.loading import load_or_rebuild_state

    champion = workspace.get_decision_log().get_champion()
    store, artifacts = workspace.get_store(), workspace.get_artifact_store()
    state, _ = load_or_rebuild_state(store, artifacts, champion, [champion.best])
    suggester = Suggester(state, champion.best, champion.period)
    newest = store.get_counts().newest
    for user, text in DRAFTS:
        suggestions = suggester.suggest(text, user, k=3, at=newest)
        yield {"user": user, "text": text, "suggestions": [it._asdict() for it in suggestions]}


def clear_demo(workspace: Workspace) -> None:
    """Remove the demo's posts and everything made from them. Real posts are never touched."""
    store = workspace.get_store()
    if not store.is_demo():
        raise TagcastError(f"{workspace.root} holds no demo")
    if store.file is None or not workspace.keeps_own_state:
        raise TagcastError(
            "this demo is kept outside the workspace; empty its database, artifact root and "
            "MLflow experiment yourself, or name others"
        )
    with workspace.lock(), workspace.lock("production"):
        clear_outputs(workspace)
        for directory in (workspace.get_artifact_store().root, workspace.data_docs):
            shutil.rmtree(directory, ignore_errors=True)
        workspace.close()
        state_directory = workspace.state_directory
        # The store is deleted last, so that an interrupted call can be repeated.
        for file in (
            Outputs(workspace.root).metrics,
            workspace.root / "dvc.lock",
            *state_directory.glob("mlflow.db*"),
            *sorted(state_directory.glob(f"{store.file.name}*"), reverse=True),
        ):
            file.unlink(missing_ok=True)
