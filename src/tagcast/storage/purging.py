"""Removes an author's posts from every table that can contain them."""

import re
from collections.abc import Collection

import polars as pl
import sqlalchemy as sa

from tagcast.errors import NotFoundError, TagcastError
from tagcast.storage import tombstone_matching
from tagcast.storage.authors import read_aliases
from tagcast.storage.credentials import delete_author_tokens
from tagcast.storage.database import in_values
from tagcast.storage.frames import read_chunks, read_frame
from tagcast.storage.revisions import Revision
from tagcast.storage.schema import (
    aliases,
    authors,
    batches,
    earlier_versions,
    posts,
    quarantine,
    waiting_posts,
)
from tagcast.storage.store import read_normalized_tags
from tagcast.storage.tag_rules import remove_author_from_rules
from tagcast.text.handles import normalize_handle

# The crawlers declare this table, in a package that this one must not import.
_crawled_posts = sa.table(
    "crawled_posts", sa.column("post_id", sa.Text), sa.column("account", sa.Text)
)
_TOMBSTONE_COLUMNS = ("created_at", "text", "is_repost")
_HAS_NO_KEY = sa.func.coalesce(*quarantine.c["handle", "account"]).is_(None) | (
    quarantine.c.id.is_(None)
)


class Purger:
    """Performs any number of removals in one transaction. Call `redact_remaining_rows` last.

    Attributes:
        removed_count: The number of stored, staged and quarantined posts that were removed.
        removed_tags: The normalized tags of the stored posts that were removed by id.
        has_copies: Whether files outside the tables can contain what was to be removed. It is
            False if, for example, the handle was misspelled.
    """

    def __init__(self, revision: Revision) -> None:
        self.removed_count = 0
        self.removed_tags: set[str] = set()
        self.has_copies = False
        self._revision, self._connection = revision, revision.connection
        self._withdrawn_quotes: list[str] = []

    def erase_author(self, name: str) -> None:
        """Remove the author with this handle or account id, and add their tombstones."""
        connection, names = self._connection, self._resolve_aliases(name)
        self._erase_rows(names, post_ids=None)
        tombstone_matching.add_author_tombstones(connection, names)
        statements = [
            authors.delete().where(authors.c.id.in_(_select_author_ids(names))),
            aliases.delete().where(aliases.c.alias.in_(names)),
        ]
        row_counts = [connection.execute(statement).rowcount for statement in statements]
        row_counts.append(remove_author_from_rules(connection, names))
        delete_author_tokens(connection, names)
        self.has_copies |= any(row_counts) or _is_named_in_quarantine(connection, names)
        if self.has_copies:
            _redact_file_names(connection, names)

    def erase_posts(self, author: str, post_ids: Collection[str]) -> None:
        """Remove posts of `author`, and add tombstones for all `post_ids`, stored or not."""
        names = self._resolve_aliases(author)
        frames = [self._erase_rows(names, post_ids), pl.DataFrame({"id": list(post_ids)})]
        erased = pl.concat(frames, how="diagonal")
        tombstone_matching.add_post_tombstones(self._connection, erased, names)

    def withdraw_posts(self, author: str, post_ids: Collection[str]) -> None:
        """Remove posts of `author`, and add no tombstone."""
        versions = self._delete_rows(self._resolve_aliases(author), post_ids)
        self._withdrawn_quotes.extend(_get_quotes(versions))

    def find_post_author(self, post_id: str) -> str | None:
        """Return a name of the author of `post_id`, or None if that post is already erased.

        Raises:
            NotFoundError: No post has this id.
            TagcastError: Several authors have a post with this id.
        """
        query = sa.union(
            sa.select(authors.c.name).where(
                posts.c.id == post_id, posts.c.author_id == authors.c.id
            ),
            *(
                sa.select(sa.func.coalesce(table.c.handle, table.c.account)).where(
                    table.c.id == post_id
                )
                for table in (waiting_posts, quarantine)
            ),
        )
        names = sorted(filter(None, self._connection.scalars(query)))
        if names and self._resolve_aliases(names[0]).issuperset(names):
            return names[0]
        if names:
            raise TagcastError(
                f"several authors have a post {post_id} ({', '.join(names[:5])}): add --user"
            )
        if not tombstone_matching.has_post_tombstone(self._connection, post_id):
            raise NotFoundError(
                f"no post has the id {post_id}; `tagcast export` shows the ids. To reject a post "
                "that is not stored, add --user"
            )
        return None

    def redact_remaining_rows(self) -> None:
        """Clear the text of reposts of removed posts, and of quarantined rows without a key."""
        connection = self._connection
        for table in (posts, earlier_versions, waiting_posts, quarantine):
            is_candidate = table.c.text != ""
            if table is not quarantine:
                is_candidate &= table.c.is_repost
            query = sa.select(*table.c["number", "text"]).where(is_candidate)
            numbers = pl.concat(map(self._find_quoting_rows, read_chunks(connection, query)))
            update = table.update().where(
                is_candidate, in_values(connection, table.c.number, numbers)
            )
            connection.execute(
                update, {"text": ""} | ({} if table is quarantine else {"tags": None})
            )
            self.has_copies |= not numbers.is_empty()
        if self.has_copies:
            update = quarantine.update().where(_HAS_NO_KEY)
            connection.execute(update.values(text=None))
            quotes_cell = quarantine.c.reason.contains("“")
            connection.execute(update.where(quotes_cell).values(reason="an unreadable cell"))

    def _find_quoting_rows(self, rows: pl.DataFrame) -> pl.Series:
        is_erased = tombstone_matching.match_erased_quotes(self._connection, rows)
        is_withdrawn = tombstone_matching.QUOTE.is_in(self._withdrawn_quotes)
        return rows.filter(is_withdrawn | is_erased)["number"]

    def _resolve_aliases(self, name: str) -> set[str]:
        """Return every handle and account id of an author, including those in staged rows."""
        if not (handle := normalize_handle(name)) or "\0" in name:
            raise TagcastError(f"user {name!r} is not a handle: name the author to erase")
        connection = self._connection
        names = read_aliases(connection, name, handle)
        query = sa.select(*waiting_posts.c["handle", "account"]).distinct()
        for pair in connection.execute(query.where(_has_alias(waiting_posts, names))).all():
            # A handle can change owner, so an alias of another stored author is not this author's.
            is_other_author = connection.scalar(_select_author_ids(set(pair) - names))
            if not (is_other_author and connection.scalar(_select_author_ids(names))):
                names |= read_aliases(connection, *pair)
        return names

    def _erase_rows(self, names: set[str], post_ids: Collection[str] | None) -> pl.DataFrame:
        """Call `_delete_rows`, stop the crawlers' rechecks, and add tombstones for reposts."""
        connection = self._connection
        versions = self._delete_rows(names, post_ids)
        self.has_copies |= tombstone_matching.has_drop_marker(connection, names)
        tombstone_matching.add_quote_tombstones(connection, _get_quotes(versions))
        is_selected = self._has_id(_crawled_posts.c.post_id, post_ids)
        connection.execute(
            _crawled_posts.delete().where(_crawled_posts.c.account.in_(names), is_selected)
        )
        return versions

    def _delete_rows(self, names: set[str], post_ids: Collection[str] | None) -> pl.DataFrame:
        """Delete an author's rows with `post_ids` (all if None), and return their versions."""
        connection = self._connection
        is_by_author = posts.c.author_id.in_(_select_author_ids(names))
        is_stored = is_by_author & self._has_id(posts.c.id, post_ids)
        is_staged, is_quarantined = (
            _has_alias(table, names) & self._has_id(table.c.id, post_ids)
            for table in (waiting_posts, quarantine)
        )
        queries = [
            sa.select(*posts.c["id", *_TOMBSTONE_COLUMNS]).where(is_stored),
            sa.select(posts.c.id, *earlier_versions.c[*_TOMBSTONE_COLUMNS]).where(
                is_stored, earlier_versions.c.number == posts.c.number
            ),
            sa.select(*waiting_posts.c["id", *_TOMBSTONE_COLUMNS]).where(is_staged),
        ]
        versions = pl.concat(read_frame(connection, query) for query in queries)

        if post_ids is not None:
            self.removed_tags |= read_normalized_tags(connection, is_stored)

        numbers = sa.select(posts.c.number).where(is_stored)
        connection.execute(earlier_versions.delete().where(earlier_versions.c.number.in_(numbers)))
        staged_count = sa.select(sa.func.count()).where(
            is_staged, waiting_posts.c.batch_id == batches.c.id
        )
        update = batches.update().where(batches.c.waiting > 0)
        connection.execute(
            update.values(waiting=batches.c.waiting - staged_count.scalar_subquery())
        )
        self.removed_count += (
            self._revision.delete_posts(is_stored)
            + connection.execute(waiting_posts.delete().where(is_staged)).rowcount
            + connection.execute(quarantine.delete().where(is_quarantined)).rowcount
        )
        self.has_copies |= self.removed_count > 0
        return versions

    def _has_id(
        self, column: sa.ColumnElement[str], post_ids: Collection[str] | None
    ) -> sa.ColumnElement[bool]:
        return sa.true() if post_ids is None else in_values(self._connection, column, post_ids)


