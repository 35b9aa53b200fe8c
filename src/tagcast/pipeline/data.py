"""The stages that prepare posts: `snapshot`, `validate` and `split`."""

from datetime import datetime
from pathlib import Path

import polars as pl

from tagcast.errors import TagcastError
from tagcast.evaluation.settings import WindowSettings
from tagcast.evaluation.splits import split_by_time
from tagcast.pipeline.outputs import Outputs, read_json, write_json
from tagcast.storage.store import Store

# Any other failed check is left to the gate, so that the champion's checkpoint is still updated.
_REQUIRED_CHECKS = ("Posts", "Hashtags", "Complete")


def write_snapshot(outputs: Outputs, store: Store) -> None:
    """Stage `snapshot`: write the posts at the revision that `inputs` recorded."""
    fingerprint = read_json(outputs.get_input_file("snapshot"))
    posts = store.read_posts(upto=fingerprint["revision"])
    if fingerprint["as_of"]:
        posts = posts.filter(pl.col("created_at") < datetime.fromisoformat(fingerprint["as_of"]))
        if posts.is_empty():
            raise TagcastError(f"no stored post is older than {fingerprint['as_of']}")
    _write_posts(posts, outputs.snapshot)


def write_validation_result(outputs: Outputs, data_docs: Path) -> None:
    """Stage `validate`: check the snapshot, and write a report in the directory `data_docs`."""
    from tagcast.ingestion.validation.snapshot import get_snapshot_page_name, validate_snapshot

    posts = pl.read_parquet(outputs.snapshot, glob=False)
    checks = validate_snapshot(posts, data_docs)
    failed = [check for check in checks if check.outcome == "failed"]
    for check in failed:
        if check.name in _REQUIRED_CHECKS:
            raise TagcastError(f"the stored posts cannot be trained on. {check}")
    result = {"failures": [str(check) for check in failed], "page": get_snapshot_page_name(posts)}
    write_json(outputs.validation, result)


def write_splits(outputs: Outputs, settings: WindowSettings) -> None:
    """Stage `split`: divide the snapshot into the training, tuning and gate splits."""
    splits = split_by_time(pl.read_parquet(outputs.snapshot, glob=False), settings)
    for name, posts in splits._asdict().items():
        _write_posts(posts, outputs.get_split_file(name))


def _write_posts(posts: pl.DataFrame, file: Path) -> None:
    """Write Parquet whose bytes depend on the rows only, not on the frame's chunks."""
    posts.rechunk().write_parquet(file, row_group_size=100_000, compression_level=1, mkdir=True)
