"""The dependency graph of the stages in `dvc.yaml`, computed without importing DVC."""

from functools import cache
from pathlib import PurePosixPath

from tagcast.workspace.pipeline_file import read_stage_definitions


@cache
def get_stage_ancestors() -> dict[str, list[str]]:
    """Map each stage to all stages that must run before it. Both are in topological order."""
    stages = read_stage_definitions()
    ancestors: dict[str, list[str]] = {}
    for name, stage in stages.items():
        dependencies = [PurePosixPath(path) for path in stage.get("deps", [])]
        parents = [
            other
            for other in ancestors
            if any(
                path.is_relative_to(out) for path in dependencies for out in stages[other]["outs"]
            )
        ]
        closure = {*parents, *(other for parent in parents for other in ancestors[parent])}
        ancestors[name] = [other for other in ancestors if other in closure]
    return ancestors


def select_terminal_stages(names: list[str]) -> list[str]:
    """Return the stages of `names` on which no other of them depends."""
    ancestors = get_stage_ancestors()
    return [name for name in names if all(name not in ancestors[other] for other in names)]
