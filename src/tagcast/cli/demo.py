"""`tagcast demo`."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tagcast.cli.options import (
    CURRENT_DIRECTORY,
    JsonOption,
    WorkspaceOption,
    print_note,
    print_result,
)
from tagcast.workspace.paths import Workspace

app = typer.Typer()


@app.command(name="demo")
def run_demo(
    clear: Annotated[bool, typer.Option("--clear", help="Remove the demo, and stop.")] = False,
    if_empty: Annotated[
        bool, typer.Option("--if-empty", help="Leave a workspace that has posts as it is.")
    ] = False,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Run three periods on generated posts. An earlier demo is replaced."""
    opened_workspace = Workspace.open(workspace) if clear else Workspace.ensure(workspace)
    if if_empty and opened_workspace.get_store().get_counts().posts:
        return

    from tagcast.services import demo, status
    from tagcast.services.monitor import run_monitor

    if clear or opened_workspace.get_store().is_demo():
        demo.clear_demo(opened_workspace)
    if clear:
        print_result(
            {"cleared": True}, "The demo is removed; the workspace is ready for posts.", as_json
        )
        return

    print_note("The posts are generated, so their figures say nothing about quality on real posts.")
    for number, period in enumerate(demo.PERIODS, 1):
        print_note(f"\nPeriod {number} of {len(demo.PERIODS)}: {period.description}")
        print_note(status.format_decision(demo.run_period(opened_workspace, period)))
    run_monitor(opened_workspace)  # so that the dashboard has live quality and drift to show
    samples = list(demo.create_sample_suggestions(opened_workspace))
    text = "\n".join([*_format_samples(samples), "", *_format_next_steps(opened_workspace.root)])
    print_result(status.get_status(opened_workspace) | {"samples": samples}, text, as_json)


def _format_samples(samples: list[dict[str, Any]]) -> list[str]:
    lines = []
    for sample in samples:
        lines.append(f'\n{sample["user"]} drafts "{sample["text"]}"')
        for suggestion in sample["suggestions"]:
            lines.append(
                f"  #{suggestion['tag']:18}{suggestion['score']:.2f}  {suggestion['reason']}"
            )
    return lines


def _format_next_steps(root: Path) -> list[str]:
    activate = Path(sys.executable).with_name("activate")
    setup_commands = []
    if not shutil.which("tagcast") and activate.exists():
        setup_commands.append(f"source {shlex.quote(str(activate))}")
    if root != Path.cwd():
        setup_commands.append(f"cd {shlex.quote(str(root))}")
    commands = [
        *setup_commands,
        'tagcast suggest "Solar panels on every roof" --user demo_climate1',
        "tagcast status",
        "tagcast serve                                 # the API and the dashboard",
        "dvc exp run -S pmhrec.k=200                   # try a parameter",
        "tagcast run FILE --workspace ~/my-workspace   # your own posts",
    ]
    return ["Next:", *(f"  {command}" for command in commands)]
