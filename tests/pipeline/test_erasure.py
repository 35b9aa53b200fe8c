import json
import subprocess
import sys
from datetime import timedelta

import pytest
from typer.testing import CliRunner

import tagcast
from tagcast.cli import build_app
from tagcast.errors import TagcastError
from tagcast.pipeline.runner import list_stale_stages
from tagcast.services import production
from tagcast.services.batches import drop_batch
from tagcast.services.erasure import clear_erased_copies, try_clear_erased_copies
from tagcast.services.ingest import create_ingestor
from tagcast.storage.erasure import erase_author, erase_deleted_posts, list_erasures
from tagcast.workspace.paths import Workspace
from tests.storage.helpers import create_frame, create_post, find_files_containing, write_file
from tests.workspaces import get_output_hashes, run_training

MARKER = "zebracorn"
DRAFT = f"my {MARKER} eats purple clover"


def create_marked_posts(workspace):
    """The marker is in the author's handle, in the text and in the hashtag."""
    newest = workspace.get_store().get_counts().newest
    rows = [
        create_post(
            str(index),
            f"{DRAFT} {index} #{MARKER}club",
            f"{MARKER}fan",
            created_at=newest - timedelta(index),
        )
        for index in range(13)
    ]
    return create_frame(rows)


def add_marked_posts(workspace):
    return create_ingestor(workspace).ingest_chunks([create_marked_posts(workspace)], "marked")


def get_suggested_tags(workspace):
    return [item.tag for item in tagcast.load(workspace.root).suggest(DRAFT, user=f"{MARKER}fan")]


def run_dvc(workspace, *arguments):
    command = [sys.executable, "-m", "dvc", *map(str, arguments)]
    subprocess.run(command, cwd=workspace.root, check=True, capture_output=True)


def add_remote(workspace, directory):
    with (workspace.root / ".dvc" / "config.local").open("a") as config:
        config.write(f"[core]\nremote = team\n['remote \"team\"']\nurl = {directory}\n")


def run_json_command(workspace, line):
    arguments = [*line.split(), "--workspace", str(workspace.root), "--json"]
    result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_forget_clears_every_file_and_the_next_training_clears_the_weights(
    workspace_copy, tmp_path
):
    workspace, remote = workspace_copy, tmp_path / "remote"
    inbox_file = workspace.root / "inbox" / "done" / f"{MARKER}fan.csv"
    rows = create_marked_posts(workspace).select("id", "user", "created_at", "text").write_csv()
    write_file(inbox_file, f"{rows}13,{MARKER}fan,{DRAFT},slipped\n,,{DRAFT},{DRAFT}\n")
    assert run_json_command(workspace, f"ingest {inbox_file} --live")["rejected"] == 2
    run_json_command(workspace, f"tags reserve {MARKER[::-1]} --user {MARKER}fan")
    run_json_command(workspace, "monitor")
    run_training(workspace)
    run_json_command(workspace, "promote --force --reason learn")
    add_remote(workspace, remote)
    run_dvc(workspace, "push")
    foreign = write_file(remote / "files" / "md5" / "00" / ("0" * 30), "another project's data")
    log = write_file(
        workspace.state_directory / "airflow" / "logs" / "1.log", f"{inbox_file.name}: 13 added"
    )
    assert f"{MARKER}club" in get_suggested_tags(workspace)
    for directory in ("build", ".dvc/cache", "state/artifacts", remote):
        assert find_files_containing(MARKER, workspace.root / directory), directory

    result = run_json_command(workspace, f"forget --user @{MARKER}Fan")
    assert (result["posts"], bool(result["cleared_at"])) == (14, True)
    assert find_files_containing(MARKER, tmp_path) == set()
    assert foreign.exists() and log.read_text() == "************.csv: 13 added"
    assert f"{MARKER}club" not in get_suggested_tags(workspace)

    run_json_command(workspace, "rollback")
    assert add_marked_posts(workspace).added == 0
    assert f"{MARKER}club" not in get_suggested_tags(workspace)
    run_json_command(workspace, "rollback --to 2")
    assert [
        item["posts"] for item in run_json_command(workspace, "status")["waiting_erasures"]
    ] == [14]

    assert "train_amen" in run_training(workspace)
    # The archive is static: no post has arrived since the champion was trained.
    assert run_json_command(workspace, "promote")["verdict"] == "promoted"
    assert run_json_command(workspace, "status")["waiting_erasures"] == []
    assert find_files_containing(MARKER, tmp_path) == set()


