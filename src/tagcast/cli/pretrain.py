"""`tagcast pretrain`."""

from pathlib import Path
from typing import Annotated

import typer

from tagcast.cli.options import JsonOption, print_result

app = typer.Typer()


@app.command(name="pretrain")
def pretrain_ranker(
    corpora: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="One corpus each, as `ingest` reads it.")
    ],
    output_file: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The weights to write.")
    ],
    post_count: Annotated[
        int, typer.Option("--posts", min=100, help="How many tagged posts of each to replay.")
    ] = 16_000,
    as_json: JsonOption = False,
) -> None:
    """Make initial weights for fusion's ranker from any corpora."""
    from tagcast.services.pretraining import write_pretrained_weights

    write_pretrained_weights(corpora, output_file, post_count)
    message = f"Wrote {output_file}. To use it, set fusion.pretrained in params.yaml to its path."
    print_result({"out": str(output_file)}, message, as_json)
