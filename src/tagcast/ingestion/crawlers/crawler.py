"""One crawl of one source: its feeds and its rechecks run round-robin, a page at a time."""

import pkgutil
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from tagcast.ingestion.crawlers.base import Feed, FetchedPost, Platform, RecheckResult, TrackedPost
from tagcast.ingestion.crawlers.budget import Budget
from tagcast.ingestion.crawlers.checkpoint import Checkpoint, iter_unread_pages
from tagcast.ingestion.crawlers.client import ApiClient
from tagcast.ingestion.crawlers.erasure import is_feed_erased
from tagcast.ingestion.crawlers.errors import (
    BudgetExceededError,
    CrawlError,
    FeedError,
    HttpStatusError,
)
from tagcast.ingestion.crawlers.history import record_gap
from tagcast.ingestion.crawlers.report import CrawlReport
from tagcast.ingestion.crawlers.schedule import RecheckSchedule, create_billed_schedule
from tagcast.ingestion.crawlers.settings import CrawlSettings, Source
from tagcast.ingestion.crawlers.tables import checkpoints, upsert_rows
from tagcast.ingestion.crawlers.tracking import PostTracker
from tagcast.ingestion.formats.rows import MALFORMED, create_incoming_frame
from tagcast.ingestion.ingestor import Ingestor
from tagcast.storage.batches import check_demo_separation
from tagcast.storage.erasure import erase_deleted_posts, withdraw_posts
from tagcast.storage.schema import EPOCH

# The key of the recheck task among the feed keys in `checkpoints`.
RECHECKS = "rechecks"

# A generator that processes one page, or one batch of rechecks, per step.
CrawlTask = Iterator[None]


