"""`tagcast promote`, `rollback`, `pause`, `resume` and `status`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tagcast.cli.options import CURRENT_DIRECTORY, JsonOption, WorkspaceOption, print_result
from tagcast.cli.startup import suspend_garbage_collection
from tagcast.errors import TagcastError
from tagcast.workspace.paths import TRACKING_URI, Workspace

if TYPE_CHECKING:
    from tagcast.releases.records import Decision

app = typer.Typer()

MAX_LISTED_DECISIONS = 10


@app.command(name="promote")
def promote_candidate(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Run the checks, and change nothing.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Promote any candidate that is valid and loads.")
    ] = False,
    reason: Annotated[str, typer.Option("--reason", help="Why it is forced, for the log.")] = "",
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Evaluate the pipeline's outputs at the gate, and promote them if they pass."""
    from tagcast.services import production

    if force != bool(reason.strip()):
        raise TagcastError("--force and --reason TEXT must be given together")
    decision = production.promote(Workspace.open(workspace), dry_run, reason.strip() or None)
    report_decision(decision, as_json, dry_run)


@app.command(name="rollback")
def roll_back_release(
    to: Annotated[
        int | None, typer.Option("--to", metavar="VERSION", help="Default: the previous release.")
    ] = None,
    reason: Annotated[str, typer.Option("--reason", help="Why, for the log.")] = "",
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Make an earlier release the champion."""
    from tagcast.services import production

    report_decision(production.rollback(Workspace.open(workspace), to, reason), as_json)


@app.command(name="pause")
def pause_promotion(
    workspace: WorkspaceOption = CURRENT_DIRECTORY, as_json: JsonOption = False
) -> None:
    """Stop automatic promotion and rollback. Checkpoints are still updated."""
    from tagcast.services import production

    report_decision(production.set_paused(Workspace.open(workspace), True), as_json)


@app.command(name="resume")
def resume_promotion(
    workspace: WorkspaceOption = CURRENT_DIRECTORY, as_json: JsonOption = False
) -> None:
    """Restart automatic promotion and rollback."""
    from tagcast.services import production

    report_decision(production.set_paused(Workspace.open(workspace), False), as_json)


@app.command(name="status")
def show_status(
    workspace: WorkspaceOption = CURRENT_DIRECTORY, as_json: JsonOption = False
) -> None:
    """Show the posts, the champion and the decisions."""
    with suspend_garbage_collection():
        from tagcast.services.status import get_status
        from tagcast.services.tracking import repair_aliases

        opened_workspace = Workspace.open(workspace)
        status = get_status(opened_workspace)
        if os.environ.get(TRACKING_URI):  # Every command checks the workspace's own MLflow.
            repair_aliases(opened_workspace)
    print_result(status, "\n".join(_format_status_lines(status)), as_json)


def report_decision(decision: Decision, as_json: bool, dry_run: bool = False) -> None:
    """Print `decision` as a command's result."""
    from tagcast.services.status import format_decision, serialize_decision

    data = serialize_decision(decision) | {"dry_run": dry_run}
    print_result(data, format_decision(decision, dry_run), as_json)


def _format_status_lines(status: dict[str, Any]) -> list[str]:
    posts = f"{status['posts']:,} by {status['authors']:,} authors"
    if status["posts"]:
        posts += f", {status['oldest']:%Y-%m-%d} to {status['newest']:%Y-%m-%d}"
    rows = {"Posts": posts + (" (generated for the demo)" if status["demo"] else "")}
    if status["held_batches"]:
        rows["Held"] = f"{status['held_batches']} batches; see `tagcast batches list`"
    rows["Champion"] = "none yet; train one with `tagcast run FILE`"
    if status["champion"]:
        learned = f"learned until {status['learned_until']:%Y-%m-%d}"
        rows["Champion"] = f"release {status['champion']} ({status['best']}, {learned})"
    if status["previous"]:
        rows["Previous"] = f"release {status['previous']}"
    if status["paused"]:
        rows["Paused"] = "no automatic promotion or rollback until `tagcast resume`"
    if erasures := status["waiting_erasures"]:
        since = f"since {erasures[0]['created_at']:%Y-%m-%d}"
        rows["Erasures"] = f"{len(erasures)} waiting for a cold training to be promoted, {since}"
    if uncleared := status["uncleared_erasures"]:
        cause = uncleared[-1]["error"] or "the next `tagcast run` clears them"
        rows["Copies"] = f"not yet cleared for {len(uncleared)} erasures: {cause}"
    lines = [f"{name + ':':10}{value}" for name, value in rows.items()]
    if status["decisions"]:
        lines.append("Latest decisions:")
    for row in status["decisions"][-MAX_LISTED_DECISIONS:]:
        decided_at = row["decided_at"][:16].replace("T", " ")
        lines.append(f"{row['id']:4}  {decided_at}  {row['verdict']:12}{row['reason']}")
    return lines
