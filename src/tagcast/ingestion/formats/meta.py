"""What the downloads of Facebook, Instagram and Threads have in common."""

from typing import Any

MISSING_POSTS_ADVICE = "Request a download in JSON format, not HTML, that includes posts"


def decode_text(value: Any) -> str:
    r"""Decode a string of a download, in which Meta escapes each UTF-8 byte as a character.

    >>> decode_text("M\u00c3\u00bcnchen"), decode_text("München"), decode_text(None)
    ('München', 'München', '')
    """
    text = value or ""
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text
