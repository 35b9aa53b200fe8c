"""Records which version of each crawled post is stored, and when to recheck it."""

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tagcast.ingestion.crawlers.base import FetchedPost, Page, TrackedPost
from tagcast.ingestion.crawlers.schedule import IS_STORED, IS_UNLABELLED, RecheckSchedule
from tagcast.ingestion.crawlers.settings import Source
from tagcast.ingestion.crawlers.tables import crawled_posts, upsert_rows
from tagcast.storage.database import in_values
from tagcast.storage.schema import waiting_posts
from tagcast.text.handles import normalize_handle

# The `version` of a deferred post, which no crawl has stored yet.
_NO_VERSION = ""
_columns = crawled_posts.c


class PostTracker:
    """The rows of `crawled_posts` for one server, during one run.

    Every method works in the transaction of the `connection` that it is given.

    Attributes:
        has_expedited_rechecks: Whether this run has made posts due ahead of their schedule.
    """

    def __init__(self, source: Source, schedule: RecheckSchedule) -> None:
        self.has_expedited_rechecks = False
        self._source = source
        self._schedule = schedule
        self._is_on_server = _columns.server == source.server_key
        self._started_at = datetime.now(UTC)
        self._restored_accounts: set[str] = set()

    def track_posts(
        self, connection: sa.Connection, posts: list[FetchedPost]
    ) -> tuple[list[FetchedPost], list[FetchedPost]]:
        """Record available `posts`, and return those that must be staged.

        Returns:
            The posts that are new or edited, and those that were withdrawn or deferred.
        """
        rows = self._read_rows(connection, (post.row.id or "" for post in posts))
        changed_posts, restored_posts, restored_accounts = [], [], set()
        for post in posts:
            row = rows.get(post.row.id or "")
            if row and row.withdrawn_at:
                restored_posts.append(post)
                restored_accounts.add(row.account)
            elif row is None or row.version != post.version:
                changed_posts.append(post)
        # Pages are ordered newest first, and the newest version of a post must win.
        latest_rows = {
            post.row.id: self._create_row(post, account)
            for post in reversed(changed_posts + restored_posts)
            if post.row.id and (account := post.row.author_id or post.row.user)
            if post.row.created_at
        }
        upsert_rows(connection, crawled_posts, list(latest_rows.values()))
        # When one post of an account returns, its other posts probably have too.
        if accounts := restored_accounts - self._restored_accounts:
            self._restored_accounts |= accounts
            is_by_account = in_values(connection, _columns.account, accounts)
            self._expedite_rechecks(connection, is_by_account & _columns.withdrawn_at.is_not(None))
        return changed_posts, restored_posts

    def track_deferred_posts(self, connection: sa.Connection, posts: list[FetchedPost]) -> None:
        """Record the ids of `posts` as unavailable, so that rechecks fetch them later."""
        rows = self._read_rows(connection, (post.row.id or "" for post in posts))
        now = datetime.now(UTC)
        unavailable_values = {
            "version": _NO_VERSION,
            "withdrawn_at": now,
            "due_at": self._schedule.get_withdrawn_due_time(now),
        }
        # The store may have no alias of this author, so `forget` needs the handle to match.
        new_rows = {
            post.row.id: self._create_row(post, account) | unavailable_values
            for post in posts
            if post.row.id and post.row.id not in rows and post.row.created_at
            if (account := normalize_handle(post.row.user or "") or post.row.author_id)
        }
        upsert_rows(connection, crawled_posts, list(new_rows.values()))
        if stored_ids := [post_id for post_id, row in rows.items() if not row.withdrawn_at]:
            self._expedite_rechecks(connection, in_values(connection, _columns.post_id, stored_ids))

    def apply_events(self, connection: sa.Connection, page: Page) -> None:
        """Make the posts that `page` announces as deleted or changed due in this run."""
        if self._update_rows(connection, page.deleted_ids, has_delete_event=True):
            self.has_expedited_rechecks = True
        if post_ids := page.deleted_ids | page.changed_ids:
            self._expedite_rechecks(connection, in_values(connection, _columns.post_id, post_ids))
        if accounts := page.changed_accounts:
            self._expedite_rechecks(connection, in_values(connection, _columns.account, accounts))

    def list_due_posts(
        self, connection: sa.Connection, limit: int, excluded_ids: Collection[str]
    ) -> list[TrackedPost]:
        """Return up to `limit` due posts: those with a delete event, then the most overdue."""
        query = sa.select(*(_columns[name] for name in TrackedPost._fields)).where(
            self._is_on_server,
            _columns.due_at <= self._started_at,
            IS_STORED | _columns.withdrawn_at.is_not(None),
            ~in_values(connection, _columns.post_id, excluded_ids),
        )
        if self._source.spec.is_billed:
            query = query.where(~IS_UNLABELLED)
        query = query.order_by(_columns.has_delete_event.desc(), _columns.due_at).limit(limit)
        return [TrackedPost(*row) for row in connection.execute(query)]

    def schedule_rechecks(self, connection: sa.Connection, posts: Iterable[TrackedPost]) -> None:
        """Set the next due time of `posts`, which were rechecked in this run."""
        for post in posts:
            if post.withdrawn_at:
                due_at = self._schedule.get_withdrawn_due_time(post.withdrawn_at)
            else:
                due_at = self._schedule.get_due_time(post.post_id, post.created_at)
            update = crawled_posts.update().where(self._is_on_server)
            connection.execute(
                update.filter_by(post_id=post.post_id).values(due_at=due_at, has_delete_event=False)
            )

    def set_platform_id(self, connection: sa.Connection, post_id: str, platform_id: str) -> None:
        """Record the id of an edited post. The post stays due, so its text is fetched next."""
        self._update_rows(connection, [post_id], platform_id=platform_id)

    def mark_unavailable(
        self, connection: sa.Connection, posts: Sequence[TrackedPost]
    ) -> list[TrackedPost]:
        """Record that the server does not provide `posts`, and return those to withdraw.

        The returned posts stay due until `schedule_rechecks`, so a kill loses no withdrawal.
        A post that only a file or another server has provided is not withdrawn.
        """
        other = crawled_posts.alias()
        is_available_on_any_server = sa.exists().where(
            other.c.post_id == _columns.post_id, other.c.withdrawn_at.is_(None)
        )
        query = sa.select(_columns.post_id).where(
            self._is_on_server,
            in_values(connection, _columns.post_id, (post.post_id for post in posts)),
            IS_STORED,
            _columns.version != _NO_VERSION,
            _columns.withdrawn_at.is_(None) | ~is_available_on_any_server,
        )
        post_ids, now = set(connection.scalars(query)), datetime.now(UTC)
        # On every server: one that still provides the post then restores it at its next crawl.
        update = crawled_posts.update().where(
            in_values(connection, _columns.post_id, post_ids), _columns.withdrawn_at.is_(None)
        )
        connection.execute(update.values(withdrawn_at=now, due_at=self._started_at))
        self.schedule_rechecks(connection, (post for post in posts if post.post_id not in post_ids))
        return [
            post._replace(withdrawn_at=post.withdrawn_at or now)
            for post in posts
            if post.post_id in post_ids
        ]

    def delete_unstored_rows(self, connection: sa.Connection, include_recent: bool) -> None:
        """Stop tracking posts that were rejected or dropped.

        Rows that are not yet due are kept unless `include_recent`, since the overlap between
        runs would fetch their posts again.
        """
        delete = crawled_posts.delete().where(
            self._is_on_server,
            ~IS_STORED,
            _columns.withdrawn_at.is_(None),
            _columns.post_id.not_in(sa.select(waiting_posts.c.id)),
        )
        is_due = _columns.due_at <= self._started_at
        connection.execute(delete if include_recent else delete.where(is_due))

    def _create_row(self, post: FetchedPost, account: str) -> dict[str, Any]:
        created_at = post.row.created_at or self._started_at
        return {
            "post_id": post.row.id,
            "server": self._source.server_key,
            "account": account,
            "platform_id": post.platform_id,
            "version": post.version,
            "created_at": created_at,
            "due_at": self._schedule.get_due_time(post.row.id or "", created_at),
            "withdrawn_at": None,
            "is_token_owner": post.is_token_owner,
        }

    def _read_rows(self, connection: sa.Connection, post_ids: Iterable[str]) -> dict[str, sa.Row]:
        is_selected = in_values(connection, _columns.post_id, post_ids)
        query = crawled_posts.select().where(self._is_on_server, is_selected)
        return {row.post_id: row for row in connection.execute(query)}

    def _update_rows(
        self, connection: sa.Connection, post_ids: Iterable[str], **values: object
    ) -> int:
        is_selected = in_values(connection, _columns.post_id, post_ids)
        update = crawled_posts.update().where(self._is_on_server, is_selected)
        return connection.execute(update.values(values)).rowcount

    def _expedite_rechecks(
        self, connection: sa.Connection, condition: sa.ColumnElement[bool]
    ) -> None:
        update = crawled_posts.update().where(
            self._is_on_server, condition, _columns.due_at > self._started_at
        )
        if connection.execute(update.values(due_at=self._started_at)).rowcount:
            self.has_expedited_rechecks = True
