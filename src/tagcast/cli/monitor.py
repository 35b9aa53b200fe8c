"""`tagcast monitor`."""

import typer

from tagcast.cli.options import CURRENT_DIRECTORY, JsonOption, WorkspaceOption, print_result
from tagcast.workspace.paths import Workspace

app = typer.Typer()


@app.command(name="monitor")
def monitor_workspace(
    workspace: WorkspaceOption = CURRENT_DIRECTORY, as_json: JsonOption = False
) -> None:
    """Score new live posts, update the alerts, and roll back a worse release."""
    opened_workspace = Workspace.open(workspace)
    from tagcast.services.monitor import run_monitor

    result = run_monitor(opened_workspace)
    print_result(result.model_dump(mode="json"), result.format_summary(), as_json)
    result.raise_if_failed()
