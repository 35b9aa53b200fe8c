"""`tagcast suggest`: for one draft, a file of drafts, or the stored posts that have no hashtag."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tagcast.cli import ingest
from tagcast.cli.options import (
    CURRENT_DIRECTORY,
    JsonOption,
    WorkspaceOption,
    print_note,
    print_result,
)
from tagcast.cli.startup import suspend_garbage_collection
from tagcast.errors import TagcastError
from tagcast.ingestion.files.options import ReadOptions
from tagcast.workspace.paths import Workspace

if TYPE_CHECKING:
    import polars as pl

    from tagcast.recommender import Recommender

app = typer.Typer()

_MAX_LISTED_AUTHORS = 5


@app.command(name="suggest")
def suggest_hashtags(
    text: Annotated[str | None, typer.Argument(help="The draft, in quotes.")] = None,
    user: Annotated[
        str | None, typer.Option("--user", help="The author, unless a column names one.")
    ] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="The maximum number of tags.")] = 5,
    min_score: Annotated[
        float | None,
        typer.Option(
            "--min-score",
            metavar="P",
            min=0,
            max=1,
            help="Drop fusion's tags below this probability. Default: 0.25 in CSV, TSV and "
            "Excel output, and otherwise 0.",
        ),
    ] = None,
    model: Annotated[
        str, typer.Option("--model", help="best, fusion, amen, pmhrec or recent.")
    ] = "best",
    prefix: Annotated[
        str | None, typer.Option("--prefix", help="Only tags with this prefix.")
    ] = None,
    at: Annotated[
        str | None, typer.Option("--at", metavar="TIME", help="The planned time. Default: now.")
    ] = None,
    input_path: Annotated[
        Path | None, typer.Option("--batch", metavar="FILE", help="A table of drafts.")
    ] = None,
    untagged: Annotated[
        bool, typer.Option("--untagged", help="The stored posts that have no hashtag.")
    ] = False,
    output_path: Annotated[
        Path | None,
        typer.Option("--out", metavar="FILE", help="The table, with tags, scores and reasons."),
    ] = None,
    column: ingest.ColumnOption = None,
    date_order: ingest.DateOrderOption = None,
    timezone: ingest.TimezoneOption = None,
    encoding: ingest.EncodingOption = None,
    sheet: ingest.SheetOption = None,
    workspace_directory: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Suggest hashtags for a draft, or for many."""
    if (text is not None) + (input_path is not None) + untagged != 1:
        raise TagcastError("give one of: a draft in quotes, --batch FILE --out FILE, or --untagged")
    if prefix and text is None:
        raise TagcastError("--prefix requires a single draft")
    if output_path and text is not None:
        raise TagcastError("--out requires --batch or --untagged")
    if input_path and not output_path:
        raise TagcastError("--batch needs --out FILE, such as --out tagged.csv")
    options = ingest.create_read_options(user, column, date_order, timezone, encoding, sheet)
    workspace, time = Workspace.open(workspace_directory), _parse_time(at, options)
    recommender = _load_recommender(workspace, model)
    unknown_authors = [user] if user and not recommender.knows(user) else []

    if text is not None:
        suggestions = recommender.suggest(text, user, k, time, prefix, min_score=min_score or 0.0)
        width = max((len(suggestion.tag) for suggestion in suggestions), default=0)
        lines = [f"#{tag:<{width}}  {score:.3f}  {reason}" for tag, score, reason in suggestions]
        data = [suggestion._asdict() for suggestion in suggestions]
        print_result(data, "\n".join(lines) or "No tag fits.", as_json)
    elif input_path and output_path:
        from tagcast.services.sheets import tag_sheet

        result = tag_sheet(
            recommender,
            input_path,
            output_path,
            options,
            k=k,
            min_score=min_score,
            default_time=time,
        )
        for message in result.notes:
            print_note(message)
        unknown_authors = result.unknown_authors
        details = {"columns": result.columns, "notes": result.notes}
        _print_output_summary(result.draft_count, output_path, details, as_json)
    else:
        _tag_stored_posts(workspace, recommender, user, k, min_score, time, output_path, as_json)
    _print_unknown_authors(workspace, unknown_authors)


def _tag_stored_posts(
    workspace: Workspace,
    recommender: Recommender,
    user: str | None,
    k: int,
    min_score: float | None,
    time: datetime | None,
    output_path: Path | None,
    as_json: bool,
) -> None:
    import polars as pl

    from tagcast.ingestion.files.tables import check_writable
    from tagcast.services import sheets

    if output_path:
        check_writable(output_path)
    if min_score is None:
        min_score = sheets.get_default_min_score(output_path)
    author = user and (recommender.resolve_author(user) or user)
    posts = sheets.read_untagged_posts(workspace.get_store(), author)
    drafts = posts.select("text", "user", at=pl.lit(time) if time else "created_at")
    suggestions = sheets.compute_suggestions(recommender, drafts, k, min_score)
    if output_path:
        sheets.write_suggestions(posts, suggestions, output_path)
        _print_output_summary(len(posts), output_path, {}, as_json)
    else:
        _print_posts(posts.hstack(suggestions), as_json)


@suspend_garbage_collection()
def _load_recommender(workspace: Workspace, model: str) -> Recommender:
    from tagcast.recommender import load_champion

    return load_champion(workspace, model)


def _parse_time(value: str | None, options: ReadOptions) -> datetime | None:
    if value is None:
        return None

    import polars as pl

    from tagcast.ingestion.files.times import parse_times

    times = parse_times(pl.Series([value]), options.date_order, options.timezone)
    if times[0] is None:
        raise TagcastError(f"--at {value!r} is not a time; write it like 2025-03-22T09:00")
    return times[0]


def _print_output_summary(row_count: int, path: Path, details: dict, as_json: bool) -> None:
    data = {"drafts": row_count, "out": path, **details}
    print_result(data, f"Wrote {row_count:,} rows to {path}.", as_json)


def _print_unknown_authors(workspace: Workspace, handles: list[str]) -> None:
    from tagcast.services.authors import find_nearest_handles
    from tagcast.text.handles import normalize_handle

    aliases = workspace.get_store().get_aliases() if handles else {}
    for handle in handles[:_MAX_LISTED_AUTHORS]:
        if normalize_handle(handle) in aliases:
            print_note(
                f"The author {handle!r} has used no hashtag yet, so the tags are not personal."
            )
            continue
        nearest = find_nearest_handles(handle, aliases)
        hint = f" Nearest handles: {', '.join(map(repr, nearest))}." if nearest else ""
        print_note(f"The author {handle!r} is unknown, so the tags are not personal.{hint}")
    if len(handles) > _MAX_LISTED_AUTHORS:
        print_note(f"The same applies to {len(handles) - _MAX_LISTED_AUTHORS:,} more authors.")


def _print_posts(posts: pl.DataFrame, as_json: bool) -> None:
    if as_json:
        typer.echo(posts.write_json())
        return
    lines = [
        f"{user!r} {post_id!r}  {text[:60]!r}  {' '.join('#' + tag for tag in tags)}"
        for user, post_id, text, tags in posts.select("user", "id", "text", "tags").iter_rows()
    ]
    typer.echo("\n".join(lines) or "No stored post is without a hashtag.")
