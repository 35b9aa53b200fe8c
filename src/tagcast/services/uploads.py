"""Temporary storage for uploaded files, between their upload and their import.

An archive can contain private messages, so an upload is readable by its owner only and is deleted
as soon as it is imported, discarded or idle. A file lock marks an upload that is in use.
"""

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tagcast.errors import LimitExceededError, NotFoundError
from tagcast.filesystem import create_private_directory
from tagcast.workspace.paths import Workspace

MAX_UPLOAD_BYTES = 50 * 2**30
MAX_IDLE_SECONDS = 30 * 60

# Disk space that an upload must leave free for the database.
_RESERVED_BYTES = 256 * 2**20
_MAX_FILE_NAME_BYTES = 200
_UPLOAD_ID_PATTERN = re.compile(r"[0-9a-f]{32}")


@contextmanager
def create_upload(
    workspace: Workspace, file_name: str, size_bytes: int
) -> Iterator[tuple[str, BinaryIO]]:
    """Yield a new upload's id and its file, open for writing. An exception deletes the upload.

    Args:
        file_name: The name that the client gave. It becomes the source of the imported batch.
        size_bytes: The size that the client declared.

    Raises:
        LimitExceededError: `size_bytes` exceeds `MAX_UPLOAD_BYTES` or the free disk space.
    """
    uploads_directory = create_private_directory(_get_uploads_directory(workspace))
    free_bytes = max(0, shutil.disk_usage(uploads_directory).free - _RESERVED_BYTES)
    for limit, description in ((MAX_UPLOAD_BYTES, "the limit"), (free_bytes, "the free space")):
        if size_bytes > limit:
            raise LimitExceededError(
                f"the file has {size_bytes / 2**20:,.0f} MB, and {description} on this server is "
                f"{limit / 2**20:,.0f} MB"
            )
    upload_id = secrets.token_hex(16)
    directory = create_private_directory(uploads_directory / upload_id)
    try:
        partial_file = directory / ".partial"
        with _lock_directory(directory):
            with partial_file.open("wb") as file:
                yield upload_id, file
            partial_file.rename(directory / _sanitize_file_name(file_name))
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise


@contextmanager
def open_upload(workspace: Workspace, upload_id: str) -> Iterator[Path]:
    """Yield the path of an upload's file, which does not expire during the block.

    Raises:
        NotFoundError: No complete upload has the id `upload_id`.
    """
    file = list_uploads(workspace).get(upload_id)
    if file is None:
        raise NotFoundError(
            "this upload was imported, discarded or idle for "
            f"{MAX_IDLE_SECONDS // 60} minutes, and has been deleted"
        )
    with _lock_directory(file.parent):
        os.utime(file.parent)
        yield file


def list_uploads(workspace: Workspace) -> dict[str, Path]:
    """Return the file of each complete upload, by upload id."""
    files = _get_uploads_directory(workspace).glob("*/[!.]*")
    return {file.parent.name: file for file in files}


def delete_upload(workspace: Workspace, upload_id: str) -> None:
    """Delete the upload `upload_id`, unless it is missing or in use."""
    if not _UPLOAD_ID_PATTERN.fullmatch(upload_id):
        return
    directory = _get_uploads_directory(workspace) / upload_id
    with (
        suppress(FileNotFoundError, BlockingIOError),
        _lock_directory(directory, is_exclusive=True),
    ):
        shutil.rmtree(directory)


def delete_idle_uploads(workspace: Workspace, min_idle_seconds: float = MAX_IDLE_SECONDS) -> None:
    """Delete the uploads, complete or not, that were last used `min_idle_seconds` ago or more."""
    for directory in _get_uploads_directory(workspace).glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - directory.stat().st_mtime >= min_idle_seconds:
                delete_upload(workspace, directory.name)


def _get_uploads_directory(workspace: Workspace) -> Path:
    return workspace.state_directory / "uploads"


def _sanitize_file_name(file_name: str) -> str:
    """Return a single, visible path component that keeps the suffix of `file_name`.

    >>> _sanitize_file_name("../../.posts 2024.csv"), _sanitize_file_name("..")
    ('posts 2024.csv', 'upload')
    """
    base_name = re.split(r"[/\\]", file_name)[-1]
    printable_name = "".join(filter(str.isprintable, base_name))
    truncated_name = printable_name.encode()[-_MAX_FILE_NAME_BYTES:].decode(errors="ignore")
    return truncated_name.lstrip(". ") or "upload"


@contextmanager
def _lock_directory(directory: Path, is_exclusive: bool = False) -> Iterator[None]:
    """Wait for a shared lock, or take an exclusive one at once or raise `BlockingIOError`."""
    import fcntl  # POSIX only. Every training run imports this module, but only a server locks.

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_exclusive else fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)
