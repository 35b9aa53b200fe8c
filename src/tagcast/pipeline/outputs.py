"""The paths of the stages' outputs, as `dvc.yaml` declares them, and their readers."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tagcast.workspace.pipeline_file import list_stage_entries, read_stage_definitions

if TYPE_CHECKING:
    import polars as pl


class Outputs:
    """The stage outputs under `root`: a workspace, or the copy of one in a DVC experiment."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.params = root / "params.yaml"
        self.metrics = root / "metrics.json"
        self.build = build = root / "build"
        self.inputs = build / "inputs"
        self.snapshot = build / "snapshot.parquet"
        self.validation = build / "validation.json"
        self.windows = build / "windows"
        self.warm_start = build / "warm_start"
        self.warm_start_key = build / "warm_start.txt"
        self.fusion_warm_start = self.warm_start / "fusion.safetensors"
        self.state_cache = build / "state_cache"
        self.amen = build / "amen"
        self.patterns = build / "patterns.parquet"
        self.fusion = build / "fusion"
        self.weights = build / "weights"
        self.evaluation = build / "evaluation"
        self.checkpoint = build / "checkpoint"

    def get_split_file(self, name: str) -> Path:
        """Return the Parquet file of the split `name`: "training", "tuning" or "gate"."""
        return self.windows / f"{name}.parquet"

    def scan_splits(self, *windows: str) -> pl.LazyFrame:
        """Return the posts of the named splits, concatenated, as a lazy frame."""
        import polars as pl

        return pl.scan_parquet([self.get_split_file(name) for name in windows], glob=False)

    def read_tagged_posts(self, *windows: str) -> pl.DataFrame:
        """Return the tagged original posts of the named splits."""
        from tagcast.evaluation.splits import PAIR_COUNT

        return self.scan_splits(*windows).filter(PAIR_COUNT > 0).collect()

    def get_input_file(self, stage: str) -> Path:
        """Return the fingerprint file that the `inputs` stage writes for `stage`."""
        return self.inputs / f"{stage}.json"

    def list_stage_outputs(self, stage: str) -> list[Path]:
        """Return the files and directories that `stage` writes."""
        paths = list_stage_entries(read_stage_definitions()[stage], "outs", "metrics")
        return [self.root / path for path in paths]

    def list_build_paths(self) -> list[Path]:
        """Return the paths under `build/` that derive from posts."""
        paths = [
            path for name in read_stage_definitions() for path in self.list_stage_outputs(name)
        ]
        caches = self.warm_start_key, self.warm_start, self.state_cache
        return [*caches, *(set(paths) - {self.metrics})]


def read_json(file: Path) -> Any:
    """Return the parsed content of `file`."""
    return json.loads(file.read_bytes())


def write_json(file: Path, value: Any) -> None:
    """Write `value` to `file`, creating its directory. Times are written as strings."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value, indent=2, default=str) + "\n", "utf-8")
