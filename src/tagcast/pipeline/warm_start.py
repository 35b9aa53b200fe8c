"""The directory of AMEN's and fusion's initial weights, which `tagcast run` populates."""

import shutil
from contextlib import suppress
from typing import Any

from tagcast.errors import TagcastError
from tagcast.filesystem import link_or_copy, remove_path, write_atomically
from tagcast.pipeline.outputs import Outputs, read_json, write_json
from tagcast.releases.erasures import list_pending_erasures
from tagcast.workspace.initialization import create_ignored_directory
from tagcast.workspace.paths import Workspace

_ORIGIN_FILE = "origin.json"


def prepare_warm_start(workspace: Workspace, cold: bool, is_past: bool) -> None:
    """Put the champion's weights in the warm start directory, or leave it without weights.

    The directory changes only when the store has, or each promotion would make training stale.

    Args:
        cold: Leave it without weights. So does an erasure that the champion's weights predate.
        is_past: The run has an `as_of` date, after which the champion may have been trained.
    """
    outputs, store = Outputs(workspace.root), workspace.get_store()
    create_ignored_directory(outputs.build)
    state, key_file = store.get_state(), outputs.warm_start_key
    key = "a past date" if is_past else f"{state.store_id} {state.revision}"
    if not cold and key_file.exists() and key_file.read_text("utf-8") == key:
        return

    key_file.unlink(missing_ok=True)
    remove_path(outputs.warm_start)
    outputs.warm_start.mkdir()
    latest = workspace.get_decision_log().get_latest()
    champion = latest.champion if latest else None
    origin_file = outputs.warm_start / _ORIGIN_FILE
    if erasures := list_pending_erasures(store, champion):
        write_json(origin_file, {"cold": f"for erasure {erasures[-1].id}"})
    elif cold:
        write_json(origin_file, {"cold": "on request"})
    elif champion and not is_past:
        from tagcast.models.weights import Weights, save_tensors

        artifacts = workspace.get_artifact_store()
        path = get_warm_start_artifact_path(champion.run_id)
        with suppress(TagcastError), artifacts.open(path) as source:
            write_json(origin_file, {"cold_revision": champion.cold_revision})
            shutil.copytree(source, outputs.warm_start / "amen", copy_function=link_or_copy)
            with artifacts.open(champion.weights) as directory:
                save_tensors(Weights.load(directory).tensors["fusion"], outputs.fusion_warm_start)
    write_atomically(key_file, key)


def get_warm_start_artifact_path(run_id: str) -> str:
    """Return the artifact path at which a promoted run stores the output of `train_amen`."""
    return f"runs/{run_id}/artifacts/amen"


def read_warm_start_origin(outputs: Outputs) -> dict[str, Any]:
    """Return `cold_revision` if the directory has weights, or `cold` with the reason for none."""
    file = outputs.warm_start / _ORIGIN_FILE
    return read_json(file) if file.exists() else {}
