"""The workspaces that one Airflow runs, as its environment describes them.

`TAGCAST_WORKSPACE` is the unnamed workspace. Each `TAGCAST_WORKSPACE__NAME` adds a named one,
whose variables, DAG ids, asset and connections all end in `__NAME`.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tagcast.errors import TagcastError
from tagcast.workspace.params import Params
from tagcast.workspace.paths import Workspace

NAMED_WORKSPACE_PREFIX = "TAGCAST_WORKSPACE__"
_NAME_PATTERN = re.compile(r"[A-Z0-9]+(_[A-Z0-9]+)*")
# A named workspace never inherits these, since they locate or unlock another workspace's data.
_UNSHARED_PREFIXES = ("TAGCAST_", "MLFLOW_TRACKING_")
_LOCATION_VARIABLES = ("TAGCAST_WORKSPACE", "TAGCAST_DATABASE_URL", "TAGCAST_ARTIFACT_ROOT")


@dataclass(frozen=True)
class WorkspaceConfig:
    """One workspace of an Airflow.

    Attributes:
        name: In lower case; empty for the unnamed workspace.
    """

    name: str = ""

    def qualify_id(self, base_id: str) -> str:
        """Return the id of this workspace's DAG, asset or connection `base_id`."""
        return f"{base_id}__{self.name}" if self.name else base_id

    def get_variable(self, variable: str) -> str | None:
        """Return this workspace's own value of an environment variable."""
        return os.environ.get(f"{variable}__{self.name.upper()}" if self.name else variable) or None

    @property
    def queue(self) -> str | None:
        """The Celery queue of the host that has the workspace; None for Airflow's default."""
        return self.get_variable("TAGCAST_WORKSPACE_QUEUE") or self.name or None

    @property
    def is_remote(self) -> bool:
        """Whether a worker without the workspace's files can crawl for it."""
        return all(map(self.get_variable, ("TAGCAST_DATABASE_URL", "TAGCAST_ARTIFACT_ROOT")))

    @cached_property
    def params(self) -> Params:
        """The parameters, or the defaults if they are invalid: the tasks then report the error."""
        try:
            with self.open_workspace() as workspace:
                return workspace.read_params()
        except TagcastError:
            return Params()

    @contextmanager
    def open_workspace(self) -> Iterator[Workspace]:
        """Open the workspace, with its variables in `os.environ` until the block ends."""
        if not (directory := self.get_variable("TAGCAST_WORKSPACE")):
            raise TagcastError("set TAGCAST_WORKSPACE in Airflow's environment")
        with _replace_environment(self._build_environment()):
            yield Workspace.open(directory)

    def _build_environment(self) -> dict[str, str]:
        if not self.name:
            return dict(os.environ)
        suffix = f"__{self.name.upper()}"
        shared = {k: v for k, v in os.environ.items() if not k.startswith(_UNSHARED_PREFIXES)}
        # Airflow's own settings have double underscores too.
        own = {k: v for k, v in os.environ.items() if k.endswith(suffix) and k[:7] != "AIRFLOW"}
        return shared | own | {key.removesuffix(suffix): value for key, value in own.items()}


def list_workspace_configs() -> list[WorkspaceConfig]:
    """Return every workspace. If none is named, this is the unnamed one, even if it is unset.

    Raises:
        TagcastError: A name is invalid, or two workspaces share a location.
    """
    configs = []
    for variable in sorted(os.environ):
        if variable.startswith(NAMED_WORKSPACE_PREFIX) and os.environ[variable]:
            name = variable.removeprefix(NAMED_WORKSPACE_PREFIX)
            if not _NAME_PATTERN.fullmatch(name):
                raise TagcastError(
                    f"{variable}: a workspace's name consists of capital letters, digits and "
                    "single underscores"
                )
            configs.append(WorkspaceConfig(name.lower()))
    if not configs or os.environ.get("TAGCAST_WORKSPACE"):
        configs.insert(0, WorkspaceConfig())
    for variable in _LOCATION_VARIABLES:
        _check_distinct_values(configs, variable)
    return configs


def _check_distinct_values(configs: list[WorkspaceConfig], variable: str) -> None:
    owners: dict[Path, str] = {}
    for config in configs:
        if value := config.get_variable(variable):
            name = config.qualify_id(variable).upper()
            # `Path` also normalizes a URL's trailing slash. The value may contain a password.
            if (owner := owners.setdefault(Path(value), name)) != name:
                raise TagcastError(f"{owner} and {name} are equal; each workspace needs its own")


@contextmanager
def _replace_environment(variables: dict[str, str]) -> Iterator[None]:
    original = dict(os.environ)

    def apply_variables(target: dict[str, str]) -> None:
        for name in os.environ.keys() - target.keys():
            del os.environ[name]
        os.environ.update(target)

    apply_variables(variables)
    try:
        yield
    finally:
        apply_variables(original)
