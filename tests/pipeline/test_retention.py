"""Deletion of stage outputs, with real DVC. Only the stages up to `snapshot` run."""

import shutil
from contextlib import chdir

import pytest
from dvc.repo import Repo

from tagcast.errors import TagcastError, TransientError
from tagcast.filesystem import write_atomically
from tagcast.pipeline import runner
from tagcast.pipeline.dvc_adapter import hash_file
from tagcast.pipeline.outputs import Outputs
from tagcast.pipeline.retention import clear_outputs, clear_remotes, prune_cache
from tagcast.services.ingest import create_ingestor
from tagcast.workspace.paths import Workspace
from tests.workspaces import TINY_DATASET, run_cli


def write_snapshot(workspace, week):
    """Ingest `week`, run the stage `snapshot`, and return the id of its output."""
    create_ingestor(workspace).ingest_chunks([TINY_DATASET.generate_posts(week)], f"week {week}")
    with runner.run_stages_in_process():
        runner.prepare_run(workspace)
        assert runner.run_stage(workspace, "snapshot")
    return hash_file(Outputs(workspace.root).snapshot)


def list_objects(directory):
    return {file.parent.name + file.name for file in directory.glob("files/md5/*/*")}


def add_data_versions(root):
    """Track two versions of a file with `dvc add`, and return their ids."""
    object_ids = set()
    for text in ("old version", "new version"):
        write_atomically(root / "data.csv", text)
        with chdir(root), Repo() as repository:
            repository.add("data.csv")
        object_ids.add(hash_file(root / "data.csv"))
    return object_ids


def configure_dvc(root, text):
    (root / ".dvc" / "config.local").write_text(text)


def push_snapshot(workspace, remote):
    configure_dvc(workspace.root, f"[core]\nremote = team\n['remote \"team\"']\nurl = {remote}\n")
    with chdir(workspace.root), Repo() as repository:
        repository.push(["inputs", "snapshot"])


@pytest.mark.parametrize("has_format_1_record", [False, True])
def test_a_project_with_its_own_dvc_data_loses_only_stage_outputs(tmp_path, has_format_1_record):
    Repo.init(str(tmp_path), no_scm=True).close()
    foreign_ids, cache = add_data_versions(tmp_path), tmp_path / ".dvc" / "cache"
    config = (tmp_path / ".dvc" / "config").read_text()
    workspace = Workspace.ensure(tmp_path)
    old_id, new_id = write_snapshot(workspace, 0), write_snapshot(workspace, 1)
    write_atomically(tmp_path / "build" / "lib" / "app.py", "not tagcast's")
    if has_format_1_record:  # It has only the ids that dvc.lock had before the last run.
        record = workspace.state_directory / "stage_outputs.txt"
        directory_ids = [id_ for id_ in record.read_text().split() if id_.endswith(".dir")]
        record.write_text("\n".join([old_id, *directory_ids]))

    prune_cache(workspace)
    assert list_objects(cache) >= {new_id, *foreign_ids}
    assert old_id not in list_objects(cache)

    clear_outputs(workspace)
    assert list_objects(cache) == foreign_ids
    assert {path.name for path in (tmp_path / "build").iterdir()} == {".gitignore", "lib"}
    assert (tmp_path / ".dvc" / "config").read_text() == config


def test_a_shared_cache_keeps_other_projects_objects(tmp_path):
    cache = tmp_path / "cache"
    first, second = (Workspace.ensure(tmp_path / name) for name in ("first", "second"))
    for workspace in (first, second):
        configure_dvc(workspace.root, f"[cache]\ndir = {cache}\n")
    (tmp_path / "project").mkdir()
    Repo.init(str(tmp_path / "project"), no_scm=True).close()
    configure_dvc(tmp_path / "project", f"[cache]\ndir = {cache}\n")
    foreign_ids = add_data_versions(tmp_path / "project")
    common_id = write_snapshot(first, 0)
    assert write_snapshot(second, 0) == common_id
    first_id = write_snapshot(first, 1)

    prune_cache(first)
    clear_outputs(first)
    assert list_objects(cache) >= {common_id, *foreign_ids}
    assert first_id not in list_objects(cache)
    assert "snapshot" not in runner.list_stale_stages(second)

    clear_outputs(second)
    assert list_objects(cache) == foreign_ids


def test_an_output_that_no_lock_file_names_is_still_deleted(tmp_path):
    workspace = Workspace.ensure(tmp_path)
    object_id, cache = write_snapshot(workspace, 0), tmp_path / ".dvc" / "cache"
    (tmp_path / "dvc.lock").unlink()
    shutil.rmtree(cache / "runs")
    write_atomically(cache / "files" / "md5" / "00" / ".partial.tmp", "posts")

    clear_outputs(workspace)

    assert {object_id, "00.partial.tmp"} & list_objects(cache) == set()


def test_an_output_modified_through_its_hard_link_is_rebuilt(tmp_path):
    workspace = Workspace.ensure(tmp_path)
    object_id, snapshot = write_snapshot(workspace, 0), Outputs(tmp_path).snapshot
    snapshot.chmod(0o644)
    snapshot.write_bytes(b"modified in place")
    snapshot.chmod(0o444)

    with runner.run_stages_in_process():
        runner.prepare_run(workspace)
        runner.run_stage(workspace, "snapshot")

    assert hash_file(snapshot) == object_id


def test_a_remote_is_cleared_only_when_a_listing_shows_it(tmp_path, monkeypatch):
    workspace, remote = Workspace.ensure(tmp_path / "workspace"), tmp_path / "remote"
    object_id = write_snapshot(workspace, 0)
    push_snapshot(workspace, remote)
    write_atomically(remote / "files" / "md5" / "00" / ("0" * 30), "another project's data")
    clear_outputs(workspace)

    remote.rename(tmp_path / "unmounted")
    for _ in ("a missing path", "an empty mount point"):
        with pytest.raises(TransientError, match=r"remote team .* not mounted"):
            clear_remotes(workspace)
        remote.mkdir(exist_ok=True)
    (tmp_path / "unmounted").replace(remote)
    with monkeypatch.context() as patch:
        patch.setattr("dvc_objects.db.ObjectDB.delete", lambda *_: None)
        with pytest.raises(TransientError, match="were not deleted"):
            clear_remotes(workspace)
    assert object_id in list_objects(remote)

    clear_remotes(workspace)
    assert list_objects(remote) == {"0" * 32}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<<<<<< HEAD\nschema: '2.0'\n=======\nstages: {}\n>>>>>>> other\n", "conflict markers"),
        ("stages: [", "not a valid lock file"),
    ],
)
def test_an_invalid_lock_file_is_reported_and_kept(tmp_path, text, message):
    workspace = Workspace.ensure(tmp_path)
    write_snapshot(workspace, 0)
    (tmp_path / "dvc.lock").write_text(text)

    for arguments in (["promote", "--dry-run"], ["run"]):
        with pytest.raises(TagcastError, match=message):
            run_cli(workspace, *arguments)
    assert (tmp_path / "dvc.lock").read_text() == text


def test_a_lock_file_that_an_interrupted_run_truncated_is_replaced(tmp_path):
    def interrupt(_stage_name):
        (tmp_path / "dvc.lock").write_text("schema: '2.0'\nstages:\n  inputs:\n    cm")
        raise SystemExit

    workspace = Workspace.ensure(tmp_path)
    with pytest.raises(SystemExit):
        runner.run_pipeline(workspace, on_stage_start=interrupt)

    assert write_snapshot(workspace, 0) in (tmp_path / "dvc.lock").read_text()
