"""Extracts the examples in the README and the docs, and runs them in a shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def list_code_blocks(text):
    """Return the language and the code of each fenced block."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)


def read_example(page, heading):
    """Return the code of the first block after `heading`."""
    text = (CHECKOUT / page).read_text("utf-8")
    return list_code_blocks(text[text.index(f"# {heading}\n") :])[0][1]


def run_shell(script, directory, check=True):
    """Run `script` with this environment on PATH, and the git identity that `dvc exp` needs."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    environment = os.environ | {"PATH": path}
    for role in ("AUTHOR", "COMMITTER"):
        environment |= {f"GIT_{role}_NAME": "tests", f"GIT_{role}_EMAIL": "tests@localhost"}
    result = subprocess.run(
        ["bash", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result
