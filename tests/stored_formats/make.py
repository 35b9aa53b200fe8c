"""Stores a small workspace of generated posts as this tagcast writes it.

python -m tests.stored_formats.make NUMBER
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from tagcast.models.registry import RELEASE_MODELS
from tagcast.services.backup import create_backup
from tagcast.services.ingest import create_ingestor
from tagcast.services.monitor import run_monitor
from tagcast.storage.rules import TagRule
from tagcast.storage.tag_rules import set_rule
from tests.workspaces import TINY_DATASET, create_tiny_workspace, get_suggestions, run_cli

DIRECTORY = Path(__file__).parent


def summarize_workspace(workspace):
    """Return what a later version of tagcast must read from the workspace."""
    status = run_cli(workspace, "status")
    return {
        **{name: status[name] for name in ("posts", "authors", "champion", "previous", "best")},
        "verdicts": [decision["verdict"] for decision in status["decisions"]],
        "erasures": len(status["waiting_erasures"]),
        "rules": [rule.tag for rule in workspace.get_store().list_tag_rules()],
        "first_tags": {model: get_suggestions(workspace, model)[0].tag for model in RELEASE_MODELS},
    }


def write_archive(temporary_directory, archive):
    workspace = create_tiny_workspace(temporary_directory / "workspace")
    create_ingestor(workspace).ingest_chunks([TINY_DATASET.generate_posts(2)], "week 2", live=True)
    run_cli(workspace, "run", "--no-promote")
    run_cli(workspace, "promote", "--force", "--reason", "a second release")
    set_rule(workspace.get_store(), TagRule("Drought", "block"))
    run_cli(workspace, "forget", "--user", "demo_books1")
    run_monitor(workspace)
    copy = create_backup(workspace, temporary_directory / "copy")
    (copy.root / "facts.json").write_text(json.dumps(summarize_workspace(workspace), indent=2))
    with tarfile.open(archive, "w:xz") as tar:
        for name in ("facts.json", "dvc.yaml", "params.yaml", "state"):
            tar.add(copy.root / name, name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_archive(Path(temporary_directory), DIRECTORY / f"{int(sys.argv[1])}.tar.xz")
