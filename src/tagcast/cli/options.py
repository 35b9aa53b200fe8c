"""The options and output functions that all commands share."""

import json
import os
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from tagcast.cli.startup import suspend_garbage_collection
from tagcast.errors import TagcastError
from tagcast.workspace.paths import TRACKING_URI, Workspace

CURRENT_DIRECTORY = Path()


@cache
def _import_alias_repair() -> Callable[[Workspace], None]:
    with suspend_garbage_collection():  # It imports SQLAlchemy and pydantic.
        from tagcast.services.tracking import repair_aliases
    return repair_aliases


def repair_local_aliases(path: Path) -> Path:
    """Before any command, restore aliases that were moved in the workspace's own MLflow."""
    workspace = Workspace(path)
    if (workspace.root / "state" / "mlflow.db").is_file() and not os.environ.get(TRACKING_URI):
        repair_aliases = _import_alias_repair()
        # The command reports an unusable workspace itself.
        with suppress(TagcastError, OSError), closing(Workspace.open(path)) as workspace:
            repair_aliases(workspace)
    return path


WorkspaceOption = Annotated[
    Path,
    typer.Option(
        "--workspace",
        envvar="TAGCAST_WORKSPACE",
        metavar="DIR",
        help="The workspace.",
        callback=repair_local_aliases,
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def print_result(data: object, text: str, as_json: bool) -> None:
    """Print a command's result on standard output: `data` if `as_json`, else `text`."""
    typer.echo(json.dumps(data, default=str, ensure_ascii=False) if as_json else text)


def print_note(message: str) -> None:
    """Print progress or a warning on standard error."""
    typer.echo(message, err=True)
