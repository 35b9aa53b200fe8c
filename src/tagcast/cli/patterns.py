"""`tagcast patterns`."""

from typing import Annotated, cast

import typer

from tagcast.cli.options import CURRENT_DIRECTORY, JsonOption, WorkspaceOption, print_result
from tagcast.workspace.paths import Workspace

app = typer.Typer()


@app.command(name="patterns")
def list_patterns(
    k: Annotated[int, typer.Option("-k", min=1, help="How many to show.")] = 30,
    tag: Annotated[
        str | None, typer.Option("--tag", help="Only the patterns with this tag.")
    ] = None,
    min_tags: Annotated[
        int,
        typer.Option("--min-tags", min=1, metavar="N", help="Only the patterns of N tags or more."),
    ] = 1,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """List the champion's mined patterns, best first, with their utility and top keywords."""
    open_workspace = Workspace.open(workspace)
    champion = open_workspace.get_decision_log().get_champion()

    import polars as pl

    from tagcast.models.pmhrec.model import PmHRec
    from tagcast.releases.loading import load_or_rebuild_state
    from tagcast.text.hashtags import normalize_tag

    store, artifacts = open_workspace.get_store(), open_workspace.get_artifact_store()
    state, _ = load_or_rebuild_state(store, artifacts, champion, ["pmhrec"])
    patterns = cast(PmHRec, state.models["pmhrec"]).patterns
    patterns = patterns.filter(pl.col("tags").list.len() >= min_tags)
    if tag:
        patterns = patterns.filter(pl.col("tags").list.contains(normalize_tag(tag).lstrip("#")))
    spellings = {normalize_tag(name): name for name in state.interactions.spellings.display_names}
    rows = [
        row | {"tags": [spellings.get(name, name) for name in row["tags"]]}
        for row in patterns.head(k).to_dicts()
    ]
    lines = [
        f"{row['utility']:>12,.1f}  #{' #'.join(row['tags'])}  ({', '.join(row['keywords'])})"
        for row in rows
    ]
    text = "\n".join([f"{'utility':>12}  tags  (keywords)", *lines])
    print_result(rows, text.replace("  ()", "") if rows else "No pattern matches.", as_json)
