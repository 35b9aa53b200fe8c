"""The Bluesky AppView: author feeds, tag search, post lookup, and posts from Jetstream."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from tagcast.ingestion.crawlers.base import (
    Account,
    Feed,
    FetchedPost,
    Page,
    Platform,
    RecheckResult,
    Span,
    TrackedPost,
)
from tagcast.ingestion.crawlers.errors import CrawlError, FeedError, HttpStatusError
from tagcast.ingestion.crawlers.history import Gap
from tagcast.ingestion.crawlers.jetstream import read_events
from tagcast.ingestion.formats.bluesky import (
    POST_COLLECTION,
    get_record_tags,
    get_sort_time,
    parse_post_view,
)
from tagcast.ingestion.formats.rows import (
    MALFORMED,
    IncomingRow,
    Json,
    parse_platform_time,
    parse_record_safely,
)
from tagcast.storage.schema import EPOCH, MICROSECOND
from tagcast.text.hashtags import normalize_tag

PAGE_SIZE = 100
LOOKUP_SIZE = 25
PIN_REASON = "app.bsky.feed.defs#reasonPin"
LOGGED_IN_ONLY = "the author has the label `!no-unauthenticated`"
# Jetstream's default retention. An older cursor silently starts at the oldest retained event.
STREAM_RETENTION = timedelta(hours=24)
# How far back a stream starts without a checkpoint or `start_time`.
STREAM_INITIAL_LOOKBACK = timedelta(hours=1)
# A run replays this much, as the instances behind one host name differ slightly in time.
STREAM_OVERLAP = timedelta(seconds=5)


class BlueskyPlatform(Platform):
    """Reads without a session unless the source sets `login`."""

    def list_feeds(self) -> list[Feed]:
        feeds = super().list_feeds()
        if not self.source.jetstream_url:
            return feeds
        return [Feed("stream", self.source.name), *(feed for feed in feeds if feed.kind != "tag")]

    def iter_pages(self, feed: Feed, account: Account | None, span: Span) -> Iterator[Page]:
        if feed.kind == "stream":
            return self._iter_stream_pages(feed, span)
        if feed.kind == "tag":
            return self._iter_search_pages(feed, span)
        return self._iter_author_pages(feed, span)

    def get_recheck_batch_size(self) -> int:
        return LOOKUP_SIZE

    def recheck_posts(self, posts: Sequence[TrackedPost]) -> RecheckResult:
        """Look up `posts`. Only a delete event from the author's repository proves a deletion.

        The AppView also omits posts that are taken down or belong to a deactivated account.
        A delete event alone does not suffice, as clients edit by deleting and recreating a key.
        """
        views = self._fetch_posts([post.platform_id for post in posts])
        fetched_posts = list(filter(None, map(_parse_post, views)))
        announced_ids = {post.platform_id for post in posts if post.has_delete_event}
        deleted_ids = announced_ids - {view["uri"] for view in views}
        missing_ids = {post.platform_id for post in posts} - {p.platform_id for p in fetched_posts}
        return RecheckResult(fetched_posts, deleted_ids, missing_ids - deleted_ids)

    def _iter_author_pages(self, feed: Feed, span: Span) -> Iterator[Page]:
        lower_bound = self._get_lower_bound(span)
        items, cursor = self._fetch_author_feed(feed, span.cursor)
        if span.cursor and not items and not cursor:
            # An expired cursor looks like the end of the feed, so restart from its beginning.
            items, cursor = self._fetch_author_feed(feed, None)
        while True:
            # Reposts and pins are out of order: they neither end the feed nor set the checkpoint.
            ordered_views = [item["post"] for item in items if not item.get("reason")]
            pinned_views = [item["post"] for item in items if _is_pin(item.get("reason"))]
            times = list(filter(None, map(get_sort_time, ordered_views)))
            page = self._create_page(ordered_views + pinned_views, times, span)
            is_last_page = lower_bound and times and min(times) < lower_bound
            page.cursor, page.next_token = cursor, None if is_last_page else cursor
            yield page
            items, cursor = self._fetch_author_feed(feed, cursor)

    def _iter_search_pages(self, feed: Feed, span: Span) -> Iterator[Page]:
        """Paginate by time, since search cursors expire and do not reach every result."""
        lower_bound = self._get_lower_bound(span)
        params: Json = {"q": f"#{feed.name}", "tag": feed.name, "sort": "latest"}
        params |= {"limit": PAGE_SIZE, "since": lower_bound and lower_bound.isoformat()}
        until, cursor = parse_platform_time(span.cursor), None
        while True:
            params |= {"until": until and until.isoformat(), "cursor": cursor}
            body = self._search_posts(params)
            views = self._get_post_views(body)
            times = list(filter(None, map(get_sort_time, views)))
            page = self._create_page(views, times, span)
            # `until` is exclusive, and the next page may have more posts with the same time.
            next_until = times[-1] + timedelta(milliseconds=1) if times else None
            if next_until and (until is None or next_until < until):
                until, cursor = next_until, None
            else:
                cursor = body.get("cursor")
            page.cursor = until.isoformat() if until else None
            page.next_token = f"{until} {cursor}" if body.get("cursor") else None
            yield page

    def _iter_stream_pages(self, feed: Feed, span: Span) -> Iterator[Page]:
        """Replay the stream from the checkpoint up to the start of this run."""
        now = datetime.now(UTC)
        start_time = self.source.start_time or now - STREAM_INITIAL_LOOKBACK
        if span.cursor:
            start_time = EPOCH + int(span.cursor) * MICROSECOND - STREAM_OVERLAP
        cursor_us, end_us = _convert_to_microseconds(start_time), _convert_to_microseconds(now)
        url, timeout_seconds = self.source.jetstream_url or "", self.settings.timeout_seconds
        may_have_gap = start_time < now - STREAM_RETENTION
        while cursor_us < end_us:
            events = self.client.call_with_retries(
                partial(read_events, url, cursor_us, end_us, timeout_seconds)
            )
            if not events or events[-1]["time_us"] <= cursor_us:
                return
            page = self._create_stream_page(events)
            first_time = EPOCH + events[0]["time_us"] * MICROSECOND
            if may_have_gap and first_time > start_time + 2 * STREAM_OVERLAP:
                reason = "Jetstream retains events for about a day"
                page.gaps.append(Gap(str(feed), start_time, first_time, reason))
            cursor_us, may_have_gap = events[-1]["time_us"], False
            page.cursor = str(cursor_us)
            yield page

    def _create_stream_page(self, events: list[Json]) -> Page:
        """Fetch the matching posts, since events contain neither a handle nor an opt-out."""
        expected_tags = {normalize_tag(tag.strip().lstrip("#")) for tag in self.source.tags}
        accepts_any_tag = not (self.source.tags or self.source.accounts)
        matching_uris: dict[str, None] = {}
        deleted_ids, changed_ids, changed_accounts = set(), set(), set()
        for event in events:
            if event.get("kind") == "account":
                changed_accounts.add(f"bluesky:{event['did']}")
            with suppress(*MALFORMED):  # Any client can write any record.
                commit = event["commit"]
                if commit["collection"] != POST_COLLECTION:
                    continue
                uri = f"at://{event['did']}/{POST_COLLECTION}/{commit['rkey']}"
                if commit["operation"] == "delete":
                    deleted_ids.add(uri)
                    matching_uris.pop(uri, None)
                    continue
                if commit["operation"] == "update":
                    changed_ids.add(uri)
                tags = set(map(normalize_tag, get_record_tags(commit["record"])))
                if tags & expected_tags or (tags and accepts_any_tag):
                    matching_uris[uri] = None
        views = self._fetch_posts(list(matching_uris))
        page = self._create_page(views, [], Span())
        # The AppView may not have indexed the newest posts yet.
        absent_uris = matching_uris.keys() - {view["uri"] for view in views}
        page.deferred_posts += map(_create_deferred_post, absent_uris)
        page.deleted_ids, page.changed_ids = deleted_ids, changed_ids
        page.changed_accounts = changed_accounts
        return page

    def _create_page(self, views: list[Json], times: list[datetime], span: Span) -> Page:
        """Return a page of `views`. `times` are the sort times that position it in the feed."""
        floor, start_time = parse_platform_time(span.floor), self.source.start_time
        page = Page(
            size=len(views),
            newest=max(times).isoformat() if times else None,
            reaches_floor=bool(floor and times and min(times) <= floor),
        )
        for view in views:
            if start_time and (get_sort_time(view) or start_time) < start_time:
                continue
            if post := _parse_post(view):
                page.posts.append(post)
            else:
                page.withheld_counts[LOGGED_IN_ONLY] += 1
                handle = view["author"].get("handle")
                page.deferred_posts.append(_create_deferred_post(view["uri"], handle))
        return page

    def _get_lower_bound(self, span: Span) -> datetime | None:
        floor = parse_platform_time(span.floor)
        overlap_start = floor and floor - timedelta(hours=self.settings.overlap_hours)
        return max(filter(None, (self.source.start_time, overlap_start)), default=None)

    def _fetch_author_feed(self, feed: Feed, cursor: str | None) -> tuple[list[Json], str | None]:
        params = {"actor": feed.name, "limit": PAGE_SIZE, "cursor": cursor}
        body = self._call_method("app.bsky.feed.getAuthorFeed", params)
        if not isinstance(body.get("feed"), list):
            raise self.client.create_invalid_response_error()
        items = [
            item for item in body["feed"] if isinstance(item, dict) and _is_view(item.get("post"))
        ]
        return items, str(body["cursor"]) if body.get("cursor") else None

    def _search_posts(self, params: Json) -> Json:
        try:
            return self._call_method("app.bsky.feed.searchPosts", params)
        except HttpStatusError as error:
            if error.status not in (401, 403) or self.source.login:
                raise
            raise FeedError(
                f"{self.source.server_url} answered {error.status}: search needs a login; "
                "set login, token_env and base_url, or read the tags through jetstream_url"
            ) from None

    def _fetch_posts(self, uris: list[str]) -> list[Json]:
        """Return the views of the posts that are available; the others are omitted."""
        views = []
        for start in range(0, len(uris), LOOKUP_SIZE):
            params = {"uris": uris[start : start + LOOKUP_SIZE]}
            views += self._get_post_views(self._call_method("app.bsky.feed.getPosts", params))
        return views

    def _get_post_views(self, body: Json) -> list[Json]:
        views = body.get("posts")
        if not isinstance(views, list) or not all(map(_is_view, views)):
            raise self.client.create_invalid_response_error()
        return views

    def _call_method(self, method: str, params: Json) -> Json:
        """Call an XRPC query, first creating a session if the source sets `login`."""
        if self.source.login and not self.client.bearer_token:
            self._create_session()
        try:
            return self.client.get_json(f"/xrpc/{method}", params, dict)
        except HttpStatusError as error:
            if not (self.source.login and error.body.get("error") == "ExpiredToken"):
                raise
        self._create_session()
        return self.client.get_json(f"/xrpc/{method}", params, dict)

    def _create_session(self) -> None:
        if not self.client.token:
            variable = self.source.token_variable or "the variable that token_env names"
            raise CrawlError(f"login needs an app password; put it in {variable}")
        credentials = {"identifier": self.source.login, "password": self.client.token}
        path = "/xrpc/com.atproto.server.createSession"
        session, _ = self.client.call_with_retries(
            lambda: self.client.send_request(
                path, {}, dict, json_body=credentials, is_anonymous=True
            )
        )
        self.client.bearer_token = session["accessJwt"]


def _parse_post(view: Json) -> FetchedPost | None:
    """Return the post, or None if its author is hidden from logged-out readers."""
    row = parse_record_safely(parse_post_view, view)
    if row is None:
        return None
    # Records have no edit time, so the version that was fetched last is the newest.
    row.edited_at = datetime.now(UTC)
    return FetchedPost(view["uri"], str(view.get("cid")), row)


def _create_deferred_post(uri: str, handle: str | None = None) -> FetchedPost:
    row = IncomingRow(
        id=uri,
        user=handle,
        author_id=f"bluesky:{uri.removeprefix('at://').partition('/')[0]}",
        created_at=datetime.now(UTC),
    )
    return FetchedPost(uri, "", row)


def _convert_to_microseconds(time: datetime) -> int:
    return (time - EPOCH) // MICROSECOND


def _is_view(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("uri"), str)


def _is_pin(reason: Any) -> bool:
    return isinstance(reason, dict) and reason.get("$type") == PIN_REASON
