"""`tagcast evaluate`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from tagcast.cli.options import CURRENT_DIRECTORY, JsonOption, WorkspaceOption, print_result
from tagcast.workspace.paths import Workspace

app = typer.Typer()

LABELS = {
    "hits_at_1": "Hits@1",
    "hits_at_5": "Hits@5",
    "hits_at_10": "Hits@10",
    "mrr": "MRR",
    "precision_at_5": "Precision@5",
    "recall_at_5": "Recall@5",
    "f1_at_5": "F1@5",
    "hit_rate_at_5": "Posts with a hit",
}
NATURAL_LABELS = {
    "hits_at_5": "Hits@5",
    "new_tag_hits_at_5": "Hits@5, new tags",
    "best_f1": "Best F1",
    "predicted_over_actual_hits": "Predicted/actual",
}


@app.command(name="evaluate")
def evaluate_champion(
    model: Annotated[str | None, typer.Option(metavar="M", help="Default: every model.")] = None,
    posts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Later posts; they are not stored.")
    ] = None,
    start: Annotated[
        datetime | None, typer.Option("--from", metavar="DATE", help="The window's start (UTC).")
    ] = None,
    days: Annotated[float | None, typer.Option(min=0, max=36500, help="Its length.")] = None,
    frozen: Annotated[
        bool, typer.Option("--frozen", help="Learn nothing from the posts that are scored.")
    ] = False,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Score the champion on the gate window, or on later posts."""
    opened_workspace = Workspace.open(workspace)
    opened_workspace.get_decision_log().get_champion()  # fails before the slow imports

    from tagcast.services.evaluation import evaluate_release

    result = evaluate_release(opened_workspace, model, posts, start, days, not frozen)
    print_result(result, "\n".join(_format_lines(result)), as_json)


def _format_lines(result: dict[str, Any]) -> list[str]:
    models = result["models"]
    rows = {"": list(models)}
    for name, label in LABELS.items():
        rows[label] = [
            _format_cell(model[name], *model["intervals"][name]) for model in models.values()
        ]
    for name, part in result["slices"].items():
        parts = [model["slices"][name] for model in models.values()]
        label = f"Hits@5, {name.replace('_', ' ')} ({part['pairs']:,})"
        rows[label] = [_format_cell(each["estimate"], each["low"], each["high"]) for each in parts]
    width = max(map(len, [*rows, *NATURAL_LABELS.values()])) + 2
    return [
        f"Release {result['release']}, {result['mode']}, on {result['pairs']:,} pairs from "
        f"{result['posts']:,} posts, {result['from']:%Y-%m-%d} to {result['until']:%Y-%m-%d}. "
        "Intervals are 95%.",
        f"\n{result['model']}, on all {result['natural']['posts']:,} posts as natural drafts:",
        *(
            label.ljust(width) + ("n/a" if value is None else f"{value:.3f}")
            for name, label in NATURAL_LABELS.items()
            for value in [result["natural"][name]]
        ),
        "\nOn tagged posts, with their hashtags cut out:",
        *(
            (label.ljust(width) + "".join(cell.ljust(20) for cell in cells)).rstrip()
            for label, cells in rows.items()
        ),
    ]


def _format_cell(estimate: float, low: float, high: float) -> str:
    return f"{estimate:.3f} ({low:.2f}-{high:.2f})"
