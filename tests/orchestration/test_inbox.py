import json
import os
import subprocess
import sys
import zipfile

import pytest

from tagcast.monitoring.alerts import list_alerts
from tagcast.monitoring.operational_checks import refresh_ingestion_alerts
from tagcast.monitoring.task_alerts import IngestionAlertError
from tagcast.orchestration import inbox_task
from tagcast.orchestration.crawl_tasks import publish_revision
from tagcast.orchestration.inbox_task import process_inbox
from tagcast.storage.erasure import erase_author
from tagcast.workspace.inbox import Inbox
from tests.storage.helpers import find_files_containing

TABLE = "user,created_at,text\nana,2024-01-02,Hello #World\n"
MARKER = "zqxprivatemarker"
TWEET = {"id_str": "1", "created_at": "Tue Jan 02 10:00:00 +0000 2024", "full_text": "Hi #World"}
ARCHIVE_FILES = {
    "data/account.js": 'window.YTD.account.part0 = [{"account": {"username": "ana"}}]',
    "data/tweets.js": f"window.YTD.tweets.part0 = {json.dumps([{'tweet': TWEET}])}",
    "data/direct-messages.js": f'window.YTD.direct_messages.part0 = ["{MARKER}"]',
}
PROCESS_INBOX = """
import sys
from tagcast.monitoring.task_alerts import IngestionAlertError
from tagcast.orchestration import inbox_task
from tagcast.workspace.paths import Workspace

inbox_task.STABILITY_INTERVAL_SECONDS = 0
for _ in range(2):
    try:
        inbox_task.process_inbox(Workspace.open(sys.argv[1]))
        print("succeeded")
    except IngestionAlertError:
        print("failed")
"""


@pytest.fixture
def inbox(empty_workspace, monkeypatch, tmp_path):
    """The inbox's directory, for a user without a trash."""
    monkeypatch.setattr(inbox_task, "STABILITY_INTERVAL_SECONDS", 0)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return Inbox(empty_workspace.root).create()


def list_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != ".gitignore")
    return {path.relative_to(directory).as_posix() for path in files}


def list_open_messages(workspace):
    refresh_ingestion_alerts(workspace)
    return sorted(alert.message for alert in list_alerts(workspace.get_store(), only_open=True))


def write_archive(path):
    """Write an X archive as a zip file or, if `path` has no suffix, as a directory."""
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        for name, text in ARCHIVE_FILES.items():
            archive.writestr(name, text)
        if not path.suffix:
            archive.extractall(path)
            path.with_suffix(".zip").unlink()
    return path


def run_in_subprocess(workspace, *command_prefix):
    command = [*command_prefix, sys.executable, "-c", PROCESS_INBOX, workspace.root]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


@pytest.mark.parametrize("name", ["twitter.zip", "twitter", "exports/twitter.zip"])
def test_an_archive_leaves_no_private_data_in_the_workspace(empty_workspace, inbox, name):
    write_archive(inbox / name)
    process_inbox(empty_workspace)

    assert empty_workspace.get_store().get_counts().posts == 1
    (receipt_file,) = (inbox / "done").glob("*.receipt.txt")
    assert "1 added" in receipt_file.read_text()
    assert not find_files_containing(MARKER, empty_workspace.root)
    assert list_open_messages(empty_workspace) == []


def test_only_private_data_inside_the_inbox_is_removed(empty_workspace, inbox, tmp_path):
    original = write_archive(tmp_path / "downloads" / "twitter.zip")
    (inbox / "file-link.zip").symlink_to(original)
    (inbox / "directory-link").symlink_to(original.parent)
    write_archive(inbox / "exports" / "twitter.zip")
    (inbox / "exports" / "notes.docx").write_text("unrelated")
    process_inbox(empty_workspace)

    assert original.exists()
    assert list_files(inbox / "done" / "exports") == {"notes.docx"}


