"""`tagcast serve`."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from tagcast.cli.options import CURRENT_DIRECTORY, WorkspaceOption, print_note
from tagcast.errors import TagcastError
from tagcast.models.registry import RELEASE_MODELS
from tagcast.workspace.paths import Workspace

app = typer.Typer()


@app.command("serve")
def serve_workspace(
    port: Annotated[
        int, typer.Option("--port", min=0, max=65535, help="0 takes any free port.")
    ] = 8000,
    host: Annotated[
        str,
        typer.Option("--host", metavar="ADDRESS", help="Beyond loopback, reads need a token too."),
    ] = "127.0.0.1",
    worker_count: Annotated[
        int, typer.Option("--workers", min=1, help="Processes, each with its own model state.")
    ] = 1,
    model: Annotated[
        Literal["best", *RELEASE_MODELS],  # type: ignore[valid-type]
        typer.Option("--model", help="best loads every model; any other is the only one loaded."),
    ] = "best",
    workspace_directory: WorkspaceOption = CURRENT_DIRECTORY,
) -> None:
    """Serve the HTTP API and the dashboard. A new directory becomes a workspace."""
    from tagcast.serving import launcher
    from tagcast.serving.access import TOKEN_VARIABLE, create_access_policy, get_token_file
    from tagcast.serving.sessions import SessionSigner

    with launcher.create_listener(host, port) as listener:
        workspace = _open_or_create_workspace(workspace_directory)
        policy = create_access_policy(workspace, host)
        url = launcher.get_listener_url(host, listener)
        is_token_given = bool(os.environ.get(TOKEN_VARIABLE, "").strip())
        print_note(
            f"Dashboard: {url}/\n"
            f"Sign in:   {url}{SessionSigner(policy.admin_token).create_sign_in_path()}\n"
            f"API:       {url}/docs\n"
            f"Token:     in {TOKEN_VARIABLE if is_token_given else get_token_file(workspace)}\n"
            f"Workspace: {workspace.root}"
        )
        launcher.run_server(workspace, policy, listener, model, worker_count)


@app.command("finish-erasures", hidden=True)
def finish_erasures(workspace_directory: WorkspaceOption = CURRENT_DIRECTORY) -> None:
    """Clear the remaining copies of erased posts and authors."""
    from tagcast.services.erasure import clear_erased_copies

    clear_erased_copies(Workspace.open(workspace_directory))


def _open_or_create_workspace(directory: Path) -> Workspace:
    try:
        return Workspace.open(directory)
    except TagcastError:
        return Workspace.ensure(directory)
