"""The layout of a workspace's `inbox/`, and the entries in it that need an operator's action."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tagcast.filesystem import create_private_directory, write_atomically
from tagcast.workspace.initialization import create_ignored_directory

_RECEIPT_SUFFIX = ".receipt.txt"
_PARTIAL_SUFFIXES = (".part", ".partial", ".crdownload", ".download", ".tmp")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", "outbox.json")


class InboxProblem(NamedTuple):
    """An entry that needs attention. `path` is relative to the workspace."""

    path: str
    description: str
    advice: str


class Inbox:
    """Paths and bookkeeping of the inbox. Constructing it creates nothing.

    Attributes:
        done_directory: Imported entries that contain only public posts, and receipts.
        failed_directory: Entries that could not be imported.
    """

    def __init__(self, workspace_root: Path) -> None:
        self.directory = workspace_root / "inbox"
        self.done_directory = self.directory / "done"
        self.failed_directory = self.directory / "failed"
        self._unmovable_file = self.directory / ".unmovable.json"

    def create(self) -> Path:
        """Create the directory, readable by its owner only and ignored by git, and return it."""
        return create_ignored_directory(self.directory)

    def list_entries(self) -> list[Path]:
        """Return the files and directories that await import, without unfinished downloads."""
        return [
            entry
            for entry in _list_visible_entries(self.directory)
            if entry.name.lower() not in (self.done_directory.name, self.failed_directory.name)
            and not entry.name.lower().endswith(_PARTIAL_SUFFIXES)
        ]

    def move_entry(self, entry: Path, directory: Path) -> Path:
        """Move `entry` into `directory` under an unused name, and return its new path."""
        return entry.rename(_get_unused_path(directory, entry.name))

    def write_receipt(self, entry_name: str, text: str) -> None:
        """Record in `done_directory` what was imported from an archive or directory."""
        receipt_file = _get_unused_path(self.done_directory, entry_name + _RECEIPT_SUFFIX)
        write_atomically(receipt_file, text.encode(errors="replace"))

    def read_unmovable(self) -> dict[str, str]:
        """Return the signature of each entry that was processed but could not be moved."""
        with suppress(FileNotFoundError):
            return json.loads(self._unmovable_file.read_bytes())
        return {}

    def write_unmovable(self, signatures: dict[str, str]) -> None:
        """Replace the result of `read_unmovable`."""
        if signatures:
            write_atomically(self._unmovable_file, json.dumps(signatures))
        else:
            self._unmovable_file.unlink(missing_ok=True)

    def list_problems(self) -> Iterator[InboxProblem]:
        """Yield the failed entries, the unmovable ones, and archives left in `done_directory`."""
        for entry in _list_visible_entries(self.failed_directory):
            advice = (
                "The log of the task tagcast_crawl.inbox says why. "
                "Fix it and move it back to inbox/, or delete it."
            )
            yield InboxProblem(self._format_path(entry), "could not be imported", advice)
        for name in self.read_unmovable():
            if os.path.lexists(entry := self.directory / name):
                advice = "Make tagcast's user its owner, or delete it."
                yield InboxProblem(self._format_path(entry), "cannot be moved or deleted", advice)
        # Only earlier versions moved an archive here without a receipt. They promised to keep it.
        for entry in _list_visible_entries(self.done_directory):
            if is_container(entry) and not os.path.lexists(f"{entry}{_RECEIPT_SUFFIX}"):
                advice = "Its posts are stored. Move it out of the workspace, or delete it."
                yield InboxProblem(self._format_path(entry), "may contain private messages", advice)

    def _format_path(self, entry: Path) -> str:
        """A file name need not be valid Unicode, but an alert must be."""
        path = entry.relative_to(self.directory.parent)
        return os.fsencode(path).decode(errors="backslashreplace")


def is_container(entry: Path) -> bool:
    """Return whether `entry` is a directory, or is named like an account's archive."""
    return os.path.isdir(entry) or entry.name.lower().endswith(_ARCHIVE_SUFFIXES)  # noqa: PTH112


def _list_visible_entries(directory: Path) -> list[Path]:
    entries = sorted(directory.glob("*"))
    return [entry for entry in entries if not entry.name.startswith((".", "~$"))]


def _get_unused_path(directory: Path, name: str) -> Path:
    create_private_directory(directory)
    paths = (directory / (f"{number}-{name}" if number > 1 else name) for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))
