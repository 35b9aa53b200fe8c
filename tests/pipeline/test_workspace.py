import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tagcast.errors import ConflictError, TagcastError, TransientError
from tagcast.filesystem import write_atomically
from tagcast.pipeline import runner
from tagcast.pipeline.retention import clear_outputs
from tagcast.releases.decision_log import create_next_decision
from tagcast.workspace.paths import Workspace
from tagcast.workspace.pipeline_file import read_template
from tests.examples import CHECKOUT

WORKSPACE_FILES = [".dvc/.gitignore", ".dvc/config", "dvc.yaml", "params.yaml"]


def run_git(root, *arguments):
    command = ["git", *arguments]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    return result.stdout.splitlines()


def list_untracked_files(root):
    return run_git(root, "ls-files", "--others", "--exclude-standard")


def read_tree(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_initialization_needs_no_git_identity_and_keeps_edits(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".gitconfig").write_text("[commit]\ngpgsign = true\n")
    root = Workspace.ensure(tmp_path / "new directory").root
    assert run_git(root, "status", "--porcelain") == []
    assert run_git(root, "rev-list", "--count", "HEAD") == ["1"]

    (root / "params.yaml").write_text("period_days: 1")
    assert Workspace.ensure(root).read_params().period_days == 1


@pytest.mark.parametrize("gitignore", [None, CHECKOUT / ".gitignore"])
def test_no_post_or_secret_can_be_committed(tmp_path, gitignore):
    if gitignore:
        (tmp_path / ".gitignore").write_text(gitignore.read_text())
    (tmp_path / "posts.csv").write_text("text")
    Workspace.ensure(tmp_path).get_store()
    for name in (".env", "inbox/posts.csv", "build/snapshot.parquet", ".dvc/config.local"):
        write_atomically(tmp_path / name, "secret")

    run_git(tmp_path, "add", "--all")
    assert run_git(tmp_path, "ls-files") == sorted([".gitignore", *WORKSPACE_FILES])


@pytest.mark.parametrize("prefix", ["", "analysis/"])
def test_an_enclosing_git_repository_still_sees_new_files_and_never_state(tmp_path, prefix):
    run_git(tmp_path, "init")
    workspace = Workspace.ensure(tmp_path / prefix)
    assert runner.list_stale_stages(workspace)
    (workspace.root / "notes.md").write_text("new")

    expected = sorted(prefix + name for name in ("notes.md", *WORKSPACE_FILES))
    assert list_untracked_files(tmp_path) == expected
    assert run_git(tmp_path, "ls-files") == []


@pytest.mark.parametrize("pattern", ["/data/", "*.lock", "*"])
def test_dvc_works_where_an_enclosing_repository_ignores_the_pipeline(tmp_path, pattern):
    run_git(tmp_path, "init")
    (tmp_path / ".gitignore").write_text(pattern)
    workspace = Workspace.ensure(tmp_path / "data" / "workspace")

    assert runner.list_stale_stages(workspace)
    clear_outputs(workspace)
    assert (tmp_path / ".gitignore").read_text() == pattern


@pytest.mark.parametrize(
    "path",
    [
        "build/lib/app.py",
        "build",
        "inbox/done/letter.txt",
        "state/app.log",
        "metrics.json",
        "dvc.lock",
        "dvc.yaml",
        "params.yaml",
    ],
)
def test_a_directory_with_a_colliding_path_is_refused_before_anything_is_written(tmp_path, path):
    write_atomically(tmp_path / path, "cmd: tagcast export posts.csv")
    before = read_tree(tmp_path)

    with pytest.raises(TagcastError, match=path.partition("/")[0]):
        Workspace.ensure(tmp_path)
    with pytest.raises(TagcastError, match="is not a tagcast workspace"):
        Workspace.open(tmp_path)
    assert read_tree(tmp_path) == before


def test_input_files_empty_directories_and_prepared_params_do_not_collide(tmp_path):
    for name in ("posts.csv", "archive/data/tweets.js"):
        write_atomically(tmp_path / name, "text")
    (tmp_path / "state" / "data_docs").mkdir(parents=True)
    (tmp_path / "params.yaml").write_text("period_days: 2")

    assert Workspace.ensure(tmp_path).read_params().period_days == 2
    with pytest.raises(TagcastError, match="is a file"):
        Workspace.ensure(tmp_path / "posts.csv")


def test_a_host_without_workspace_files_leaves_a_foreign_state_directory_alone(tmp_path):
    write_atomically(tmp_path / "state" / "app.log", "text")
    with pytest.raises(TagcastError, match="already has state"), Workspace(tmp_path).lock():
        pass
    assert [file.name for file in (tmp_path / "state").iterdir()] == ["app.log"]


def test_opening_a_workspace_restricts_its_data_to_the_owner(workspace_copy, trained_workspace):
    names = ["state", "state/tagcast.db", "state/mlflow.db", "build", ".dvc/cache"]
    for name in names:
        (workspace_copy.root / name).chmod(0o755)

    Workspace.open(workspace_copy.root)

    for root in (workspace_copy.root, trained_workspace.root):
        assert [name for name in names if (root / name).stat().st_mode & 0o077] == []


@pytest.fixture(scope="module")
def format_1_pipeline():
    with tarfile.open(CHECKOUT / "tests" / "stored_formats" / "1.tar.xz") as archive:
        return archive.extractfile("dvc.yaml").read().decode()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_unedited_pipeline_file_is_upgraded(tmp_path, format_1_pipeline, newline):
    (tmp_path / "dvc.yaml").write_text(format_1_pipeline, newline=newline)
    (tmp_path / "params.yaml").write_text(
        read_template("params.yaml").replace("period_days: 7", "")
    )

    assert runner.list_stale_stages(Workspace.open(tmp_path))

    assert (tmp_path / "dvc.yaml").read_text() == read_template("dvc.yaml")
    assert "period_days: 7" in (tmp_path / "params.yaml").read_text()


def test_an_edited_pipeline_file_is_kept_and_what_it_lacks_is_named(tmp_path, format_1_pipeline):
    edited = format_1_pipeline.replace("stages:\n", "stages:\n  report:\n    cmd: echo\n")
    (tmp_path / "dvc.yaml").write_text(edited)
    workspace = Workspace.ensure(tmp_path)

    with pytest.raises(TagcastError, match=r"edited.*`period_days` under stages.evaluate.params"):
        runner.run_pipeline(workspace)
    assert (tmp_path / "dvc.yaml").read_text() == edited

    (tmp_path / "dvc.yaml").write_text(read_template("dvc.yaml") + "# A comment.\n")
    assert runner.list_stale_stages(workspace)
    (tmp_path / "params.yaml").write_text("period_days: 1")
    with pytest.raises(TagcastError, match="lacks amen, fusion"):
        runner.run_pipeline(workspace)


def test_the_lock_is_reentrant_and_excludes_other_threads(tmp_path):
    def try_lock():
        with Workspace(tmp_path).lock(wait=False):
            return True

    with ThreadPoolExecutor(1) as executor:
        with Workspace(tmp_path).lock():
            assert try_lock()
            with pytest.raises(TransientError, match="another tagcast command"):
                executor.submit(try_lock).result()
        assert executor.submit(try_lock).result()


def test_the_second_of_two_concurrent_decisions_is_refused(tmp_path):
    log = Workspace.ensure(tmp_path).get_decision_log()
    first = create_next_decision(None, "paused", "one", paused=True)
    second = create_next_decision(None, "resumed", "two")
    log.append(first)
    with pytest.raises(ConflictError, match="changed from elsewhere"):
        log.append(second)
    assert log.list_decisions() == [first]
