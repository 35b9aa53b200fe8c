"""Read access to the post store. Only the methods that return frames import Polars."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import sqlalchemy as sa

from tagcast.storage.database import Database
from tagcast.storage.rules import TagRule
from tagcast.storage.schema import aliases, authors, batches, posts, quarantine, state, tag_rules
from tagcast.storage.tombstones import ErasedAuthors, read_erased_authors
from tagcast.text.hashtags import normalize_tag

if TYPE_CHECKING:
    import polars as pl

_IS_TAGGED_ORIGINAL = posts.c.tags.is_not(None) & ~posts.c.is_repost


@dataclass(frozen=True)
class StoreState:
    """The store's counters.

    Attributes:
        store_id: Distinguishes this store's revisions from those of a store that it replaced.
        changes: Incremented by every write transaction.
        revision: Incremented when posts are added, edited or removed.
        removed_at: The last revision that removed a post, or a tag from a post. Model state from
            an earlier revision contains what was removed, and must be rebuilt. A platform's
            deletion can advance it later: see `storage.erasure.PLATFORM_CLEARING_INTERVAL`.
    """

    store_id: str
    changes: int
    revision: int
    removed_at: int


@dataclass(frozen=True)
class StoreCounts:
    """Row counts, and the creation times of the oldest and newest post."""

    posts: int
    authors: int
    held_batches: int
    quarantined: int
    oldest: datetime | None
    newest: datetime | None


class Store(Database):
    """A database of posts, with the queries that read it."""

    def get_state(self) -> StoreState:
        """Return the store's counters. This reads one row, so it can be polled."""
        query = sa.select(*state.c["store_id", "changes", "revision", "removed_at"])
        with self.connect() as connection:
            return StoreState(*connection.execute(query).one())

    def get_revision(self) -> int:
        """Return the revision of the last change to posts."""
        return self.get_state().revision

    def get_counts(self) -> StoreCounts:
        """Return the row counts and the time range of the posts."""
        count = sa.select(sa.func.count())
        subqueries: list[sa.Select] = [
            sa.select(state.c.post_count),
            count.select_from(authors),
            count.where(batches.c.status == "held"),
            count.select_from(quarantine),
            sa.select(sa.func.min(posts.c.created_at)),
            sa.select(sa.func.max(posts.c.created_at)),
        ]
        query = sa.select(*(subquery.scalar_subquery() for subquery in subqueries))
        with self.connect() as connection:
            return StoreCounts(*connection.execute(query).one())

    def is_demo(self) -> bool:
        """Return whether the store contains the demo's synthetic posts."""
        query = sa.exists().where(batches.c.demo, batches.c.status != "dropped").select()
        with self.connect() as connection:
            return bool(connection.scalar(query))

    def read_posts(
        self, after: int = 0, upto: int | None = None, tagged: bool = False, revisions: bool = False
    ) -> pl.DataFrame:
        """Return a `STORED_POST` frame, sorted by `created_at`, `user` and `id`.

        Args:
            after: Select posts that were added or edited after this revision.
            upto: Select posts whose current version has at most this revision.
            tagged: Select only posts that have a hashtag and are not reposts.
            revisions: Add the column `revision`.
        """
        query = _select_posts(posts.c.shown).where(_in_range(posts.c.revision, after, upto))
        if tagged:
            query = query.where(_IS_TAGGED_ORIGINAL)
        return self._read_sorted(query.add_columns(posts.c.revision) if revisions else query)

    def read_live_posts(self, after: int = 0, upto: int | None = None) -> pl.DataFrame:
        """Return the posts of live batches that were first stored in revisions (`after`, `upto`].

        An edit does not return a post again. The columns are `STORED_POST` and `source`.
        """
        return self._read_sorted(
            _select_posts(posts.c.shown, batches.c.source)
            .join(batches, batches.c.id == posts.c.batch_id)
            .where(batches.c.live, posts.c.revision > after)
            .where(_in_range(posts.c.first_revision, after, upto))
        )

    def iter_posts(self) -> Iterator[pl.DataFrame]:
        """Yield every post, oldest first, as `POST` frames of bounded size."""
        return self._iter_chunks(_select_posts().order_by(posts.c.created_at, posts.c.number))

    def list_tags(self) -> list[str]:
        """Return the distinct normalized tags of the stored posts, reposts excluded, sorted."""
        with self.connect() as connection:
            return sorted(read_normalized_tags(connection))

    def get_aliases(self, renamed: bool = False) -> dict[str, str]:
        """Return the result of `read_stable_names`."""
        with self.connect() as connection:
            return read_stable_names(connection, renamed)

    def get_erased_authors(self) -> ErasedAuthors:
        """Return a container that answers `handle in erased_authors`."""
        with self.connect() as connection:
            return read_erased_authors(connection)

    def list_tag_rules(self) -> list[TagRule]:
        """Return every rule, ended ones included, sorted by normalized tag and kind."""
        with self.read() as connection:
            rows = connection.execute(tag_rules.select().order_by(tag_rules.c.id)).all()
            has_authors = any(row.authors for row in rows)
            stable_names = read_stable_names(connection, renamed=True) if has_authors else {}
        return [
            TagRule(
                row.tag,
                row.kind,
                tuple(stable_names.get(handle, handle) for handle in row.authors),
                tuple(row.keywords),
                row.until,
            )
            for row in sorted(rows, key=lambda row: (normalize_tag(row.tag), row.kind))
        ]

    def _iter_chunks(self, query: sa.Select) -> Iterator[pl.DataFrame]:
        from tagcast.storage.frames import read_chunks, split_tag_column

        tag_lists = [split_tag_column("tags").fill_null([])]
        if "shown" in query.selected_columns:
            tag_lists.append(split_tag_column("shown"))
        with self.read() as connection:
            for chunk in read_chunks(connection, query):
                yield chunk.with_columns(tag_lists)

    def _read_sorted(self, query: sa.Select) -> pl.DataFrame:
        import polars as pl

        return pl.concat(self._iter_chunks(query)).sort("created_at", "user", "id")


def read_stable_names(connection: sa.Connection, renamed: bool = False) -> dict[str, str]:
    """Map each normalized handle to its author's stable name.

    Args:
        renamed: Include only the handles that differ from the stable name.
    """
    query = sa.select(aliases.c.alias, authors.c.name).where(
        aliases.c.kind == "handle", aliases.c.author_id == authors.c.id
    )
    if renamed:
        query = query.where(aliases.c.alias != authors.c.name)
    return dict(connection.execute(query).all())


def read_normalized_tags(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool]
) -> set[str]:
    """Return the normalized tags of the posts that satisfy `conditions` and are not reposts."""
    query = sa.select(posts.c.tags).where(_IS_TAGGED_ORIGINAL, *conditions).distinct()
    spellings = {tag for tags in connection.scalars(query) for tag in tags.split(" ")}
    return set(map(normalize_tag, spellings))


def _select_posts(*extra_columns: sa.Column) -> sa.Select:
    return sa.select(
        posts.c.id,
        authors.c.name.label("user"),
        *posts.c["created_at", "text", "is_repost", "tags"],
        *extra_columns,
    ).join_from(posts, authors, authors.c.id == posts.c.author_id)


def _in_range(revision: sa.Column, after: int, upto: int | None) -> sa.ColumnElement[bool]:
    return revision > after if upto is None else (revision > after) & (revision <= upto)
