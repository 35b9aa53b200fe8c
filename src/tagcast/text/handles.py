"""Normalization of author handles."""

import unicodedata


def normalize_handle(handle: str) -> str:
    """Return the comparison key of `handle`: NFKC, case-folded, without a leading "@".

    >>> normalize_handle(" @Ana ")
    'ana'
    """
    return unicodedata.normalize("NFKC", handle).strip().lstrip("@").casefold()
