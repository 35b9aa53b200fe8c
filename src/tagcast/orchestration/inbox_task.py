"""The `inbox` task of `tagcast_crawl`: imports each entry of `inbox/`, and then disposes of it."""

import hashlib
import logging
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from tagcast.errors import TagcastError, is_transient
from tagcast.monitoring.operational_checks import refresh_ingestion_alerts
from tagcast.monitoring.task_alerts import IngestionAlertError
from tagcast.services.ingest import IngestReport, create_ingestor, ingest_files
from tagcast.workspace.inbox import Inbox, is_container
from tagcast.workspace.paths import Workspace

# An entry that changes within this interval is still being copied, and waits for the next run.
STABILITY_INTERVAL_SECONDS = 2.0

logger = logging.getLogger(__name__)


def process_inbox(workspace: Workspace) -> None:
    """Validate the posts received over HTTP, and import every stable entry of the inbox.

    Raises:
        IngestionAlertError: An entry failed or its batch is held. The others are still imported.
    """
    inbox = Inbox(workspace.root)
    inbox.create()
    if http_batch := create_ingestor(workspace).check_live_batch():
        logger.info(http_batch.format_summary())
    signatures = _get_stable_signatures(inbox)
    # Importing an unchanged entry again would restore a batch that was dropped.
    unmovable = dict(signatures.items() & inbox.read_unmovable().items())
    entries = [inbox.directory / name for name in signatures if name not in unmovable]
    # All entries are read before any is moved, because an archive's file may need its siblings.
    reports = {entry: _import_entry(workspace, entry) for entry in entries}
    errors = []
    for entry, report in reports.items():
        errors += [*report.errors, *(batch.format_summary() for batch in report.held)]
        try:
            if report.errors:
                path = inbox.move_entry(entry, inbox.failed_directory)
                errors.append(f"It is now {path}. Fix it and move it back, or delete it.")
            else:
                _dispose_of_imported_entry(inbox, entry, report)
        except OSError as error:
            unmovable[entry.name] = _compute_signature(entry)
            errors.append(f"{entry} cannot be moved or deleted: {error.strerror}.")
    inbox.write_unmovable(unmovable)
    refresh_ingestion_alerts(workspace)
    if errors:
        raise IngestionAlertError("\n".join(errors))


def _import_entry(workspace: Workspace, entry: Path) -> IngestReport:
    """Return the report of the import. Only a failure that would affect every entry is raised."""
    try:
        report = ingest_files(workspace, [entry])
    except PermissionError as error:
        return IngestReport(errors=[f"{entry.name}: {error.strerror}."])
    except TagcastError as error:
        if is_transient(error):
            raise
        return IngestReport(errors=[str(error)])
    logger.info(report.format_summary())
    return report


def _dispose_of_imported_entry(inbox: Inbox, entry: Path, report: IngestReport) -> None:
    """Remove the private data of `entry` from the workspace, and move the rest to `done/`."""
    receipt_lines, needs_receipt = [report.format_summary()], is_container(entry)
    if report.private_paths:
        action, needs_receipt = _remove_private_data(entry, report.private_paths), True
        receipt_lines.append(f"{entry.name} also contained private data, so {action}.")
        logger.info(receipt_lines[-1])
    if os.path.lexists(entry):
        entry = inbox.move_entry(entry, inbox.done_directory)
    if needs_receipt:
        inbox.write_receipt(entry.name, "\n".join(receipt_lines) + "\n")


def _remove_private_data(entry: Path, private_paths: list[Path]) -> str:
    """Remove `private_paths`, which are `entry` or inside it, and return what was done.

    A file manager moves what is dragged into the inbox, so on a desktop `entry` may be the only
    copy, and goes to the trash whole. A server has no trash that anyone would empty.
    """
    if entry.is_symlink():
        entry.unlink()
        return "the link to it was removed"
    if _has_desktop_trash():
        from send2trash import send2trash

        send2trash(entry)
        return "it was moved to the trash"
    for path in private_paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    return "the files with that data were deleted"


def _has_desktop_trash() -> bool:
    """Return whether the user has a trash directory, as macOS and Linux desktops create it."""
    return (Path.home() / ".Trash").is_dir() or (user_data_path() / "Trash").is_dir()


def _get_stable_signatures(inbox: Inbox) -> dict[str, str]:
    """Return the signature of each entry that does not change for a moment, by name."""
    signatures = {entry: _compute_signature(entry) for entry in inbox.list_entries()}
    if signatures:
        time.sleep(STABILITY_INTERVAL_SECONDS)
    return {
        entry.name: signature
        for entry, signature in signatures.items()
        if os.path.lexists(entry) and _compute_signature(entry) == signature
    }


def _compute_signature(entry: Path) -> str:
    """Return a hash that changes with the content, owner or mode of anything in `entry`."""
    paths = [entry]
    for directory, directory_names, file_names in os.walk(entry):
        paths += [Path(directory, name) for name in directory_names + file_names]
    digest = hashlib.sha256()
    for path in sorted(paths):
        with suppress(OSError):  # The import reports an unreadable path.
            status = path.lstat()
            digest.update(repr((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()
