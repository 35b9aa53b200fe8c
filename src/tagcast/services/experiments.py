"""`tagcast experiment`: runs one of the papers' experiments, and stores its results."""

import hashlib
import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from ruamel.yaml import YAML, YAMLError

from tagcast.errors import TagcastError
from tagcast.evaluation.experiments import BASELINES_ONLY_PROTOCOLS, ExperimentName
from tagcast.evaluation.experiments.registry import load_experiment
from tagcast.evaluation.experiments.results import ExperimentResult
from tagcast.evaluation.experiments.runs import PARTIAL_DIRECTORY, PREDICTIONS_FILE, RunLog
from tagcast.evaluation.experiments.tasks import ExperimentConfig
from tagcast.ingestion.files.options import ReadOptions
from tagcast.ingestion.files.tables import write_table
from tagcast.models.settings import ModelSettings
from tagcast.services.evaluation import read_unstored_posts
from tagcast.services.tracking import open_registry
from tagcast.workspace.params import read_params
from tagcast.workspace.paths import Workspace


def read_experiment_posts(workspace: Workspace, file: Path | None) -> pl.DataFrame:
    """Return the posts in `file`, without storing them, or else the workspace's posts."""
    if file:
        return read_unstored_posts(workspace, file, ReadOptions())
    return workspace.get_store().read_posts()


def create_experiment_settings(workspace: Workspace, assignments: Sequence[str]) -> ModelSettings:
    """Return the workspace's settings, overridden by `assignments` such as "amen.cells=3"."""
    overrides: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        match = re.fullmatch(r"(amen|pmhrec)\.(\w+)=(.*)", assignment)
        if not match:
            raise TagcastError(f"-S {assignment}: write amen.KEY=VALUE or pmhrec.KEY=VALUE")
        section, key, value = match.groups()
        try:
            overrides.setdefault(section, {})[key] = YAML(typ="safe").load(value)
        except YAMLError:
            raise TagcastError(f"-S {assignment}: the value is not valid YAML") from None
    return read_params(workspace.root / "params.yaml", overrides).models


def run_experiment(
    workspace: Workspace, name: ExperimentName, config: ExperimentConfig
) -> tuple[ExperimentResult, Path]:
    """Run or resume the experiment `name`, write its results, and log its tables to MLflow.

    Returns:
        The result, and the directory that holds the tables, the plot and the predictions.
    """
    has_own_protocol = config.protocol in BASELINES_ONLY_PROTOCOLS
    if name != "baselines" and (has_own_protocol or config.models):
        option = f"--protocol {config.protocol}" if has_own_protocol else "--model"
        raise TagcastError(f"{option} is for the experiment baselines, not for {name}")
    sections, experiment = load_experiment(name)
    directory_name = f"{name}-{config.protocol}" if has_own_protocol else name
    output_directory = workspace.state_directory / "experiments" / directory_name
    posts_hash = _hash_posts(config.posts)
    inputs = (
        version("tagcast"),
        config.settings.model_dump_json(),
        config.protocol,
        config.max_posts,
    )
    inputs_hash = hashlib.sha256(json.dumps([posts_hash, *inputs]).encode()).hexdigest()[:16]
    runs_directory = output_directory / PARTIAL_DIRECTORY / inputs_hash
    runs = RunLog(runs_directory)
    result = experiment(replace(config, runs=runs))
    output_directory.mkdir(parents=True, exist_ok=True)
    predictions_file = output_directory / PREDICTIONS_FILE
    if len(predictions := runs.read_predictions()):
        write_table(predictions, predictions_file)
    _write_tables(result, output_directory)
    shutil.rmtree(runs_directory, ignore_errors=True)

    params = {
        f"{section}.{key}": value
        for section in sections
        for key, value in getattr(config.settings, section).model_dump().items()
    }
    params.update(
        experiment=name, protocol=config.protocol, seeds=config.seed_count, size=config.max_posts
    )
    metrics = {_format_metric_name(*row[:3]): [row.estimate] for row in result.rows}
    try:
        with (
            open_registry(workspace, "-experiments") as registry,
            TemporaryDirectory(prefix="tagcast-") as artifacts_directory,
        ):
            # The predictions name posts and authors, so they stay where an erasure reaches them.
            for file in (*output_directory.glob("table.*"), output_directory / "plot.png"):
                shutil.copy(file, artifacts_directory)
            run_id = registry.start_run(params, metrics, posts_hash)
            workspace.get_artifact_store().put(
                Path(artifacts_directory), f"runs/{run_id}/artifacts"
            )
            registry.end_run(run_id, "measured", result.method)
    except TagcastError as error:
        raise TagcastError(f"{error}; the results are in {output_directory}") from error
    return result, output_directory


def _write_tables(result: ExperimentResult, directory: Path) -> None:
    (directory / "table.txt").write_text(result.format_table() + "\n", "utf-8")
    (directory / "table.tex").write_text(result.format_latex() + "\n", "utf-8")
    (directory / "table.json").write_text(json.dumps(result.to_dict(), indent=2), "utf-8")
    write_table(result.to_frame(), directory / "table.csv")
    result.save_plot(directory / "plot.png")


def _hash_posts(posts: pl.DataFrame) -> str:
    digest = hashlib.sha256()
    rows = posts.select("user", "id", "text", "tags", "is_repost", pl.col("created_at").dt.epoch())
    for row in rows.sort("user", "id").iter_rows():
        digest.update(json.dumps(row).encode())
    return digest.hexdigest()[:16]


def _format_metric_name(measure: str, model: str, variant: str) -> str:
    """Replace the characters that MLflow does not allow in a metric name.

    >>> _format_metric_name("Hits@5", "PM-HRec", "gamma = 0.3")
    'hits_at_5/pm-hrec/gamma_0.3'
    """
    parts = (measure.replace("@", " at "), model, variant)
    return "/".join(
        re.sub(r"[^\w.-]+", "_", part.lower())[:80].strip("_.") or "_" for part in parts
    )
