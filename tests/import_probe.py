"""Imports every tagcast module, and prints each that changes global state.

python -m tests.import_probe
"""

import ast
import gc
import logging
import os
import random
import signal
import sys
import threading
import warnings
from importlib import import_module
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "src" / "tagcast"


def read_global_state():
    """Return the process-wide settings that an import must leave unchanged, by name."""
    import numpy
    import polars
    import torch

    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        "environment": dict(os.environ),
        "directory": Path.cwd(),
        "sys.path": list(sys.path),
        "streams": (sys.stdout, sys.stderr, sys.excepthook),
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), gc.isenabled()),
        "threads": threading.active_count(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "warning filters": list(warnings.filters),
        "logging": {
            logger.name: (logger.level, list(logger.handlers))
            for logger in loggers
            if isinstance(logger, logging.Logger) and (logger.level or logger.handlers)
        },
        "random": (random.getstate(), numpy.random.get_state()[1].tobytes(), numpy.geterr()),
        "csv": import_module("csv").field_size_limit(),
        "polars": polars.Config.state(if_set=True),
        "torch": (torch.get_num_threads(), torch.initial_seed(), torch.is_grad_enabled()),
    }


def main():
    files = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    files = [file for file in files if file.stem != "__main__" and "migrations" not in file.parts]
    # What a library does on import is not tagcast's doing.
    for file in files:
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.Import | ast.ImportFrom) and "tagcast" not in ast.unparse(node):
                exec(ast.unparse(node), {})
    before = read_global_state()
    for file in files:
        parts = file.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
        import_module(".".join(parts).removesuffix(".__init__"))
        after = read_global_state()
        for name in before:
            if after[name] != before[name]:
                print(f"{'.'.join(parts)} changes: {name}")
        before = after


if __name__ == "__main__":
    main()
