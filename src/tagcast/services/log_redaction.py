"""Redacts erased authors' handles in the workspace's logs, which name accounts and files."""

import re
from contextlib import suppress
from pathlib import Path

from tagcast.storage.tombstones import ErasedAuthors

_WORD = re.compile(rb"[\w\x80-\xff][\w\x80-\xff.@-]{0,200}")
# The positions within a word at which a handle can end, as in "ana_2024.csv".
_HANDLE_END = re.compile(rb"[_.@-]|$")


def redact_logs(directory: Path, erased_authors: ErasedAuthors) -> None:
    """Overwrite erased handles with "*" in each `*.log` under `directory`, except symbolic links.

    A file is changed in place and keeps its length, because a service may be appending to it.
    """
    for log_file in directory.rglob("*.log"):
        if log_file.is_symlink() or not log_file.is_file():
            continue
        # Log rotation can delete the file at any time.
        with suppress(FileNotFoundError), log_file.open("r+b") as stream:
            content = stream.read()
            if handle_lengths := _find_erased_handles(content, erased_authors):
                for word in _WORD.finditer(content):
                    if word[0] in handle_lengths:
                        stream.seek(word.start())
                        stream.write(b"*" * handle_lengths[word[0]])


def _find_erased_handles(content: bytes, erased_authors: ErasedAuthors) -> dict[bytes, int]:
    """Map each word of `content` that starts with an erased handle to that handle's length."""
    return {
        word: end.start()
        for word in set(_WORD.findall(content))
        for end in _HANDLE_END.finditer(word)
        if word[: end.start()].decode(errors="replace") in erased_authors
    }
