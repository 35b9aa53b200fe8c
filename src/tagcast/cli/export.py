"""`tagcast export`: writes the stored posts to standard output or a file."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tagcast.cli.options import CURRENT_DIRECTORY, WorkspaceOption

app = typer.Typer()


@app.command("export")
def export_posts(
    output_file: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="FILE", help="A .jsonl, .json, .csv, .tsv, .xlsx or .parquet file."
        ),
    ] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    _: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Write every post as JSON Lines, oldest first. `tagcast ingest` reads the result back."""
    import polars as pl

    from tagcast.filesystem import replace_atomically
    from tagcast.ingestion.files.tables import check_writable, write_table
    from tagcast.workspace.paths import Workspace

    chunks = Workspace.open(workspace).get_store().iter_posts()
    formatted_time = pl.col("created_at").dt.to_string("%Y-%m-%dT%H:%M:%S%.f+00:00")
    lines = (posts.with_columns(formatted_time).write_ndjson().encode() for posts in chunks)
    if output_file is None:
        sys.stdout.buffer.writelines(lines)
        return
    check_writable(output_file)
    if output_file.suffix.lower() in (".jsonl", ".ndjson"):
        with replace_atomically(output_file) as temporary_file, temporary_file.open("wb") as file:
            file.writelines(lines)
    else:
        write_table(pl.concat(chunks), output_file)
