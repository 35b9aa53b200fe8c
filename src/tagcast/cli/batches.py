"""`tagcast batches`: lists, shows, accepts and drops batches."""

from dataclasses import asdict
from typing import Annotated, Literal

import typer

from tagcast.cli.options import (
    CURRENT_DIRECTORY,
    JsonOption,
    WorkspaceOption,
    print_note,
    print_result,
)

app = typer.Typer()
batches_app = typer.Typer(help="List batches of posts; accept or drop one.", no_args_is_help=True)
app.add_typer(batches_app, name="batches")

BatchIdArgument = Annotated[int, typer.Argument(metavar="ID", help="From `tagcast batches list`.")]
LimitOption = Annotated[
    int, typer.Option("--limit", min=1, max=10**9, help="The maximum number of rows to show.")
]
ExpectedStatusOption = Annotated[
    Literal["open", "unchecked", "accepted", "held"] | None,
    typer.Option("--if-status", help="Refuse unless the batch still has this status."),
]


@batches_app.command("list")
def print_batches(
    limit: LimitOption = 50,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """List the latest batches and every held batch, oldest first."""
    from tagcast.storage.batches import list_batches
    from tagcast.workspace.paths import Workspace

    store = Workspace.open(workspace).get_store()
    selected = list_batches(store, limit=limit) + list_batches(store, "held")
    batches = sorted({batch.id: batch for batch in selected}.values(), key=lambda batch: batch.id)
    lines = [f"{batch.created_at:%Y-%m-%d %H:%M}  {batch.format_summary()}" for batch in batches]
    print_result(
        list(map(asdict, batches)), "\n".join(lines) or "There are no batches yet.", as_json
    )


@batches_app.command("show")
def show_batch(
    batch_id: BatchIdArgument,
    limit: LimitOption = 50,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Show a batch's checks and its quarantined rows."""
    from tagcast.storage.batches import get_batch, list_quarantined_rows
    from tagcast.workspace.paths import Workspace

    store = Workspace.open(workspace).get_store()
    with store.read() as connection:
        batch = get_batch(connection, batch_id)
    rows = list_quarantined_rows(store, batch_id, limit)
    lines = [batch.format_summary()]
    for row in rows:
        location = "a row" if row["line"] is None else f"line {row['line']}"
        # `repr` escapes control characters, which a terminal would interpret.
        lines.append(f"  {location}: {repr(row['reason'])[1:-1]}: {(row['text'] or '')[:80]!r}")
    print_result({**asdict(batch), "quarantined": rows}, "\n".join(lines), as_json)


@batches_app.command("accept")
def accept_batch(
    batch_id: BatchIdArgument,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Store a held batch in spite of its checks."""
    from tagcast.services import batches
    from tagcast.workspace.paths import Workspace

    batch = batches.accept_batch(Workspace.open(workspace), batch_id)
    print_result(asdict(batch), batch.format_summary(), as_json)


@batches_app.command("drop")
def drop_batch(
    batch_id: BatchIdArgument,
    expected_status: ExpectedStatusOption = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Discard a held batch, or roll back a stored one: remove its posts and revert its edits."""
    from tagcast.services import batches
    from tagcast.workspace.paths import Workspace

    batch, removed_count = batches.drop_batch(Workspace.open(workspace), batch_id, expected_status)
    print_result(
        {**asdict(batch), "removed": removed_count},
        f"{batch.source} (batch {batch.id}): dropped, {removed_count:,} removed",
        as_json,
    )
    if removed_count < batch.added:
        print_note("Its other posts were already removed, or are also in other batches, and stay.")
