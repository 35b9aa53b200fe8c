"""`tagcast crawl`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from tagcast.cli.options import (
    CURRENT_DIRECTORY,
    JsonOption,
    WorkspaceOption,
    print_note,
    print_result,
)

if TYPE_CHECKING:
    from tagcast.ingestion.crawlers.settings import Source
    from tagcast.services.crawl import CostEstimate
    from tagcast.workspace.paths import Workspace

app = typer.Typer()

_TOTAL_KEYS = (
    "added",
    "updated",
    "unchanged",
    "rejected",
    "deleted",
    "withdrawn",
    "restored",
    "dollars",
)


@app.command(name="crawl")
def crawl_sources(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="Names from params.yaml. Default: all."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the maximum cost, and fetch nothing.")
    ] = False,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Fetch everything again. X bills for it again.")
    ] = False,
    workspace_directory: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Fetch new posts from the sources in params.yaml, and apply deletions and edits."""
    from tagcast.services.crawl import estimate_cost, select_sources
    from tagcast.workspace.paths import Workspace

    workspace = Workspace.open(workspace_directory)
    sources = select_sources(workspace, names or [])
    if dry_run:
        _print_estimate(estimate_cost(workspace, sources), as_json)
    else:
        _run_crawls(workspace, sources, from_start, as_json)


def _run_crawls(
    workspace: Workspace, sources: list[Source], from_start: bool, as_json: bool
) -> None:
    from tagcast.services.crawl import crawl_source
    from tagcast.services.erasure import try_clear_erased_copies

    results = []
    for source in sources:
        print_note(f"Crawling {source.name} at {source.server_url}")
        results.append(crawl_source(workspace, source.name, from_start=from_start))
        for error in results[-1].errors:
            print_note(f"error: {source.name}: {error}")
    rows = [result.to_dict() for result in results]
    totals = {key: round(sum(row[key] for row in rows), 6) for key in _TOTAL_KEYS}
    summary = "\n".join(result.format_summary() for result in results)
    print_result(totals | {"sources": rows}, summary, as_json)
    try_clear_erased_copies(workspace)
    if any(result.error or result.held for result in results):
        raise typer.Exit(1)


def _print_estimate(estimate: CostEstimate, as_json: bool) -> None:
    costs = estimate.source_costs.items()
    lines = [
        f"{name}: free" if cost is None else f"{name}: at most ${cost:,.2f}" for name, cost in costs
    ]
    lines.append(
        f"This crawl can cost at most ${estimate.total_cost:,.2f}. "
        f"This month has cost ${estimate.monthly_spend:,.2f} of ${estimate.monthly_limit:,.2f}."
    )
    data = {
        "most_dollars": estimate.total_cost,
        "dollars_this_month": estimate.monthly_spend,
        "sources": [{"source": name, "most_dollars": cost or 0} for name, cost in costs],
    }
    print_result(data, "\n".join(lines), as_json)