def test_forget_lists_the_inbox_files_that_it_retains(tmp_path):
    workspace = Workspace.ensure(tmp_path)
    retained = [
        write_file(tmp_path / "inbox" / name, DRAFT) for name in ("failed/a.csv", "new.csv")
    ]
    arguments = ["forget", "--user", "ana", "--workspace", str(workspace.root)]
    stderr = CliRunner().invoke(build_app(), arguments, catch_exceptions=False).stderr
    assert all(file.exists() and f"{file} is not stored yet" in stderr for file in retained)


def test_misspelled_handle_changes_no_file_and_lists_the_nearest_handle(workspace_copy):
    handle = max(workspace_copy.get_store().get_aliases(), key=len)
    outputs = get_output_hashes(workspace_copy)
    arguments = ["forget", "--user", f"{handle}x", "--workspace", str(workspace_copy.root)]
    result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    assert result.exit_code == 0 and f"Did you mean {handle}" in result.stderr
    assert get_output_hashes(workspace_copy) == outputs
    assert list_stale_stages(workspace_copy) == []


def test_erasure_stays_pending_until_an_unmounted_remote_is_cleared(workspace_copy, tmp_path):
    workspace, remote, store = workspace_copy, tmp_path / "remote", workspace_copy.get_store()
    add_remote(workspace, remote)
    run_dvc(workspace, "push")
    unmounted = remote.rename(tmp_path / "unmounted")
    with pytest.raises(TagcastError, match=r"pending.*remote team"):
        run_json_command(workspace, f"forget --user {min(store.get_aliases())}")
    try_clear_erased_copies(workspace)
    [pending] = list_erasures(store)
    assert pending.cleared_at is None and "remote team" in pending.error

    unmounted.rename(remote)
    clear_erased_copies(workspace)
    [cleared] = list_erasures(store)
    assert cleared.cleared_at and cleared.error is None
    assert cleared.workspace_cleared_at == pending.workspace_cleared_at
    assert [file for file in remote.glob("files/**/*") if file.is_file()] == []


def test_second_platform_deletion_is_deferred_and_then_cleared(workspace_copy):
    store, log = workspace_copy.get_store(), workspace_copy.get_decision_log()
    add_marked_posts(workspace_copy)
    champions = []
    for post_id in "01":
        erase_deleted_posts(store, [(f"{MARKER}fan", post_id)])
        clear_erased_copies(workspace_copy)
        champions.append(log.get_champion())
    assert [bool(erasure.cleared_at) for erasure in list_erasures(store)] == [True, False]
    assert champions[0] == champions[1]
    clear_erased_copies(workspace_copy, force=True)
    assert list_erasures(store)[1].cleared_at
    assert log.get_champion().revision == store.get_state().removed_at > champions[0].revision


def test_erasing_every_author_finishes(workspace_copy):
    *others, last = workspace_copy.get_store().get_aliases()
    for handle in others:
        erase_author(workspace_copy.get_store(), handle)
    assert run_json_command(workspace_copy, f"forget --user {last}")["cleared_at"]
    status = run_json_command(workspace_copy, "status")
    assert (status["posts"], status["champion"], status["waiting_erasures"]) == (0, None, [])


def test_dropped_import_is_removed_from_production(workspace_copy):
    batch = add_marked_posts(workspace_copy)
    production.refresh_checkpoints(workspace_copy)
    assert f"{MARKER}club" in get_suggested_tags(workspace_copy)
    drop_batch(workspace_copy, batch.id)
    assert f"{MARKER}club" not in get_suggested_tags(workspace_copy)
