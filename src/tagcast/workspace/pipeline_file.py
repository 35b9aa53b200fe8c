"""A workspace's `dvc.yaml`: its template, its upgrade, and the check of an edited one."""

import hashlib
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any

from tagcast.errors import TagcastError
from tagcast.filesystem import write_atomically

# Identifies tagcast's stages in dvc.yaml, dvc.lock and DVC's run cache.
STAGE_COMMAND = "tagcast stage"
# The SHA-256 of the template of each earlier release. Add one whenever a released template changes.
_EARLIER_TEMPLATE_HASHES = {"9eb028b6e69db01d8e71b95eefa6769bfd02967d82ec88aa77332f309668f9e9"}


def get_template_path(name: str) -> Path:
    """Return the installed template of `dvc.yaml` or `params.yaml`, or else the checkout's file."""
    package_directory = Path(__file__).parent
    installed = package_directory / "templates" / name
    return installed if installed.exists() else package_directory.parents[2] / name


def read_template(name: str) -> str:
    """Return the default content of `dvc.yaml` or `params.yaml`."""
    return get_template_path(name).read_text("utf-8")


@cache
def read_stage_definitions() -> dict[str, dict[str, Any]]:
    """Return the template's stages by name, in topological order. Do not modify the result."""
    from ruamel.yaml import YAML

    return YAML(typ="safe").load(read_template("dvc.yaml"))["stages"]


def list_stage_entries(definition: dict[str, Any], *fields: str) -> list[str]:
    """Return the paths or parameter names under a stage's `fields`, without their options.

    >>> list_stage_entries({"outs": ["a"], "metrics": [{"b": {"cache": False}}]}, "outs", "metrics")
    ['a', 'b']
    """
    entries = [entry for field in fields for entry in definition.get(field) or []]
    return [next(iter(entry)) if isinstance(entry, dict) else entry for entry in entries]


def upgrade_pipeline_file(root: Path) -> None:
    """Replace `root/dvc.yaml` with the template if it is an earlier release's, unedited."""
    file = root / "dvc.yaml"
    text = file.read_text("utf-8-sig", errors="replace")
    if hashlib.sha256(text.encode()).hexdigest() in _EARLIER_TEMPLATE_HASHES:
        _add_period_parameter(root / "params.yaml")
        write_atomically(file, read_template("dvc.yaml"))


def check_pipeline_file(root: Path) -> None:
    """Raise `TagcastError` unless `root/dvc.yaml` and `params.yaml` have all that the stages need.

    An edited `dvc.yaml` may add to the template. Without one of the template's dependencies, DVC
    would take a stale output for a current one.
    """
    from tagcast.workspace.params import read_yaml_mapping

    file, required_stages = root / "dvc.yaml", read_stage_definitions()
    if file.read_text("utf-8-sig", errors="replace") != read_template("dvc.yaml"):
        stages = read_yaml_mapping(file).get("stages")
        if missing := _list_missing_entries(stages if isinstance(stages, dict) else {}):
            raise TagcastError(
                f"{file} has been edited, so tagcast does not upgrade it, and it lacks "
                f"{'; '.join(missing)}. Add that, or delete the file and run `tagcast init`; "
                f"the current version is {get_template_path('dvc.yaml')}"
            )
    required_keys = {key for stage in required_stages.values() for key in stage.get("params", [])}
    if missing := sorted(required_keys - set(read_yaml_mapping(root / "params.yaml"))):
        raise TagcastError(
            f"{root / 'params.yaml'} lacks {', '.join(missing)}, which DVC tracks; copy the "
            f"missing keys from {get_template_path('params.yaml')}"
        )


def _list_missing_entries(stages: dict[str, Any]) -> list[str]:
    missing = []
    for name, required in read_stage_definitions().items():
        if not isinstance(stages.get(name), dict):
            missing.append(f"the stage {name}")
            continue
        for field in ("deps", "params", "outs", "metrics"):
            present = list_stage_entries(stages[name], field)
            missing += [
                f"`{entry}` under stages.{name}.{field}"
                for entry in list_stage_entries(required, field)
                if entry not in present
            ]
    return missing


def _add_period_parameter(file: Path) -> None:
    """Write the default `period_days`, which format 1's pipeline did not track, if it is absent."""
    from ruamel.yaml import YAML

    from tagcast.workspace.params import Params, read_yaml_mapping

    if "period_days" not in read_yaml_mapping(file):
        yaml, output = YAML(), StringIO()
        values = yaml.load(file.read_bytes()) or {}
        values["period_days"] = Params.model_fields["period_days"].default
        yaml.dump(values, output)
        write_atomically(file, output.getvalue())
