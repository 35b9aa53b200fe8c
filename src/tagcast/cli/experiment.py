"""`tagcast experiment`."""

from pathlib import Path
from typing import Annotated

import typer

from tagcast.cli.options import (
    CURRENT_DIRECTORY,
    JsonOption,
    WorkspaceOption,
    print_note,
    print_result,
)
from tagcast.evaluation.experiments import EvaluationProtocol, ExperimentName
from tagcast.workspace.paths import Workspace

app = typer.Typer()

QUICK_POST_COUNT = 2000


@app.command(name="experiment")
def start_experiment(
    name: Annotated[ExperimentName, typer.Argument(metavar="NAME")],
    posts_file: Annotated[
        Path | None,
        typer.Option("--posts", metavar="FILE", help="Use these posts; they are not stored."),
    ] = None,
    protocol: Annotated[
        EvaluationProtocol,
        typer.Option(
            "--protocol",
            help="How posts are split and scored. tagcast is the standard protocol; the last two "
            "are for baselines only.",
        ),
    ] = "tagcast",
    seed_count: Annotated[
        int, typer.Option("--seeds", min=1, metavar="N", help="Average over N seeds.")
    ] = 1,
    max_posts: Annotated[
        int | None,
        typer.Option("--size", min=1, metavar="N", help="Use only the newest N tagged posts."),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help=f"As --size {QUICK_POST_COUNT}.")] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option("-S", "--set", metavar="KEY=VALUE", help="Such as amen.preset=paper."),
    ] = None,
    topics: Annotated[
        list[str] | None, typer.Option("--topic", metavar="WORDS", help="For the case study.")
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="NAME", help="For baselines: compare only these models."),
    ] = None,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Rerun one of the papers' experiments on your posts.

    NAME is baselines, one of AMEN's (ablation, history, filters, cells) or one of PM-HRec's (k,
    gamma, tags, suggestions, runtime, case-study). Production is not touched. After an
    interruption, the same command resumes.
    """
    open_workspace = Workspace.open(workspace)

    from tagcast.evaluation.experiments.tasks import ExperimentConfig
    from tagcast.services.experiments import (
        create_experiment_settings,
        read_experiment_posts,
        run_experiment,
    )

    settings = create_experiment_settings(open_workspace, assignments or [])
    max_posts = max_posts or (QUICK_POST_COUNT if quick else None)
    posts = read_experiment_posts(open_workspace, posts_file)
    config = ExperimentConfig(
        posts, settings, protocol, seed_count, max_posts, topics or (), models or ()
    )
    result, output_directory = run_experiment(open_workspace, name, config)
    print_result(result.to_dict() | {"folder": output_directory}, result.format_table(), as_json)
    print_note(
        f"The results are in {output_directory}. The tables and the plot are also in MLflow."
    )
