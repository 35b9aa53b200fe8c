"""The JSON manifests of weights and checkpoints, and their version numbers. Light to import."""

import json
from pathlib import Path
from typing import Any

from tagcast.errors import TagcastError

# Weights are users' data: each earlier format has a migration in `weight_migrations`.
WEIGHTS_FORMAT = 2
WEIGHTS_MANIFEST = "weights.json"
# A checkpoint is a cache. Added or removed arrays invalidate it by themselves; increment this
# when the meaning of an array changes.
CHECKPOINT_VERSION = 3
CHECKPOINT_MANIFEST = "state.json"


class StaleCheckpointError(TagcastError):
    """The checkpoint was written by code with another state layout, and must be rebuilt."""


def write_manifest(file: Path, **fields: Any) -> None:
    """Write `fields` to `file` as a JSON object."""
    file.write_text(json.dumps(fields, indent=2), encoding="utf-8")


def read_manifest(file: Path) -> dict[str, Any]:
    """Return the JSON object in `file`."""
    try:
        manifest: dict[str, Any] = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise create_corruption_error(file, error) from error
    return manifest


def has_current_version(checkpoint_directory: Path) -> bool:
    """Return whether the checkpoint has this code's `CHECKPOINT_VERSION`."""
    file = checkpoint_directory / CHECKPOINT_MANIFEST
    return file.exists() and read_manifest(file)["version"] == CHECKPOINT_VERSION


def create_corruption_error(path: Path, cause: Exception) -> TagcastError:
    """Return the error for a `path` that could not be read because of `cause`."""
    return TagcastError(f"{path} is missing or damaged ({cause})")
