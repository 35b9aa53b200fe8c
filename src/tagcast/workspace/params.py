"""The schema and parser of `params.yaml`. Each package defines its own section."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator
from ruamel.yaml import YAML, YAMLError

from tagcast.errors import TagcastError
from tagcast.evaluation.settings import WindowSettings
from tagcast.ingestion.crawlers.settings import CrawlSettings, Source
from tagcast.ingestion.settings import ValidationSettings
from tagcast.models.settings import ModelSettings
from tagcast.releases.settings import GateSettings, ReleaseSettings
from tagcast.workspace.monitoring_settings import MonitoringSettings
from tagcast.workspace.schedules import ScheduleSettings

# Values, by section and key, that replace those of `params.yaml` for one run.
Overrides = Mapping[str, Mapping[str, Any]]


class Params(ModelSettings):
    """The validated content of `params.yaml`."""

    period_days: float = Field(default=7, gt=0, le=3650)
    sources: tuple[Source, ...] = ()
    crawl: CrawlSettings = Field(default_factory=CrawlSettings)
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    windows: WindowSettings = Field(default_factory=WindowSettings)
    gate: GateSettings = Field(default_factory=GateSettings)
    releases: ReleaseSettings = Field(default_factory=ReleaseSettings)
    monitoring: MonitoringSettings = Field(default_factory=MonitoringSettings)
    schedules: ScheduleSettings = Field(default_factory=ScheduleSettings)

    @property
    def models(self) -> ModelSettings:
        """The sections that are stored with a release's weights."""
        return ModelSettings(**{name: getattr(self, name) for name in ModelSettings.model_fields})

    @field_validator("sources")
    @classmethod
    def _check_unique_names(cls, sources: tuple[Source, ...]) -> tuple[Source, ...]:
        names = [source.name for source in sources]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two sources are named {name}")
        return sources


def read_yaml_mapping(file: Path) -> dict[str, Any]:
    """Parse a YAML file whose top level is a mapping, with the parser that DVC uses.

    No error message quotes a value, since the file may hold a token by mistake.
    """
    try:
        values = YAML(typ="safe").load(file.read_bytes()) or {}
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f" at line {mark.line + 1}" if mark else ""
        problem = "repeats a key" if "Duplicate" in type(error).__name__ else "is not valid YAML"
        raise TagcastError(f"{file} {problem}{location}") from None
    if not isinstance(values, dict):
        raise TagcastError(f"{file} must hold sections of the form `name:`")
    return values


def read_params(file: Path, overrides: Overrides | None = None) -> Params:
    """Parse and validate `file`, with `overrides` applied.

    Raises:
        TagcastError: A key is unknown or a value is invalid. The message names the key only.
    """
    values = read_yaml_mapping(file)
    # A section whose lines are all commented out reads as null.
    values = {k: v for k, v in values.items() if v is not None or k not in Params.model_fields}
    for section, keys in (overrides or {}).items():
        values[section] = {**values.get(section, {}), **keys}
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        problems = "; ".join(_format_problem(problem) for problem in error.errors())
        raise TagcastError(f"{file}: {problems}") from None


def _format_problem(problem: Mapping[str, Any]) -> str:
    *parents, key = problem["loc"]
    path = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"{path}: {problem['msg'].removeprefix('Value error, ')}"
    section: Any = Params
    for parent in parents:
        section = Source if isinstance(parent, int) else section.model_fields[parent].annotation
    matches = difflib.get_close_matches(str(key), getattr(section, "model_fields", ()), n=1)
    return f"{path} is not a parameter" + (f" (did you mean {matches[0]}?)" if matches else "")