def _get_quotes(versions: pl.DataFrame) -> pl.Series:
    originals = versions.filter(~pl.col("is_repost"), pl.col("text") != "")
    return originals.select(tombstone_matching.QUOTE).to_series()


def _compile_name_pattern(names: set[str]) -> re.Pattern[str]:
    """Match one of `names` in any case, unless a letter or digit is adjacent."""
    alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.compile(rf"(?<![^\W_])(?:{alternatives})(?![^\W_])", re.IGNORECASE)


def _is_named_in_quarantine(connection: sa.Connection, names: set[str]) -> bool:
    """Return whether a quarantined row without a key contains one of `names`."""
    query = sa.select(*quarantine.c["text", "reason"]).where(_HAS_NO_KEY)
    pattern = _compile_name_pattern(names)
    with connection.execute(query) as rows:
        return any(pattern.search(f"{text or ''} {reason}") for text, reason in rows)


def _redact_file_names(connection: sa.Connection, names: set[str]) -> None:
    pattern, is_file = _compile_name_pattern(names), batches.c.fingerprint.is_not(None)
    sources = connection.scalars(sa.select(batches.c.source).where(is_file).distinct()).all()
    for source in filter(pattern.search, sources):
        update = batches.update().where(batches.c.source == source, is_file)
        connection.execute(update.values(source=pattern.sub("(erased)", source)))


def _select_author_ids(names: set[str]) -> sa.Select:
    return sa.select(aliases.c.author_id).where(aliases.c.alias.in_(names))


def _has_alias(table: sa.Table, names: set[str]) -> sa.ColumnElement[bool]:
    return table.c.handle.in_(names) | table.c.account.in_(names)
