"""The yardstick's tasks and peers, from the directory that TAGCAST_REFERENCE_DATA names."""

import argparse
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any


def import_yardstick(module: str) -> ModuleType:
    """Import one of the yardstick's modules, or exit if the reference data is absent."""
    if "TAGCAST_REFERENCE_DATA" not in os.environ:
        print("Skipped: TAGCAST_REFERENCE_DATA is not set.")
        sys.exit()
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path(os.environ["TAGCAST_REFERENCE_DATA"], "yardstick")))
    return import_module(module)


class Trial:
    """A corpus at its cut, and a workspace trained on the posts before the cut."""

    def __init__(self, corpus: str, workspaces_directory: Path) -> None:
        script = import_yardstick("yardstick")
        cut = script.CUTS[corpus]
        self.task = import_yardstick("task").load_task(script.CORPORA / f"{corpus}.parquet", cut)
        self.workspace = workspaces_directory.resolve() / f"{corpus}-{cut}"

    def load_tagcast(self, model: str = "best") -> Any:
        """Return tagcast as a contender, training the workspace if it is missing."""
        return import_yardstick("contenders").Tagcast(self.task, self.workspace, model)

    def train_peer(self, name: str) -> Any:
        """Return the peer `name`, trained on the posts before the cut."""
        return import_yardstick("contenders").PEERS[name](self.task)


def run_benchmarks(
    description: str | None, parts: dict[str, Callable[[Trial], bool | None]]
) -> None:
    """Run the `parts` that the command line names, or all. A result of False is a miss."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workspaces", type=Path, help="the directory for trained workspaces")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--corpus", default="congress")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    trial = Trial(arguments.corpus, arguments.workspaces)
    missed = [name for name in arguments.parts or parts if parts[name](trial) is False]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
