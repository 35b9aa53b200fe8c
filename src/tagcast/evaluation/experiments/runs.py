"""Records the predictions of each run of an experiment, so that an interrupted one can resume."""

import hashlib
import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import polars as pl

from tagcast.filesystem import replace_atomically

PARTIAL_DIRECTORY, PREDICTIONS_FILE = "partial", "predictions.csv"


class RunLog:
    """A run is one training and evaluation, identified by its model, variant and seed."""

    def __init__(self, directory: Path | None = None) -> None:
        """Store runs in `directory`, which must be specific to the posts and settings.

        Without a `directory`, nothing is stored and every run is computed.
        """
        self._directory = directory
        self._files: dict[tuple[str, str, int], Path] = {}

    def load_or_run(
        self, model: str, variant: str, seed: int, run: Callable[[], pl.DataFrame]
    ) -> pl.DataFrame:
        """Return the stored test pairs of this run, or else call `run` and store its result."""
        if self._directory is None:
            return run()
        key = model, variant, seed
        file = self._directory / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()}.parquet"
        is_stored = file.exists()
        if key not in self._files:
            status = "resumed" if is_stored else "running"
            print(f"{model}, {variant}, seed {seed}: {status}", file=sys.stderr)
        self._files[key] = file
        if is_stored:
            return pl.read_parquet(file, glob=False)
        pairs = run()
        self._directory.mkdir(parents=True, exist_ok=True)
        with replace_atomically(file) as temporary_file:
            pairs.write_parquet(temporary_file)
        return pairs

    def read_predictions(self) -> pl.DataFrame:
        """Return one row for each run and test post, with its `tags` and `suggestions` as text."""
        frames = [
            pl.read_parquet(file, glob=False)
            .group_by("post", maintain_order=True)
            .agg(
                pl.col("id", "user", "created_at").first(),
                tags=pl.col("tag").str.join(" "),
                suggestions=pl.col("suggestions").first(),
            )
            .select(
                pl.lit(model).alias("model"),
                pl.lit(variant).alias("variant"),
                pl.lit(seed, pl.Int64).alias("seed"),
                pl.exclude("post"),
            )
            for (model, variant, seed), file in self._files.items()
        ]
        return pl.concat(frames) if frames else pl.DataFrame()


def delete_predictions(experiments_directory: Path) -> None:
    """Delete the files of all experiments that name posts and authors. Tables are retained."""
    for file in experiments_directory.glob(f"*/{PREDICTIONS_FILE}"):
        file.unlink()
    for directory in experiments_directory.glob(f"*/{PARTIAL_DIRECTORY}"):
        shutil.rmtree(directory)
