"""The `inputs` stage: writes one fingerprint file for each later stage to depend on.

A fingerprint holds what DVC cannot track itself: the store's revision, and a hash of the stage's
code. A direct dependency on the installed source would put its absolute path in `dvc.lock`.
"""

import ast
import hashlib
import os
import zlib
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from tagcast.errors import TagcastError
from tagcast.pipeline.outputs import Outputs, write_json
from tagcast.storage.store import Store
from tagcast.workspace.initialization import create_ignored_directory
from tagcast.workspace.params import read_params
from tagcast.workspace.pipeline_file import read_stage_definitions

# The environment variable that passes a `RunRequest`, as JSON, to the `inputs` stage.
REQUEST_VARIABLE = "TAGCAST_RUN_REQUEST"
PACKAGE_DIRECTORY = Path(__file__).parents[1]


class CodeDependencies(NamedTuple):
    """Files and directories, relative to the package. Each must match at least one file."""

    included: tuple[str, ...]
    excluded: tuple[str, ...] = ()


_MODEL_CODE = ("models/", "text/", "pipeline/training.py", "pipeline/outputs.py")
_NOT_SCORING_CODE = ("evaluation/experiments/", "evaluation/splits.py", "evaluation/settings.py")
CODE_DEPENDENCIES = {
    "snapshot": CodeDependencies(("storage/", "pipeline/data.py")),
    "validate": CodeDependencies(("ingestion/validation/", "pipeline/data.py")),
    "split": CodeDependencies(
        ("evaluation/splits.py", "evaluation/settings.py", "pipeline/data.py")
    ),
    "train_amen": CodeDependencies(_MODEL_CODE, ("models/pmhrec/", "models/fusion/")),
    "mine_pmhrec": CodeDependencies(_MODEL_CODE, ("models/amen/", "models/fusion/")),
    "train_fusion": CodeDependencies(
        (*_MODEL_CODE, "evaluation/"), (*_NOT_SCORING_CODE, "evaluation/metrics.py")
    ),
    "evaluate": CodeDependencies((*_MODEL_CODE, "evaluation/"), _NOT_SCORING_CODE),
    "build_memories": CodeDependencies(_MODEL_CODE),
}


class RunRequest(BaseModel):
    """The options of one run, which are never written to `params.yaml`."""

    as_of: datetime | None = None
    overrides: dict[str, dict[str, Any]] = {}


def write_fingerprints(outputs: Outputs, store: Store) -> None:
    """Write each stage's fingerprint file, after validating the parameters."""
    request = RunRequest.model_validate_json(os.environ.get(REQUEST_VARIABLE, "{}"))
    read_params(outputs.params, request.overrides)
    state, counts = store.get_state(), store.get_counts()
    if not counts.posts:
        raise TagcastError("there are no posts to train on; add some with `tagcast ingest FILE`")

    create_ignored_directory(outputs.build)
    outputs.warm_start.mkdir(exist_ok=True)
    for stage, code_hash in compute_code_hashes().items():
        fingerprint: dict[str, Any] = {"code": code_hash}
        if keys := read_stage_definitions()[stage].get("params"):
            overrides = request.overrides
            fingerprint["overrides"] = {key: overrides[key] for key in keys if key in overrides}
        if stage == "train_fusion" and outputs.fusion_warm_start.exists():
            fingerprint["warm_start"] = zlib.crc32(outputs.fusion_warm_start.read_bytes())
        if stage == "snapshot":
            fingerprint |= {
                "store_id": state.store_id,
                "revision": state.revision,
                "as_of": request.as_of,
                # A database that was restored from a backup reuses revision numbers.
                "posts": counts.posts,
                "newest": counts.newest,
            }
        write_json(outputs.get_input_file(stage), fingerprint)


def compute_code_hashes() -> dict[str, str]:
    """Return a hash of each stage's source files and package data, by stage name."""
    names = sorted(
        file.relative_to(PACKAGE_DIRECTORY).as_posix()
        for file in PACKAGE_DIRECTORY.rglob("[!.]*[!~]")  # neither hidden nor an editor's backup
        if file.is_file() and file.parent.name != "__pycache__"
    )
    hash_file = cache(_hash_package_file)
    code_hashes = {}
    for stage, (included, excluded) in CODE_DEPENDENCIES.items():
        for prefix in (*included, *excluded):
            if not any(name.startswith(prefix) for name in names):
                raise TagcastError(
                    f"the code dependency {prefix} of the stage {stage} matches no file in "
                    f"{PACKAGE_DIRECTORY}; update CODE_DEPENDENCIES in {Path(__file__).name}"
                )
        digest = hashlib.sha256()
        for name in names:
            if name.startswith(included) and not name.startswith(excluded):
                digest.update(name.encode() + hash_file(name))
        code_hashes[stage] = digest.hexdigest()
    return code_hashes


def _hash_package_file(name: str) -> bytes:
    content = (PACKAGE_DIRECTORY / name).read_bytes()
    return _hash_syntax_tree(content) if name.endswith(".py") else hashlib.sha256(content).digest()


@cache
def _hash_syntax_tree(source: bytes) -> bytes:
    """Return a hash of Python source that ignores comments, docstrings and formatting."""
    tree = ast.parse(source)
    definitions: list[Any] = [tree]
    for node in definitions:
        if ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
        definitions += [it for it in node.body if isinstance(it, ast.ClassDef | ast.FunctionDef)]
    return hashlib.sha256(ast.dump(tree).encode()).digest()
