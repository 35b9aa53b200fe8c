"""File operations: atomic replacement, flushing, linking, removal and owner-only permissions."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_IS_POSIX = os.name == "posix"
_GROUP_AND_OTHER_BITS = stat.S_IRWXG | stat.S_IRWXO


@contextmanager
def replace_atomically(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `path` if the block succeeds.

    The temporary file is hidden, is in the directory of `path`, and has the same suffix. If
    `path` is a symbolic link, its target is replaced. An existing file keeps its permissions.

    Args:
        path: The file to create or replace. Its directory must exist.
        private: Make the file readable by its owner only, from its creation.
    """
    target = path.resolve()
    temporary_file = target.with_name(f".{secrets.token_hex(8)}.tmp{path.suffix}")
    temporary_file.touch(0o600 if private or target.exists() else 0o666, exist_ok=False)
    try:
        yield temporary_file
        flush_to_disk(temporary_file)
        if not private:
            with suppress(FileNotFoundError):
                temporary_file.chmod(stat.S_IMODE(target.stat().st_mode))
        temporary_file.replace(target)
    finally:
        temporary_file.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes, *, private: bool = False) -> None:
    """Write `content` (text as UTF-8) through `replace_atomically`, creating parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(path, private=private) as temporary_file:
        temporary_file.write_bytes(content.encode() if isinstance(content, str) else content)


def flush_to_disk(path: Path) -> None:
    """Make a file's content, or a directory's entries, survive a power failure."""
    # Windows cannot open a directory, and flushes only a file that is open for writing.
    if not _IS_POSIX and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if _IS_POSIX else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """Create `target` as a hard link to `source`, or as a copy where that is not possible.

    Neither file may be modified in place afterwards.
    """
    Path(target).unlink(missing_ok=True)
    if _IS_POSIX:  # Windows cannot delete a link to a read-only file.
        with suppress(OSError):
            os.link(source, target)
            return
    shutil.copyfile(source, target)


def remove_path(path: Path) -> None:
    """Remove a file, a symbolic link or a directory tree, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def restrict_to_owner(path: Path) -> None:
    """Remove the group's and other users' permissions from a file or directory.

    Nothing changes if `path` is missing, belongs to another user or is on a read-only mount.
    """
    with suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & _GROUP_AND_OTHER_BITS:
            path.chmod(mode & ~_GROUP_AND_OTHER_BITS)


def create_private_directory(directory: Path) -> Path:
    """Create `directory` if it is missing, restrict it to its owner, and return it."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    restrict_to_owner(directory)
    return directory
