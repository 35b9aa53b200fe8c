"""`tagcast backup`."""

from pathlib import Path
from typing import Annotated

import typer

from tagcast.cli.options import CURRENT_DIRECTORY, JsonOption, WorkspaceOption, print_result
from tagcast.workspace.paths import Workspace

app = typer.Typer()


@app.command(name="backup")
def back_up_workspace(
    directory: Annotated[Path, typer.Argument(help="A new directory, outside the workspace.")],
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Copy the posts, releases and settings, without stopping servers or crawls."""
    from tagcast.services.backup import create_backup

    root = create_backup(Workspace.open(workspace), directory).root
    text = f"{root} is a workspace: to restore it, copy it to its new location."
    print_result({"backup": root}, text, as_json)
