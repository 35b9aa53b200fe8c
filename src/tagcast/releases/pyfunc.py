"""The loader behind `mlflow.pyfunc.load_model("models:/tagcast@champion")`."""

import json
import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
from pydantic import TypeAdapter

from tagcast.errors import TagcastError
from tagcast.models.manifest import StaleCheckpointError
from tagcast.models.state import ModelState
from tagcast.models.suggester import Suggester
from tagcast.models.weights import Weights
from tagcast.releases.artifacts import MANIFEST, ArtifactStore
from tagcast.releases.checkpoints import RULES_FILE, read_state_posts
from tagcast.storage.rules import TagRule
from tagcast.storage.store import Store
from tagcast.text.handles import normalize_handle


class ReleaseModel:
    """A release's best model, as of its newest checkpoint."""

    def __init__(self, directory: Path) -> None:
        manifests = sorted(directory.glob(f"checkpoints/*/{MANIFEST}"))
        if not manifests:
            raise TagcastError(
                "only the champion and the previous release keep a checkpoint; "
                "`tagcast rollback --to VERSION` gives this one a new one"
            )
        metadata = json.loads((directory / "release.json").read_bytes())
        files, models = ArtifactStore(str(directory)), [metadata["best"]]
        with files.open("weights") as weights_directory:
            weights = Weights.load(weights_directory)
        with files.open(f"checkpoints/{manifests[-1].parent.name}") as checkpoint:
            rules = TypeAdapter(list[TagRule]).validate_json((checkpoint / RULES_FILE).read_bytes())
            try:
                state = ModelState.load(checkpoint, weights, models)
            except StaleCheckpointError:
                with _open_store(directory) as store:
                    posts = read_state_posts(store, store.get_revision())
                state = ModelState.build(weights, posts, models)
        period = timedelta(days=metadata["period_days"])
        self._suggester = Suggester(state, metadata["best"], period, rules)

    def predict(self, drafts: Any, params: dict[str, Any] | None = None) -> list[list[str]]:
        """Return the tags for each row of `drafts`: `text` and, optionally, `user` and `at`."""
        table = pd.DataFrame(drafts).reindex(columns=["text", "user", "at"])
        strings = table[["text", "user"]].astype("string").fillna("")
        frame = pl.DataFrame(
            {
                "text": strings["text"].tolist(),
                "user": [normalize_handle(user) for user in strings["user"]],
                "at": pl.from_pandas(pd.to_datetime(table["at"], utc=True, format="ISO8601")),
            },
            schema={"text": pl.String, "user": pl.String, "at": pl.Datetime("us", "UTC")},
        )
        return self._suggester.suggest_tags(frame, (params or {}).get("k", 5)).to_list()


def _open_store(release_directory: Path) -> Store:
    """Open the store of the workspace whose `state/` holds `release_directory`."""
    files = (parent / "tagcast.db" for parent in release_directory.parents)
    location = next(filter(Path.is_file, files), None) or os.environ.get("TAGCAST_DATABASE_URL")
    if not location:
        raise TagcastError(
            f"the checkpoint in {release_directory} is from another version of tagcast; "
            "`tagcast run` in its workspace rebuilds it"
        )
    return Store(location)


def _load_pyfunc(path: str) -> ReleaseModel:
    return ReleaseModel(Path(path))
