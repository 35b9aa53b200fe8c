"""Resolves rows to authors, so that one person stays one author across sources and renames."""

from collections import defaultdict
from itertools import count

import polars as pl
import sqlalchemy as sa

from tagcast.storage.database import in_values
from tagcast.storage.frames import insert_frame, read_frame
from tagcast.storage.revisions import Revision
from tagcast.storage.schema import aliases, authors, earlier_versions, posts, repeats
from tagcast.text.handles import normalize_handle

_ALIAS_KINDS = ["handle", "account"]
# On these platforms, another account can register a handle that its owner has released.
_HANDLE_REUSING_PLATFORMS = ("x", "bluesky")


def assign_author_ids(revision: Revision, rows: pl.DataFrame) -> pl.DataFrame:
    """Replace the columns `handle` and `account` by `author_id`, adding authors and aliases."""
    connection = revision.connection
    pairs = rows.select(_ALIAS_KINDS).unique(maintain_order=True)
    resolved = _look_up_authors(connection, pairs)
    by_handle, by_account = pl.col("by_handle"), pl.col("by_account")
    is_known = pl.all_horizontal(
        pl.col(kind).is_null() == pl.col(f"by_{kind}").is_null() for kind in _ALIAS_KINDS
    )
    is_resolved = is_known & (by_handle == by_account).fill_null(True)
    unresolved = resolved.filter(~is_resolved).select(_ALIAS_KINDS)
    if unresolved.height:
        resolver = _AuthorResolver(revision, unresolved)
        for handle, account in unresolved.iter_rows():
            resolver.resolve_pair(handle, account)
        resolver.flush_inserts()
        if resolver.has_merged:
            resolved = _look_up_authors(connection, pairs)
        else:
            parts = [resolved.filter(is_resolved), _look_up_authors(connection, unresolved)]
            resolved = pl.concat(parts)
    resolved = resolved.select(*_ALIAS_KINDS, author_id=pl.coalesce(by_account, by_handle))
    joined = rows.join(resolved, on=_ALIAS_KINDS, nulls_equal=True, maintain_order="left")
    return joined.drop(_ALIAS_KINDS)


def read_aliases(connection: sa.Connection, *names: str | None) -> set[str]:
    """Return `names`, which are handles or account ids, and every other alias of their authors."""
    given_names = {name for name in names if name}
    author_ids = sa.select(aliases.c.author_id).where(aliases.c.alias.in_(given_names))
    query = sa.select(aliases.c.alias).where(aliases.c.author_id.in_(author_ids.correlate(None)))
    return given_names.union(connection.scalars(query))


def remove_authors_without_posts(connection: sa.Connection, author_ids: list[int]) -> None:
    """Delete those of `author_ids` that have no stored post, and their aliases."""
    query = sa.select(authors.c.id).where(in_values(connection, authors.c.id, author_ids))
    ids = connection.scalars(query.except_(sa.select(posts.c.author_id))).all()
    connection.execute(authors.delete().where(in_values(connection, authors.c.id, ids)))
    connection.execute(aliases.delete().where(in_values(connection, aliases.c.author_id, ids)))


def _look_up_authors(connection: sa.Connection, pairs: pl.DataFrame) -> pl.DataFrame:
    """Add `by_handle` and `by_account`: the author id for each alias, or null if it is unknown."""
    for kind in _ALIAS_KINDS:
        query = sa.select(aliases.c.alias.label(kind), aliases.c.author_id.label(f"by_{kind}"))
        is_selected = in_values(connection, aliases.c.alias, pairs[kind].drop_nulls().to_list())
        known = read_frame(connection, query.where(aliases.c.kind == kind, is_selected))
        pairs = pairs.join(known, on=kind, how="left", maintain_order="left")
    return pairs


