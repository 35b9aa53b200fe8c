"""Tombstones: digests that identify what was erased without containing it.

`tombstone_matching` adds them and matches rows against them. This module needs no Polars.
"""

from dataclasses import dataclass
from hashlib import blake2b

import sqlalchemy as sa

from tagcast.storage.schema import tombstones
from tagcast.text.handles import normalize_handle


def compute_digest(*parts: object) -> str:
    """Return a 96-bit hexadecimal hash of `parts`. Digests are stored, so this must not change."""
    return blake2b("\0".join(map(str, parts)).encode(errors="replace"), digest_size=12).hexdigest()


@dataclass(frozen=True)
class ErasedAuthors:
    """Answers `handle in erased_authors`, for any handle or stable name of an erased author."""

    digests: frozenset[str] = frozenset()

    def __contains__(self, handle: str) -> bool:
        return bool(self.digests) and compute_digest(normalize_handle(handle)) in self.digests


def read_erased_authors(connection: sa.Connection) -> ErasedAuthors:
    """Return the tombstones of all erased authors."""
    query = sa.select(tombstones.c.digest).where(tombstones.c.kind == "author")
    return ErasedAuthors(frozenset(connection.scalars(query)))