class Crawler:
    """Runs once. The caller must hold a lock that excludes other crawls of the same server."""

    def __init__(
        self, ingestor: Ingestor, source: Source, settings: CrawlSettings, budget: Budget
    ) -> None:
        self._store, self._ingestor, self._budget = ingestor.store, ingestor, budget
        self._source, self._settings = source, settings
        self._erased_authors = self._store.get_erased_authors()
        self._report = CrawlReport(source.name)
        with self._store.read() as connection:
            query = checkpoints.select().where(checkpoints.c.server == source.server_key)
            self._checkpoint_rows = {row.feed: row for row in connection.execute(query)}
            if source.spec.is_billed:
                schedule = create_billed_schedule(connection, settings, budget.server_keys)
            else:
                schedule = RecheckSchedule(timedelta(days=settings.recheck_days))
        self._tracker = PostTracker(source, schedule)
        # By post id. Each removal scans the store, so all are applied at the end of the run.
        self._deleted_posts: dict[str, TrackedPost] = {}
        self._withdrawn_posts: dict[str, TrackedPost] = {}
        self._batch_name = f"crawl:{source.name}"
        self._restored_batch_name = f"crawl:{source.name} (restored)"
        self._is_live = False

    def run(self, token: str | None, from_start: bool = False) -> CrawlReport:
        """Crawl the source. Platform errors go into the report, and earlier pages stay stored.

        Args:
            token: The bearer token, or the password for `Source.login`.
            from_start: Ignore the checkpoints.
        """
        with self._store.write() as connection:
            check_demo_separation(connection, demo=False)  # Before any request is billed.
            self._tracker.delete_unstored_rows(connection, include_recent=from_start)
        try:
            with closing(ApiClient(self._source, self._settings, token)) as client:
                platform_class = pkgutil.resolve_name(self._source.spec.class_path)
                platform = platform_class(self._source, client, self._settings, self._budget)
                self._run_tasks(client, self._create_tasks(platform, from_start))
                if self._tracker.has_expedited_rechecks:
                    self._run_tasks(client, {RECHECKS: self._recheck_due_posts(platform)})
        except CrawlError as error:
            self._report.add_error(error)
        self._report.dollars = self._budget.dollars_spent
        # Removals come first, so that a failure of the batch cannot delay them.
        self._apply_removals()
        self._report.restored_batch = self._ingestor.finish_batch(self._restored_batch_name)
        self._report.batch = self._ingestor.finish_batch(self._batch_name)
        return self._report

    def _create_tasks(self, platform: Platform, from_start: bool) -> dict[str, CrawlTask]:
        tasks = {RECHECKS: self._recheck_due_posts(platform)}
        for feed in platform.list_feeds():
            if is_feed_erased(str(feed), self._source.server_key, self._erased_authors):
                self._report.notes.append("skipped an account that was erased with `forget`")
                continue
            row = None if from_start else self._checkpoint_rows.get(str(feed))
            checkpoint = Checkpoint.model_validate(row.position if row else {})
            self._is_live |= checkpoint.read_at is not None
            tasks[str(feed)] = self._crawl_feed(platform, feed, checkpoint)
        return tasks

    def _run_tasks(self, client: ApiClient, tasks: dict[str, CrawlTask]) -> None:
        """Step `tasks` round-robin, least recently served first, so that limits starve none."""
        served_at = {key: row.served_at for key, row in self._checkpoint_rows.items()}
        queue = deque((key, 1) for key in sorted(tasks, key=lambda key: served_at.get(key, EPOCH)))
        while queue:
            key, step_number = queue.popleft()
            try:
                try:
                    next(tasks[key])
                except MALFORMED as error:
                    raise client.create_invalid_response_error() from error
            except StopIteration:
                continue
            except BudgetExceededError as error:
                self._report.add_limit(str(error), key)
                continue
            except CrawlError as error:
                if not (isinstance(error, HttpStatusError) and error.status == 429):
                    self._mark_served(key)
                if not _is_feed_error(error):
                    raise
                self._report.add_error(error, key)
                continue
            if step_number < self._settings.max_pages:
                queue.append((key, step_number + 1))
            else:
                self._report.add_limit("crawl.max_pages is reached", key)

    def _crawl_feed(self, platform: Platform, feed: Feed, checkpoint: Checkpoint) -> CrawlTask:
        for page in iter_unread_pages(platform, feed, checkpoint):
            with self._store.write() as connection:
                self._stage_posts(connection, page.posts)
                deferred_posts = self._filter_erased_authors(page.deferred_posts)
                self._tracker.track_deferred_posts(connection, deferred_posts)
                self._tracker.apply_events(connection, page)
                self._save_position(connection, str(feed), checkpoint.model_dump(mode="json"))
                for gap in page.gaps:
                    record_gap(connection, self._source.name, gap)
            for post_id in page.deleted_ids:  # The next recheck of these has proof.
                self._withdrawn_posts.pop(post_id, None)
            self._report.withheld_counts += page.withheld_counts
            self._report.gaps += page.gaps
            yield

    def _recheck_due_posts(self, platform: Platform) -> CrawlTask:
        while True:
            # At least 1, so that an exhausted budget is reported only if a post is due.
            batch_size = max(1, platform.get_recheck_batch_size())
            pending_ids = self._deleted_posts.keys() | self._withdrawn_posts.keys()
            with self._store.read() as connection:
                due_posts = self._tracker.list_due_posts(connection, batch_size, pending_ids)
            if not due_posts:
                return
            self._apply_recheck_result(due_posts, platform.recheck_posts(due_posts))
            yield

    def _apply_recheck_result(self, due_posts: list[TrackedPost], result: RecheckResult) -> None:
        fetched_posts = {post.platform_id: post for post in result.posts}
        available_posts, unavailable_posts = [], []
        with self._store.write() as connection:
            for post in due_posts:
                if new_id := result.new_ids.get(post.platform_id):
                    self._tracker.set_platform_id(connection, post.post_id, new_id)
                    continue
                self._report.rechecked += 1
                # A deleted post stays due until it is erased, so a kill loses no deletion.
                if post.platform_id in result.deleted_ids:
                    self._deleted_posts[post.post_id] = post
                elif post.platform_id in result.unavailable_ids:
                    unavailable_posts.append(post)
                else:
                    self._tracker.schedule_rechecks(connection, [post])
                    fetched_post = fetched_posts.get(post.platform_id)
                    if fetched_post and fetched_post.row.id == post.post_id:
                        if fetched_post.row.user is None:  # X would bill for the author.
                            fetched_post.row.author_id = post.account
                        available_posts.append(fetched_post)
            for post in self._tracker.mark_unavailable(connection, unavailable_posts):
                self._withdrawn_posts[post.post_id] = post
            self._stage_posts(connection, available_posts)
            self._save_position(connection, RECHECKS, {})

    def _apply_removals(self) -> None:
        erasure = erase_deleted_posts(self._store, _list_post_keys(self._deleted_posts))
        withdrawal = withdraw_posts(self._store, _list_post_keys(self._withdrawn_posts))
        self._report.withdrawn = withdrawal.posts if withdrawal else 0
        self._report.deleted = self._report.withdrawn + (erasure.posts if erasure else 0)
        if self._withdrawn_posts:
            with self._store.write() as connection:
                self._tracker.schedule_rechecks(connection, self._withdrawn_posts.values())

    def _stage_posts(self, connection: sa.Connection, posts: list[FetchedPost]) -> None:
        posts = self._filter_erased_authors(posts)
        changed_posts, restored_posts = self._tracker.track_posts(connection, posts)
        for post in restored_posts:
            self._withdrawn_posts.pop(post.row.id or "", None)
        for batch_name, batch_posts, is_live in (
            (self._batch_name, changed_posts, self._is_live),
            (self._restored_batch_name, restored_posts, False),
        ):
            if batch_posts:
                rows = create_incoming_frame(post.row for post in batch_posts)
                self._ingestor.stage_page(connection, batch_name, rows, live=is_live)

    def _filter_erased_authors(self, posts: list[FetchedPost]) -> list[FetchedPost]:
        erased_authors = self._erased_authors
        return [post for post in posts if (post.row.user or "") not in erased_authors]

    def _save_position(self, connection: sa.Connection, key: str, position: dict[str, Any]) -> None:
        row = {"server": self._source.server_key, "feed": key, "position": position}
        upsert_rows(connection, checkpoints, [row | {"served_at": datetime.now(UTC)}])

    def _mark_served(self, key: str) -> None:
        """Update `served_at` only, so that a feed that always fails does not always run first."""
        query = checkpoints.select().filter_by(server=self._source.server_key, feed=key)
        with self._store.write() as connection:
            row = connection.execute(query).first()
            self._save_position(connection, key, row.position if row else {})


def _list_post_keys(posts: dict[str, TrackedPost]) -> list[tuple[str, str]]:
    return [(post.account, post.post_id) for post in posts.values()]


def _is_feed_error(error: CrawlError) -> bool:
    """Return whether `error` concerns one feed, so that the others can continue."""
    if isinstance(error, HttpStatusError):
        return error.status in (400, 403, 404, 410, 422) and bool(error.body)
    return isinstance(error, FeedError)
