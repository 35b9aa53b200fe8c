"""Erases and withdraws posts in the database, and records the progress of each erasure.

`services.erasure` clears the copies outside the tables. `tagcast status` lists erasures, so the
modules that need Polars are imported only inside the functions that remove posts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Literal

import sqlalchemy as sa

from tagcast.storage.revisions import Revision
from tagcast.storage.schema import erasures, state
from tagcast.storage.store import Store, read_normalized_tags

if TYPE_CHECKING:
    from tagcast.storage.purging import Purger

ErasureCause = Literal["request", "platform"]

# Rebuilding model state and clearing the copies are too slow for every crawl. A platform's deletion
# within this time of the last clearing waits for the next one, unless it removes a tag's last use.
# X's terms and the monitor's alert both allow 24 hours.
PLATFORM_CLEARING_INTERVAL = timedelta(hours=12)


@dataclass(frozen=True)
class Erasure:
    """One erasure or withdrawal.

    Attributes:
        revision: Checkpoints and weights from earlier revisions were built with the posts.
        posts: The number of stored, staged and quarantined posts that were removed.
        cleared_at: When the last copy was cleared, DVC remotes included. None while pending.
        workspace_cleared_at: When the workspace's and the database's files were cleared.
        error: Why the last attempt to clear the copies failed.
    """

    id: int
    cause: ErasureCause
    created_at: datetime
    revision: int
    posts: int
    cleared_at: datetime | None
    workspace_cleared_at: datetime | None
    error: str | None


def erase_author(store: Store, handle: str, cause: ErasureCause = "request") -> Erasure:
    """Erase the author with this handle or account id, and reject their posts from now on."""
    with store.write() as connection:
        revision, purger = _create_purger(connection)
        purger.erase_author(handle)
        return _record_erasure(revision, purger, cause)


def erase_post(store: Store, post_id: str, user: str | None = None) -> Erasure:
    """Erase one post. `user` is required if the post is not stored or `post_id` is ambiguous."""
    with store.write() as connection:
        revision, purger = _create_purger(connection)
        if author := user or purger.find_post_author(post_id):
            purger.erase_posts(author, [post_id])
        return _record_erasure(revision, purger, "request")


def erase_deleted_posts(store: Store, deleted: Iterable[tuple[str, str]]) -> Erasure | None:
    """Permanently erase posts whose deletion a platform has confirmed.

    Args:
        deleted: Pairs of an account id or handle, and a post id.

    Returns:
        None if none of the posts was in the store. Tombstones are added in either case.
    """
    return _remove_platform_posts(store, deleted, is_permanent=True)


def withdraw_posts(store: Store, unavailable: Iterable[tuple[str, str]]) -> Erasure | None:
    """Remove posts that a platform no longer serves, without proof that they were deleted.

    Unlike `erase_deleted_posts`, this adds no tombstone and retains the rows in `crawled_posts`,
    so a later batch can store them again.

    Args:
        unavailable: Pairs of an account id or handle, and a post id.

    Returns:
        None if none of the posts was in the store.
    """
    return _remove_platform_posts(store, unavailable, is_permanent=False)


def list_erasures(store: Store) -> list[Erasure]:
    """Return every erasure, oldest first."""
    with store.read() as connection:
        rows = connection.execute(erasures.select().order_by("id"))
        return [Erasure(**row._asdict()) for row in rows]


def list_uncleared_erasures(store: Store) -> list[Erasure]:
    """Return the erasures that may still have copies, oldest first."""
    return [erasure for erasure in list_erasures(store) if erasure.cleared_at is None]


def list_due_erasures(store: Store) -> list[Erasure]:
    """Return the uncleared erasures, except those that `PLATFORM_CLEARING_INTERVAL` defers."""
    uncleared = list_uncleared_erasures(store)
    started = [erasure for erasure in uncleared if erasure.workspace_cleared_at]
    if any(erasure.cause == "request" for erasure in uncleared[len(started) :]):
        return uncleared
    with store.read() as connection:
        return started if _was_cleared_recently(connection) else uncleared


def invalidate_model_state(store: Store, upto: int) -> None:
    """Advance `removed_at`, if an erasure up to revision `upto` has deferred that."""
    if store.get_state().removed_at < upto:
        with store.write() as connection:
            Revision(connection).mark_removal()


def mark_workspace_cleared(store: Store, upto: int) -> None:
    """Record that only DVC remotes can still have copies for erasures up to revision `upto`."""
    from tagcast.storage.tombstone_matching import remove_wildcard_drop_marker

    with store.write() as connection:
        remove_wildcard_drop_marker(connection)
        connection.execute(_update_uncleared(upto).values(workspace_cleared_at=datetime.now(UTC)))


def mark_erasures_cleared(store: Store, upto: int) -> None:
    """Record that the erasures up to revision `upto` have no copies left."""
    with store.write() as connection:
        connection.execute(_update_uncleared(upto).values(cleared_at=datetime.now(UTC), error=None))


def record_clearing_error(store: Store, upto: int, message: str) -> None:
    """Record why the erasures up to revision `upto` are still pending."""
    with store.write() as connection:
        connection.execute(_update_uncleared(upto).values(error=message))


def _was_cleared_recently(connection: sa.Connection) -> bool:
    threshold = datetime.now(UTC) - PLATFORM_CLEARING_INTERVAL
    query = sa.exists().where(erasures.c.workspace_cleared_at > threshold).select()
    return bool(connection.scalar(query))


def _update_uncleared(upto: int) -> sa.Update:
    return erasures.update().where(erasures.c.cleared_at.is_(None), erasures.c.revision <= upto)


def _create_purger(connection: sa.Connection) -> tuple[Revision, Purger]:
    from tagcast.storage.purging import Purger

    revision = Revision(connection)
    return revision, Purger(revision)


def _remove_platform_posts(
    store: Store, pairs: Iterable[tuple[str, str]], is_permanent: bool
) -> Erasure | None:
    post_ids_by_author = defaultdict(list)
    for author, post_id in pairs:
        post_ids_by_author[author].append(post_id)
    if not post_ids_by_author:
        return None
    with store.write() as connection:
        revision, purger = _create_purger(connection)
        remove_posts = purger.erase_posts if is_permanent else purger.withdraw_posts
        for author, post_ids in post_ids_by_author.items():
            remove_posts(author, post_ids)
        return _record_erasure(revision, purger, "platform") if purger.removed_count else None


def _record_erasure(revision: Revision, purger: Purger, cause: ErasureCause) -> Erasure:
    """Finish the purge and insert its record, which is already cleared if there are no copies."""
    purger.redact_remaining_rows()
    connection, now = revision.connection, datetime.now(UTC)
    is_deferred = (
        cause == "platform"
        and _was_cleared_recently(connection)
        and not (purger.removed_tags and purger.removed_tags - read_normalized_tags(connection))
    )
    if purger.has_copies and not is_deferred:
        revision.mark_removal()
    current_revision = sa.select(state.c.revision).scalar_subquery()
    insert = erasures.insert().values(
        cause=cause,
        created_at=now,
        revision=revision.number if purger.has_copies else current_revision,
        posts=purger.removed_count,
        cleared_at=None if purger.has_copies else now,
    )
    return Erasure(**connection.execute(insert.returning(erasures)).one()._asdict())