def test_an_archive_of_an_earlier_version_is_retained_and_reported(empty_workspace, inbox):
    archive = write_archive(inbox / "done" / "twitter.zip")
    inbox.chmod(0o755)
    process_inbox(empty_workspace)

    assert inbox.stat().st_mode & 0o077 == 0
    assert list_open_messages(empty_workspace) == [
        "inbox/done/twitter.zip may contain private messages."
    ]
    archive.unlink()
    assert list_open_messages(empty_workspace) == []


def test_an_invalid_file_has_a_named_alert_until_it_is_gone(empty_workspace, inbox):
    (inbox / "ana.csv").write_text("nothing,useful\n1,2\n")
    (inbox / "b.csv").write_text(TABLE)
    (inbox / "c.zip.crdownload").write_text("half")

    with pytest.raises(IngestionAlertError, match=r"failed/ana\.csv") as failure:
        process_inbox(empty_workspace)
    assert " --" not in str(failure.value)
    assert empty_workspace.get_store().get_counts().posts == 1
    assert list_files(inbox) == {"failed/ana.csv", "done/b.csv", "c.zip.crdownload"}
    process_inbox(empty_workspace)
    assert list_open_messages(empty_workspace) == ["inbox/failed/ana.csv could not be imported."]

    (inbox / "failed" / "ana.csv").unlink()
    assert list_open_messages(empty_workspace) == []
    assert "ana" not in str(list_alerts(empty_workspace.get_store()))


@pytest.mark.skipif(sys.platform != "linux", reason="uses setpriv and the XDG trash")
def test_forbidden_entries_block_no_other_and_an_archive_goes_to_the_trash(
    empty_workspace, inbox, tmp_path
):
    trash = tmp_path / "data" / "Trash"
    trash.mkdir(parents=True)
    archive_bytes = write_archive(inbox / "twitter.zip").read_bytes()
    modes = {"read-only": 0o555, "unlistable": 0o000, "unsearchable": 0o444}
    for name, mode in modes.items():
        (inbox / name).mkdir()
        (inbox / name / "posts.csv").write_text(TABLE)
        (inbox / name).chmod(mode)
    (inbox / "unreadable.csv").touch(0o000)
    (inbox / "z.csv").write_text(TABLE.replace("ana", "zoe"))
    # Without these capabilities, root is refused as it would be for another user's files.
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)

    assert run_in_subprocess(empty_workspace, *prefix) == ["failed", "succeeded"]
    assert (inbox / "done" / "z.csv").exists()
    assert (trash / "files" / "twitter.zip").read_bytes() == archive_bytes
    assert list_open_messages(empty_workspace) == [
        "inbox/failed/unreadable.csv could not be imported.",
        *(f"inbox/{name} cannot be moved or deleted." for name in modes),
    ]
    for name in modes:
        (inbox / name).chmod(0o755)
    process_inbox(empty_workspace)
    assert len(list_open_messages(empty_workspace)) == 1


def test_a_file_does_not_replace_an_earlier_one_with_the_same_name(empty_workspace, inbox):
    for day in ("02", "03"):
        (inbox / "posts.csv").write_text(TABLE.replace("01-02", f"01-{day}"))
        process_inbox(empty_workspace)

    assert list_files(inbox) == {"done/posts.csv", "done/2-posts.csv"}


def test_a_file_that_is_still_growing_waits(empty_workspace, inbox, monkeypatch):
    file = inbox / "posts.csv"
    file.write_text(TABLE[:-3])
    monkeypatch.setattr(inbox_task.time, "sleep", lambda _: file.write_text(TABLE))
    process_inbox(empty_workspace)

    assert list_files(inbox) == {"posts.csv"}
    assert empty_workspace.get_store().get_counts().posts == 0


def test_an_erasure_deletes_the_imported_files(empty_workspace, inbox):
    (inbox / "posts.csv").write_text(TABLE)
    process_inbox(empty_workspace)
    erase_author(empty_workspace.get_store(), "ana")
    publish_revision(empty_workspace)

    assert list_files(inbox) == set()
