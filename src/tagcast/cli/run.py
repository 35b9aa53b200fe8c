"""`tagcast init`, `tagcast run`, and the `tagcast stage` that `dvc.yaml` calls."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from tagcast.cli import ingest
from tagcast.cli.options import (
    CURRENT_DIRECTORY,
    JsonOption,
    WorkspaceOption,
    print_note,
    print_result,
)
from tagcast.cli.releases import report_decision
from tagcast.workspace.paths import Workspace

app = typer.Typer()


@app.command(name="init")
def initialize_workspace(
    workspace: WorkspaceOption = CURRENT_DIRECTORY, as_json: JsonOption = False
) -> None:
    """Create a workspace."""
    root = Workspace.ensure(workspace).root
    print_result({"workspace": root}, f"{root} is a workspace. Next: `tagcast run FILE`.", as_json)


@app.command(name="run")
def run_retraining(
    files: Annotated[list[Path] | None, typer.Argument(help="Posts to ingest first.")] = None,
    user: ingest.UserOption = None,
    column: ingest.ColumnOption = None,
    date_order: ingest.DateOrderOption = None,
    timezone: ingest.TimezoneOption = None,
    encoding: ingest.EncodingOption = None,
    sheet: ingest.SheetOption = None,
    as_of: Annotated[
        datetime | None,
        typer.Option(
            "--as-of", metavar="DATE", help="Use only earlier posts (UTC), and do not promote."
        ),
    ] = None,
    cold: Annotated[bool, typer.Option("--cold", help="Do not start from the champion.")] = False,
    promote: Annotated[
        bool, typer.Option("--promote/--no-promote", help="--no-promote makes the gate a dry run.")
    ] = True,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Ingest files, retrain what is stale, and promote the result if it passes the gate."""
    from tagcast.services.retraining import retrain

    options = ingest.create_read_options(user, column, date_order, timezone, encoding, sheet)
    if not files:
        opened_workspace = Workspace.ensure(workspace)
    else:
        from tagcast.ingestion.files.reader import find_files
        from tagcast.services.ingest import ingest_files

        sources = find_files(files)  # First, so that a mistyped name creates no workspace.
        opened_workspace = Workspace.ensure(workspace)
        result = ingest_files(opened_workspace, sources, options)
        if summary := result.format_summary(with_cli_hints=True):
            print_note(summary)
        result.raise_if_incomplete()
    decision = retrain(opened_workspace, as_of=as_of, cold=cold, dry_run=not promote)
    report_decision(decision, as_json, dry_run=not promote)


@app.command(name="stage", hidden=True)
def run_stage(name: str) -> None:
    """Run one stage of dvc.yaml in the current directory."""
    from tagcast.pipeline.stages import execute_stage

    execute_stage(name, Path.cwd())
