"""The Mastodon API: account, tag and local timelines, and status lookup."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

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
from tagcast.ingestion.crawlers.errors import FeedError, HttpStatusError
from tagcast.ingestion.formats.mastodon import parse_status
from tagcast.ingestion.formats.rows import MALFORMED, Json, parse_platform_time, parse_record_safely

PAGE_SIZE = 40
LOOKUP_SIZE = 20
NOT_FOUND_STATUSES = (404, 410)
NOT_PUBLIC = "visibility is not public"
NOT_INDEXABLE = "`indexable` is off: the author has not allowed search of their public posts"
NOINDEX = "`noindex` is on: the author has opted out of search engines"
_LOGIN_ADVICE = "set token_env to a user token with the scopes read:accounts and read:statuses"
# Accounts created since Mastodon 4.5 have a numeric id in place of their name.
_STATUS_PATH = re.compile(r"/(?:ap/users/(?P<id>\d+)|users/(?P<name>[^/]+))/statuses/[^/]+")


class MastodonPlatform(Platform):
    """Stores public posts of authors who allow indexing, and of the token's owner."""

    # Servers before 4.3 look up one status per request.
    _has_bulk_lookup = True

    def list_feeds(self) -> list[Feed]:
        local_feeds = [Feed("timeline", "local")] if self.source.local_timeline else []
        return super().list_feeds() + local_feeds

    def resolve_account(self, handle: str) -> Account:
        account = self.client.get_json("/api/v1/accounts/lookup", {"acct": handle}, dict)
        self._validate_entities([account])
        return Account(account["id"])

    def iter_pages(self, feed: Feed, account: Account | None, span: Span) -> Iterator[Page]:
        # No lower bound is sent: a status that federates late gets an id below `span.floor`.
        start_time = self.source.start_time or datetime.min.replace(tzinfo=UTC)
        overlap = timedelta(hours=self.settings.overlap_hours)
        cursor = span.cursor
        while True:
            statuses, linked_id = self._fetch_timeline(feed, account, cursor)
            statuses.sort(key=lambda status: _get_sort_key(status["id"]))
            # GoToSocial filters after paginating, so an empty page can still link to the next.
            ids = [status["id"] for status in statuses] + ([linked_id] if linked_id else [])
            if not ids:
                yield Page()
                return
            cursor = min(ids, key=_get_sort_key)
            reaches_floor = bool(span.floor) and _get_sort_key(cursor) <= _get_sort_key(span.floor)
            times = [_get_creation_time(status) for status in statuses]
            # One status's time can disagree with its id, so the whole page must be too old.
            is_last_page = bool(times) and max(times) < start_time
            if times and reaches_floor and span.floor_read_at:
                is_last_page |= times[0] < span.floor_read_at - overlap
            page = Page(
                size=len(statuses),
                newest=statuses[-1]["id"] if statuses else None,
                cursor=cursor,
                next_token=None if is_last_page else cursor,
                reaches_floor=reaches_floor,
            )
            for status, time in zip(statuses, times, strict=True):
                if not status.get("reblog") and time >= start_time:
                    self._add_status(page, status)
            yield page

    def get_recheck_batch_size(self) -> int:
        return LOOKUP_SIZE if self._has_bulk_lookup else 1

    def recheck_posts(self, posts: Sequence[TrackedPost]) -> RecheckResult:
        result = RecheckResult()
        statuses = self._fetch_statuses([post.platform_id for post in posts])
        for post in posts:
            status = (statuses or {}).get(post.platform_id)
            # A bulk lookup omits statuses silently, so a removal is confirmed by a 404.
            if status is None and (statuses is None or not post.withdrawn_at):
                status = self._fetch_status(post.platform_id)
            if status is None:
                is_deleted = not post.withdrawn_at and self._is_deletion_confirmed(post)
                (result.deleted_ids if is_deleted else result.unavailable_ids).add(post.platform_id)
                continue
            is_token_owner = post.is_token_owner or self._needs_owner_consent(status)
            if _get_withholding_reason(status, is_token_owner):
                result.unavailable_ids.add(post.platform_id)
            elif fetched_post := self._parse_status(status, is_token_owner):
                result.posts.append(fetched_post)
        return result

    def _add_status(self, page: Page, status: Json) -> None:
        is_token_owner = self._needs_owner_consent(status)
        reason = _get_withholding_reason(status, is_token_owner)
        if reason:
            page.withheld_counts[reason] += 1
        # Visibility cannot be changed, but an author can allow indexing at any time.
        if reason != NOT_PUBLIC and (post := self._parse_status(status, is_token_owner)):
            (page.deferred_posts if reason else page.posts).append(post)

    def _parse_status(self, status: Json, is_token_owner: bool) -> FetchedPost | None:
        row = parse_record_safely(parse_status, status, urlsplit(self.source.server_url).hostname)
        if row is None:
            return None
        return FetchedPost(status["id"], str(status.get("edited_at")), row, is_token_owner)

    def _needs_owner_consent(self, status: Json) -> bool:
        """Return whether `status` is opted out of indexing, but belongs to the token's owner."""
        if _get_withholding_reason(status, False) not in (NOT_INDEXABLE, NOINDEX):
            return False
        return self._owner_id is not None and status["account"].get("id") == self._owner_id

    @cached_property
    def _owner_id(self) -> str | None:
        """The id of the token's account; None without a user token that has `read:accounts`."""
        if not self.client.token:
            return None
        path = "/api/v1/accounts/verify_credentials"
        return self._fetch_optional_entity(path, {}, (403, 422)).get("id")

    def _is_deletion_confirmed(self, post: TrackedPost) -> bool:
        """Return whether the 404 for `post` proves its deletion.

        Other servers than the home server drop their copies. The home server also hides the
        statuses of a suspended author, and of an author who blocks the token's account.
        """
        uri = urlsplit(post.post_id)
        author = _STATUS_PATH.fullmatch(uri.path)
        if not author or uri.netloc != urlsplit(self.source.server_url).netloc:
            return False
        path = f"/api/v1/accounts/{author['id'] or 'lookup'}"
        account = self._fetch_optional_entity(path, {"acct": author["name"]}, (403,))
        if "id" not in account or account.get("suspended"):
            return False
        try:
            return self._fetch_status(post.platform_id, is_anonymous=True) is None
        except HttpStatusError as error:
            if error.transient:
                raise
            return False

    def _fetch_statuses(self, ids: list[str]) -> dict[str, Json] | None:
        """Return the visible statuses by id; None if they must be fetched one by one."""
        if len(ids) == 1:
            return None
        try:
            statuses = self.client.get_json("/api/v1/statuses", {"id[]": ids}, list)
        except HttpStatusError as error:
            if error.status not in NOT_FOUND_STATUSES:
                raise
            self._has_bulk_lookup = False
            return None
        self._validate_entities(statuses)
        return {status["id"]: status for status in statuses}

    def _fetch_status(self, status_id: str, is_anonymous: bool = False) -> Json | None:
        """Return the status; None if the server itself, and not a proxy, answers 404 or 410."""
        path = f"/api/v1/statuses/{_encode_path_segment(status_id)}"
        try:
            status, _ = self.client.call_with_retries(
                lambda: self.client.send_request(path, {}, dict, is_anonymous=is_anonymous)
            )
        except HttpStatusError as error:
            if error.status in NOT_FOUND_STATUSES and "error" in error.body:
                return None
            raise
        if status.get("id") != status_id or "visibility" not in status:
            raise self.client.create_invalid_response_error()
        return status

    def _fetch_optional_entity(
        self, path: str, params: Json, ignored_statuses: tuple[int, ...] = ()
    ) -> Json:
        """Return the object at `path`; an empty one on 404, 410 or `ignored_statuses`."""
        try:
            return self.client.get_json(path, params, dict)
        except HttpStatusError as error:
            if error.status not in NOT_FOUND_STATUSES + ignored_statuses:
                raise
            return {}

    def _fetch_timeline(
        self, feed: Feed, account: Account | None, max_id: str | None
    ) -> tuple[list[Json], str | None]:
        """Return one page of statuses, and the `max_id` of its `Link: rel="next"`, if any."""
        params: Json = {"limit": PAGE_SIZE, "max_id": max_id}
        if account:
            path = f"/api/v1/accounts/{_encode_path_segment(account.id)}/statuses"
            params["exclude_reblogs"] = True
        elif feed.kind == "tag":
            path = f"/api/v1/timelines/tag/{_encode_path_segment(feed.name)}"
        else:
            path, params["local"] = "/api/v1/timelines/public", True
        try:
            statuses, response = self.client.call_with_retries(
                lambda: self.client.send_request(path, params, list)
            )
        except HttpStatusError as error:
            if error.status == 422:
                raise FeedError(f"{error}: this timeline is not public; {_LOGIN_ADVICE}") from None
            # Some servers answer 404 for a tag that has never been used.
            if feed.kind == "tag" and not max_id and error.status == 404 and "error" in error.body:
                return [], None
            raise
        self._validate_entities(statuses)
        # Only the id is taken from the link, which can lose filters or name another host.
        next_url = response.links.get("next", {}).get("url", "")
        linked_id = httpx.QueryParams(urlsplit(next_url).query).get("max_id")
        if not (account or statuses or linked_id or max_id):
            self._require_timeline_access(feed)
        return statuses, linked_id

    def _require_timeline_access(self, feed: Feed) -> None:
        """Raise `FeedError` if the timeline is restricted, since it then looks empty."""
        instance = self._fetch_optional_entity("/api/v2/instance", {})
        access = (instance.get("configuration") or {}).get("timelines_access") or {}
        if feed.kind == "tag":
            levels = set((access.get("hashtag_feeds") or {}).values())
        else:
            levels = {(access.get("live_feeds") or {}).get("local", "public")}
        readable_levels = {"public", "authenticated"} if self.client.token else {"public"}
        if levels and not levels & readable_levels:
            raise FeedError(
                f"this timeline is disabled or needs a login; {_LOGIN_ADVICE}, "
                "or use another server"
            )

    def _validate_entities(self, entities: list[Any]) -> None:
        if not all(isinstance(item, dict) and isinstance(item.get("id"), str) for item in entities):
            raise self.client.create_invalid_response_error()


def _get_withholding_reason(status: Json, is_token_owner: bool) -> str | None:
    """Return why `status` must not be stored, or None if it may be."""
    if status.get("visibility") != "public":
        return NOT_PUBLIC
    account = status.get("account")
    if is_token_owner or not isinstance(account, dict):
        return None
    if account.get("indexable") is False:
        return NOT_INDEXABLE
    return NOINDEX if account.get("noindex") is True else None


def _get_sort_key(status_id: str | None) -> tuple[int, str]:
    """Ids are opaque strings, ordered by length and then by character."""
    return len(status_id or ""), status_id or ""


def _get_creation_time(status: Json) -> datetime:
    """Return `created_at`; the current time if it is malformed, so that pagination continues."""
    try:
        return parse_platform_time(status["created_at"]) or datetime.now(UTC)
    except MALFORMED:
        return datetime.now(UTC)


def _encode_path_segment(value: str) -> str:
    return quote(value, safe="").replace(".", "%2E")