class _AuthorResolver:
    """Creates, extends and merges authors, with an in-memory copy of the aliases concerned."""

    def __init__(self, revision: Revision, pairs: pl.DataFrame) -> None:
        connection = revision.connection
        self.has_merged = False
        self._revision, self._connection = revision, connection
        self._author_ids: dict[tuple[str, str | None], int] = {}
        self._platforms: dict[int, set[str]] = defaultdict(set)
        self._new_authors: list[tuple[int, str]] = []
        self._new_aliases: list[tuple[str, str, int]] = []
        self._unused_ids = count((connection.scalar(sa.select(sa.func.max(authors.c.id))) or 0) + 1)

        names = pl.concat([pairs["handle"], pairs["account"]]).drop_nulls().unique().to_list()
        ids = sa.select(aliases.c.author_id).where(in_values(connection, aliases.c.alias, names))
        query = aliases.select().where(aliases.c.author_id.in_(ids.correlate(None)))
        for alias, kind, author_id in connection.execute(query):
            self._cache_alias(kind, alias, author_id)

    def resolve_pair(self, handle: str | None, account: str | None) -> None:
        """Make `handle` and `account`, which occur in one row, resolve to an author."""
        by_handle = self._author_ids.get(("handle", handle))
        by_account = self._author_ids.get(("account", account))
        if account is None:
            if handle and by_handle is None:
                self._create_author(handle)
        elif by_account is None:
            platform = _get_platform(account)
            if by_handle is None:
                author_id = self._create_author(handle or normalize_handle(account))
            elif platform in _HANDLE_REUSING_PLATFORMS and platform in self._platforms[by_handle]:
                author_id = self._create_author(normalize_handle(f"{handle}~{account}"))
            else:
                author_id = by_handle
            self._add_alias("account", account, author_id)
        elif by_handle is None:
            if handle:
                self._add_alias("handle", handle, by_account)
        elif by_handle != by_account:
            shared_platforms = self._platforms[by_handle] & self._platforms[by_account]
            if shared_platforms.isdisjoint(_HANDLE_REUSING_PLATFORMS):
                self._merge_authors(max(by_handle, by_account), min(by_handle, by_account))

    def flush_inserts(self) -> None:
        """Insert the authors and aliases that were created since the last call."""
        for table, rows in ((authors, self._new_authors), (aliases, self._new_aliases)):
            frame = pl.DataFrame(rows, schema=table.c.keys(), orient="row")
            insert_frame(self._connection, table, frame)
            rows.clear()

    def _create_author(self, name: str) -> int:
        author_id = next(self._unused_ids)
        self._new_authors.append((author_id, name))
        self._add_alias("handle", name, author_id)
        return author_id

    def _add_alias(self, kind: str, alias: str, author_id: int) -> None:
        self._new_aliases.append((alias, kind, author_id))
        self._cache_alias(kind, alias, author_id)

    def _cache_alias(self, kind: str, alias: str, author_id: int) -> None:
        self._author_ids[kind, alias] = author_id
        if kind == "account":
            self._platforms[author_id].add(_get_platform(alias))

    def _merge_authors(self, source_id: int, target_id: int) -> None:
        self.flush_inserts()
        self.has_merged = True
        _move_posts(self._revision, source_id, target_id)
        execute = self._connection.execute
        execute(aliases.update().filter_by(author_id=source_id).values(author_id=target_id))
        execute(authors.delete().filter_by(id=source_id))
        self._author_ids = {
            key: target_id if author_id == source_id else author_id
            for key, author_id in self._author_ids.items()
        }
        self._platforms[target_id] |= self._platforms.pop(source_id, set())


def _get_platform(account: str) -> str:
    return account.partition(":")[0]


def _move_posts(revision: Revision, source_id: int, target_id: int) -> None:
    """Give the posts of author `source_id` to `target_id`, who keeps their copy of a duplicate."""
    execute, retained = revision.connection.execute, posts.alias()
    is_duplicate = sa.and_(
        posts.c.author_id == source_id,
        retained.c.author_id == target_id,
        retained.c.id == posts.c.id,
    )
    ranges = sa.select(posts.c.batch_id, retained.c.number.label("first"), retained.c.number)
    execute(repeats.insert().from_select(repeats.c.keys(), ranges.where(is_duplicate)))
    duplicates = sa.select(posts.c.number).where(is_duplicate).correlate(None)
    execute(earlier_versions.delete().where(earlier_versions.c.number.in_(duplicates)))
    revision.delete_posts(posts.c.number.in_(duplicates))
    update = posts.update().filter_by(author_id=source_id)
    execute(update.values(author_id=target_id, revision=revision.mark_removal()))
