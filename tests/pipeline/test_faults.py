import os
import shutil
import subprocess

import pytest
from mlflow import MlflowClient

from benchmarks.kills import run_kills
from tagcast.errors import TagcastError
from tagcast.filesystem import write_atomically
from tagcast.pipeline.outputs import Outputs
from tagcast.services import production
from tagcast.workspace.paths import Workspace
from tests.workspaces import (
    TAGCAST,
    add_weeks,
    copy_workspace,
    get_aliases,
    get_suggestions,
    run_cli,
    run_training,
    set_params,
)


def corrupt_artifact(workspace, path):
    files = (workspace.state_directory / "artifacts" / path).rglob("*.*")
    largest = max(files, key=lambda file: file.stat().st_size)
    write_atomically(largest, largest.read_bytes()[:-8] + b"modified")


def test_a_killed_command_leaves_production_consistent_and_can_be_repeated(tmp_path):
    assert len(set(run_kills(tmp_path, kill_count=4))) == 4


def test_a_damaged_checkpoint_is_refused_and_the_next_run_rebuilds_it(workspace_copy):
    expected = get_suggestions(workspace_copy)
    corrupt_artifact(workspace_copy, workspace_copy.get_decision_log().get_champion().checkpoint)
    with pytest.raises(TagcastError, match="missing or damaged"):
        get_suggestions(workspace_copy)

    assert run_cli(workspace_copy, "run")["champion"] == 1
    assert get_suggestions(workspace_copy) == expected


def test_damaged_weights_are_refused_and_a_rollback_recovers(retrained_workspace_copy, tmp_path):
    workspace = retrained_workspace_copy
    corrupt_artifact(workspace, workspace.get_decision_log().get_champion().weights)
    for arguments in (["suggest", "water"], ["promote"], ["backup", tmp_path / "backup"]):
        with pytest.raises(TagcastError, match=r"damaged.*tagcast rollback"):
            run_cli(workspace, *arguments)
    assert not (tmp_path / "backup").exists()

    assert run_cli(workspace, "rollback")["champion"] == 1
    assert get_suggestions(workspace)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "missing or empty"), (b"", "missing or empty"), (b"junk" * 5000, "file is corrupt")],
)
def test_a_lost_database_is_not_taken_for_an_empty_one(workspace_copy, content, message):
    database = workspace_copy.state_directory / "tagcast.db"
    database.unlink() if content is None else database.write_bytes(content)

    for name in ("status", "run", "rollback"):
        with pytest.raises(TagcastError, match=message):
            run_cli(workspace_copy, name)
    assert database.exists() == (content is not None)


def test_releases_are_registered_again_in_a_lost_mlflow_database(
    retrained_workspace_copy, tmp_path
):
    workspace = retrained_workspace_copy
    workspace.mlflow_database.unlink()
    set_params(workspace, recent={"own_weight": 0.4})
    run_training(workspace)

    assert production.promote(workspace, force_reason="a third release").champion.version == 3
    assert get_aliases(workspace) == {"champion": 3, "previous": 2}

    workspace = copy_workspace(workspace, tmp_path / "again")
    workspace.mlflow_database.unlink()
    production.set_paused(workspace, True)
    assert get_aliases(workspace) == {"champion": 3, "previous": 2}
    assert MlflowClient(workspace.tracking_uri).search_model_versions("version_number = 1") == []


def test_a_moved_workspace_answers_and_retrains_nothing(retrained_workspace_copy, tmp_path):
    expected = get_suggestions(retrained_workspace_copy)
    moved = Workspace.open(retrained_workspace_copy.root.rename(tmp_path / "new [path] é"))

    assert get_suggestions(moved) == expected
    assert run_training(moved) == []
    assert run_cli(moved, "rollback")["champion"] == 1
    champion = MlflowClient(moved.tracking_uri).get_model_version_by_alias("tagcast", "champion")
    assert champion.source.startswith(str(moved.root))


def test_a_second_run_waits_for_the_first(workspace_copy):
    arguments = [TAGCAST, "run", "--workspace", workspace_copy.root]
    with workspace_copy.lock():
        second = subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        assert second.stderr.readline().startswith("Waiting: another tagcast command")
        assert second.poll() is None

    assert "nothing is new" in second.communicate()[0]
    assert second.returncode == 0


def test_a_backup_is_a_complete_private_workspace(retrained_workspace_copy, tmp_path):
    workspace = retrained_workspace_copy
    add_weeks(workspace, 3)  # still in the write-ahead log, as when a server runs
    expected = run_cli(workspace, "status"), get_suggestions(workspace), workspace.read_params()
    run_cli(workspace, "backup", tmp_path / "backups" / "monday")
    for directory, message in (
        (tmp_path / "backups", "exists"),
        (workspace.root / "copy", "outside"),
    ):
        with pytest.raises(TagcastError, match=message):
            run_cli(workspace, "backup", directory)
    assert (tmp_path / "backups" / "monday").stat().st_mode & 0o077 == 0
    shutil.rmtree(workspace.root)

    restored = Workspace.open(shutil.copytree(tmp_path / "backups" / "monday", tmp_path / "new"))

    assert (
        run_cli(restored, "status"),
        get_suggestions(restored),
        restored.read_params(),
    ) == expected
    assert run_cli(restored, "rollback")["champion"] == 1
    assert get_aliases(restored) == {"champion": 1, "previous": 2}


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_named_and_changes_nothing(candidate_workspace, small_disk):
    workspace = copy_workspace(candidate_workspace, small_disk / "workspace")
    expected = get_suggestions(workspace)
    shutil.rmtree(Outputs(workspace.root).checkpoint)
    shutil.rmtree(workspace.root / ".dvc" / "cache")
    filler = small_disk / "filler"

    def assert_fails_with_free_space(free_bytes, *arguments):
        with filler.open("wb") as stream:
            os.posix_fallocate(stream.fileno(), 0, shutil.disk_usage(small_disk).free - free_bytes)
        with pytest.raises((TagcastError, OSError), match=r"is full|No space left"):
            run_cli(workspace, *arguments)
        filler.unlink()
        assert (
            workspace.get_decision_log().get_champion().version,
            get_suggestions(workspace),
        ) == (1, expected)

    for free_bytes in (0, 300_000, 1_500_000):
        assert_fails_with_free_space(free_bytes, "run")
    run_training(workspace)
    weight_bytes = sum(file.stat().st_size for file in Outputs(workspace.root).weights.iterdir())
    assert_fails_with_free_space(weight_bytes, "promote", "--force", "--reason", "a second release")

    champion = production.promote(workspace, force_reason="a second release").champion
    assert get_aliases(workspace) == {"champion": champion.version, "previous": 1}
