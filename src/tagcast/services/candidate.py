"""The candidate in the stages' outputs: its metadata, and the inputs of the gate."""

from __future__ import annotations

import hashlib
import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from tagcast.errors import TagcastError, is_transient
from tagcast.pipeline.dvc_adapter import hash_file
from tagcast.pipeline.outputs import Outputs, read_json
from tagcast.pipeline.runner import list_stale_stages
from tagcast.pipeline.stages import read_stage_params
from tagcast.pipeline.state_cache import StateCache
from tagcast.pipeline.warm_start import read_warm_start_origin
from tagcast.releases.records import Candidate, Check, Release
from tagcast.releases.sanity import check_release_in_subprocess
from tagcast.workspace.paths import Workspace

if TYPE_CHECKING:
    import polars as pl

# The stages whose code determines the weights.
_TRAINING_STAGES = ("split", "train_amen", "mine_pmhrec", "train_fusion")


class NoCandidateError(TagcastError):
    """The stages' outputs are missing, stale or from another database."""


class GateInputs(NamedTuple):
    """The first two arguments of `evaluate_gate`, and whether the champion could be scored."""

    basic_checks: list[Check]
    pairs: pl.DataFrame | None
    is_champion_usable: bool


class CandidateArtifacts:
    """The stages' outputs. The constructor raises `NoCandidateError` unless all are current.

    Attributes:
        as_of: The run's `as_of` time, if it had one.
        params: The parameters of the run, with its overrides.
        candidate: The record for the decision log.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.outputs = outputs = Outputs(workspace.root)
        advice = "run `tagcast run`, or `dvc repro` and then `tagcast promote`"
        if not outputs.get_input_file("snapshot").exists():
            raise NoCandidateError(f"there is no candidate; {advice}")
        if stale_stages := list_stale_stages(workspace):
            raise NoCandidateError(
                f"the outputs do not all follow from one snapshot and params.yaml "
                f"(out of date: {', '.join(stale_stages)}); {advice}"
            )
        snapshot = read_json(outputs.get_input_file("snapshot"))
        state = workspace.get_store().get_state()
        if snapshot["store_id"] != state.store_id or snapshot["revision"] > state.revision:
            raise NoCandidateError(f"the outputs were made from another database; {advice}")

        self.as_of: str | None = snapshot["as_of"]
        self.params = read_stage_params("train_fusion", outputs)
        warm_start = read_warm_start_origin(outputs)
        code = [read_json(outputs.get_input_file(stage))["code"] for stage in _TRAINING_STAGES]
        config = json.dumps([code, self.get_training_params(), warm_start.get("cold")])
        self.candidate = Candidate(
            recipe=hashlib.sha256(config.encode()).hexdigest()[:16],
            data_hash=hash_file(outputs.snapshot),
            revision=snapshot["revision"],
            cold_revision=warm_start.get("cold_revision", snapshot["revision"]),
            **read_json(outputs.evaluation / "facts.json"),
        )

    def get_training_params(self) -> dict[str, Any]:
        """Return every parameter that determines the weights, by dotted name."""
        sections = {"windows": self.params.windows, **dict(self.params.models)}
        values = {name: section.model_dump(mode="json") for name, section in sections.items()}
        return _flatten_keys({"period_days": self.params.period_days, **values})

    def read_run_metrics(self) -> dict[str, list[float]]:
        """Return the metrics of the MLflow run, each as its values by step.

        They are few, since MLflow's comparison page misaligns a long list. MLflow sorts them by
        name, so the underscore puts the best model's Hits@5 first.
        """
        values = _flatten_keys(read_json(self.outputs.metrics))
        metrics = {
            name: [value]
            for name, value in values.items()
            if name.endswith(("pairs", ".hits_at_5", ".mrr"))
        }
        if "best.hits_at_5" in metrics:
            metrics["_hits_at_5"] = metrics["best.hits_at_5"]
        for directory in (self.outputs.amen, self.outputs.fusion):
            curve = read_json(directory / "curve.json")
            losses = [point["loss"] for point in curve if point.get("loss") is not None]
            metrics[f"training.{directory.name}.loss"] = losses
        return metrics

    def count_pairs_after(self, time: datetime) -> int:
        """Return the number of (post, tag) pairs in the snapshot that are newer than `time`."""
        import polars as pl

        from tagcast.evaluation.splits import PAIR_COUNT

        posts = self.outputs.scan_splits("training", "tuning", "gate").filter(
            pl.col("created_at") > time
        )
        return posts.select(PAIR_COUNT.sum()).collect().item()

    def collect_gate_inputs(self, champion: Release | None) -> GateInputs:
        """Run the data and sanity checks, and score `champion` on the candidate's gate split."""
        import polars as pl

        from tagcast.releases.gate import create_basic_check, join_champion_ranks

        outputs = self.outputs
        with ThreadPoolExecutor(1) as pool:
            probe = pool.submit(check_release_in_subprocess, outputs.weights, outputs.checkpoint)
            champion_pairs = self._score_champion(champion) if champion else None
        pairs = None
        if champion:
            pairs = pl.read_parquet(outputs.evaluation / "pairs.parquet", glob=False)
            if champion_pairs is not None:
                pairs = join_champion_ranks(pairs, champion_pairs)
                pairs = pairs.filter(pl.col("created_at") > champion.learned_until)

        metrics = _flatten_keys(read_json(outputs.metrics)).items()
        problems = [f"{name} is not finite" for name, value in metrics if not math.isfinite(value)]
        data_problems = read_json(outputs.validation)["failures"]
        checks = [
            create_basic_check("data", data_problems, "the snapshot is valid"),
            create_basic_check(
                "sanity", problems + probe.result(), "the release loads and answers"
            ),
        ]
        return GateInputs(checks, pairs, champion_pairs is not None)

    def _score_champion(self, champion: Release) -> pl.DataFrame | None:
        """Return the champion's ranks, or None if its weights are corrupt or this code fails."""
        from tagcast.evaluation.scoring import score_window
        from tagcast.releases.gate import COMPARED_MODELS
        from tagcast.releases.loading import load_weights

        earlier_posts = self.outputs.scan_splits("training", "tuning").collect()
        gate_posts = self.outputs.scan_splits("gate").collect()
        models = list(dict.fromkeys([*COMPARED_MODELS[1:], champion.best]))
        artifact_store = self._workspace.get_artifact_store()
        period = timedelta(days=self.params.period_days)
        try:
            with artifact_store.open(champion.weights, read_all=True):
                weights = load_weights(artifact_store, champion)
            return score_window(
                weights,
                champion.best,
                earlier_posts,
                gate_posts,
                models,
                period=period,
                build_state=StateCache(self.outputs).build_state,
            )
        except Exception as error:
            if is_transient(error):
                raise
            message = f"the champion, release {champion.version}, cannot be scored"
            print(f"warning: {message}: {type(error).__name__}: {error}", file=sys.stderr)
            return None


def _flatten_keys(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested dictionaries as one, with dotted keys."""
    flattened: dict[str, Any] = {}
    for key, value in values.items():
        is_nested = isinstance(value, dict)
        flattened |= _flatten_keys(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return flattened
