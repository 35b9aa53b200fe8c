"""The entry point of each stage in `dvc.yaml`. A stage imports only the libraries that it needs."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tagcast.errors import TagcastError, TransientError
from tagcast.filesystem import remove_path
from tagcast.pipeline.outputs import Outputs, read_json
from tagcast.pipeline.retention import record_output_files, record_output_hashes
from tagcast.workspace import pipeline_file
from tagcast.workspace.params import Params, read_params
from tagcast.workspace.paths import Workspace

_MIN_FREE_BYTES = 1 << 20


def execute_stage(name: str, directory: Path) -> None:
    """Run the stage `name`, which reads and writes its files under `directory`."""
    if name not in pipeline_file.read_stage_definitions():
        raise TagcastError(f"there is no stage named {name}")
    outputs = Outputs(directory)
    # `dvc exp run --temp` runs in a copy of the tracked files, and DVC_ROOT names the original.
    workspace = Workspace.open(os.environ.get("DVC_ROOT", directory))
    # A stage's process can outlive a killed `tagcast run`; the next run's stages wait for it.
    with workspace.lock("stage"), closing(workspace), _translate_disk_full_errors(directory):
        start_time = time.perf_counter()
        # An output may be a hard link to a cached object, so it is never overwritten in place.
        for path in outputs.list_stage_outputs(name):
            remove_path(path)
        if name == "inputs":
            _run_inputs_stage(outputs, workspace)
        elif name in ("snapshot", "validate", "split"):
            _run_data_stage(name, outputs, workspace)
        else:
            _run_model_stage(name, outputs)
        record_output_files(workspace, outputs.list_stage_outputs(name))
    if name != "inputs":
        print(f"{name}: done in {time.perf_counter() - start_time:.1f} s", file=sys.stderr)


def read_stage_params(stage: str, outputs: Outputs) -> Params:
    """Return the content of `params.yaml`, with the current run's overrides for `stage`."""
    return read_params(outputs.params, read_json(outputs.get_input_file(stage))["overrides"])


@contextmanager
def _translate_disk_full_errors(directory: Path) -> Iterator[None]:
    """Raise `TransientError` on a full disk: not every library's own error names that cause."""
    try:
        yield
    except Exception as error:
        if "No space left" in str(error) or shutil.disk_usage(directory).free < _MIN_FREE_BYTES:
            raise TransientError(
                f"the disk that holds {directory} is full; free some space, then try again"
            ) from error
        raise


def _run_inputs_stage(outputs: Outputs, workspace: Workspace) -> None:
    from tagcast.pipeline.fingerprints import write_fingerprints

    # Under plain `dvc repro`, this is the first of tagcast's code to run.
    pipeline_file.upgrade_pipeline_file(outputs.root)
    pipeline_file.check_pipeline_file(outputs.root)
    record_output_hashes(workspace)
    write_fingerprints(outputs, workspace.get_store())


def _run_data_stage(name: str, outputs: Outputs, workspace: Workspace) -> None:
    from tagcast.pipeline import data

    match name:
        case "snapshot":
            data.write_snapshot(outputs, workspace.get_store())
        case "validate":
            data.write_validation_result(outputs, workspace.data_docs)
        case "split":
            data.write_splits(outputs, read_stage_params(name, outputs).windows)


def _run_model_stage(name: str, outputs: Outputs) -> None:
    from tagcast.pipeline import training

    match name:
        case "train_amen":
            training.train_amen(outputs, read_stage_params(name, outputs))
        case "mine_pmhrec":
            training.mine_pmhrec(outputs, read_stage_params(name, outputs))
        case "train_fusion":
            training.train_fusion(outputs, read_stage_params(name, outputs))
        case "evaluate":
            training.evaluate(outputs, read_stage_params(name, outputs))
        case "build_memories":
            training.build_memories(outputs)
