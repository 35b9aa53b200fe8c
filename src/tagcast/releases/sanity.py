"""Checks, in a new process, that saved weights and a checkpoint load and give suggestions."""

import subprocess
import sys
from pathlib import Path

TIMEOUT_SECONDS = 900


def check_release_in_subprocess(weights_directory: Path, checkpoint_directory: Path) -> list[str]:
    """Return a description of the first failed check, or an empty list."""
    command = [sys.executable, "-P", "-m", __name__, weights_directory, checkpoint_directory]
    try:
        result = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return [f"the release did not answer within {TIMEOUT_SECONDS} s"]
    if result.returncode == 0:
        return []
    lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
    return [f"the release does not load and answer ({lines[-1][:300]})"]


def _check_release(weights_directory: Path, checkpoint_directory: Path) -> None:
    import numpy as np

    from tagcast.models.state import ModelState
    from tagcast.models.suggester import Suggester
    from tagcast.models.weights import Weights

    weights = Weights.load(weights_directory)
    # Ranking hides a NaN: it never wins a comparison, so the suggestions merely get worse.
    for tensors in weights.tensors.values():
        for name, values in tensors.items():
            if not np.isfinite(values).all():
                sys.exit(f"the weights {name} are not finite")
    state = ModelState.load(checkpoint_directory, weights)
    if not len(state.interactions.tags):
        sys.exit("the checkpoint holds no tag")
    for model in state.models:
        suggestions = Suggester(state, model).suggest("a first draft", "nobody")
        if not all(np.isfinite(suggestion.score) for suggestion in suggestions):
            sys.exit(f"a score of {model} is not finite")


if __name__ == "__main__":
    _check_release(Path(sys.argv[1]), Path(sys.argv[2]))
