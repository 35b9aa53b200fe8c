"""`tagcast ingest`, and the options for reading files, which other commands share."""

import gc
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tagcast.cli.options import CURRENT_DIRECTORY, JsonOption, WorkspaceOption, print_result
from tagcast.errors import TagcastError
from tagcast.ingestion.files.options import FIELDS, ReadOptions

if TYPE_CHECKING:
    from tagcast.services.ingest import FilePreview, IngestReport

app = typer.Typer()

_PREVIEW_TEXT_LENGTH = 70

DateOrder = Literal["day-first", "month-first"]

UserOption = Annotated[
    str | None, typer.Option("--user", metavar="NAME", help="The author of posts that name none.")
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="FIELD=HEADER",
        help=f"The header or number of the column of a field ({', '.join(FIELDS)}). "
        "FIELD= reads none. Repeatable.",
    ),
]
DateOrderOption = Annotated[
    DateOrder | None, typer.Option("--date-order", help="How to read 03/04/2024.")
]
TimezoneOption = Annotated[
    str | None,
    typer.Option("--timezone", metavar="ZONE", help="The zone of times that name none (UTC)."),
]
EncodingOption = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="A text file's encoding.")
]
SheetOption = Annotated[
    str | None, typer.Option("--sheet", metavar="NAME", help="The sheet of a workbook to read.")
]


def create_read_options(
    user: str | None = None,
    column: list[str] | None = None,
    date_order: DateOrder | None = None,
    timezone: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> ReadOptions:
    """Return the `ReadOptions` for the shared options. `column` holds "FIELD=HEADER" pairs."""
    columns = {}
    for pair in column or []:
        field, separator, header = pair.partition("=")
        if not separator:
            raise TagcastError(f"--column {pair}: expected FIELD=HEADER, such as text=body.")
        columns[field.strip().lower()] = header
    return ReadOptions(user, columns, date_order, timezone, encoding, sheet)


@app.command(name="ingest")
def ingest_command(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Tables, JSON, account downloads or directories."),
    ],
    user: UserOption = None,
    column: ColumnOption = None,
    date_order: DateOrderOption = None,
    timezone: TimezoneOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    live: Annotated[
        bool, typer.Option("--live", help="New traffic, not history: monitoring scores it.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the first posts as understood; store nothing.")
    ] = False,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Check posts from files and store them. Giving a file again changes nothing."""
    from tagcast.ingestion.files.discovery import find_files
    from tagcast.services.ingest import ingest_files
    from tagcast.workspace.paths import Workspace

    # Rows have no reference cycles, and the default threshold makes JSON 40% slower to read.
    gc.set_threshold(100_000)
    options = create_read_options(user, column, date_order, timezone, encoding, sheet)
    if dry_run:
        _print_previews(files, options, as_json)
        return
    sources = find_files(files)  # First, so that a mistyped name creates no workspace.
    result = ingest_files(Workspace.ensure(workspace), sources, options, live)
    summary = result.format_summary(with_values=True, with_cli_hints=True)
    if summary or (as_json and result.batches):
        data = {
            **result.get_totals(),
            "held": [batch.id for batch in result.held],
            "batches": [asdict(batch) for batch in result.batches],
            **_serialize_read_details(result),
        }
        print_result(data, summary, as_json)
    result.raise_if_incomplete()


def _print_previews(paths: list[Path], options: ReadOptions, as_json: bool) -> None:
    from tagcast.services.ingest import IngestReport, preview_file

    outcome, data, sections = IngestReport(), [], []
    for path in paths:
        preview = preview_file(path, options)
        if preview.error:
            outcome.add_error(preview.error)
        else:
            sections.append(_format_preview(path, preview))
        data.append(
            {
                "path": path,
                "formats": preview.formats,
                "posts": preview.posts.to_dicts(),
                "problems": [{"line": line, "reason": reason} for line, reason in preview.problems],
                "error": preview.error and str(preview.error),
                **_serialize_read_details(preview),
            }
        )
    print_result({"files": data}, "\n\n".join([*sections, "Dry run: nothing was stored."]), as_json)
    outcome.raise_if_incomplete()


def _format_preview(path: Path, preview: "FilePreview") -> str:
    from tagcast.services.ingest import format_read_details, get_reason_hints

    lines = [f"{path}: {', '.join(preview.formats)}"]
    lines += format_read_details(preview.tables, preview.skipped, preview.private_count)
    for user, created_at, text, is_repost, tags in preview.posts.iter_rows():
        excerpt = text[:_PREVIEW_TEXT_LENGTH] + "…" * (len(text) > _PREVIEW_TEXT_LENGTH)
        labels = " ".join(["(repost)"] * is_repost + [f"#{tag}" for tag in tags])
        # `repr` escapes control characters.
        line = f"  {created_at:%Y-%m-%d %H:%M} UTC  {user!r}  {excerpt!r}  {repr(labels)[1:-1]}"
        lines.append(line.rstrip())
    if preview.problems:
        lines.append(f"{preview.problem_count:,} would be quarantined:")
        lines += [f"  line {number}: {repr(reason)[1:-1]}" for number, reason in preview.problems]
        lines += get_reason_hints(" ".join(reason for _, reason in preview.problems))
    return "\n".join(lines)


def _serialize_read_details(result: "FilePreview | IngestReport") -> dict[str, Any]:
    return {
        "columns": [asdict(table) for table in result.tables],
        "skipped": [{"name": item.name, "reason": item.reason} for item in result.skipped],
        "not_public": result.private_count,
    }
