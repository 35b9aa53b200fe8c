"""X API v2: account timelines, recent search and post lookup."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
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
from tagcast.ingestion.crawlers.budget import Purpose, Usage
from tagcast.ingestion.crawlers.errors import (
    BudgetExceededError,
    ConnectionFailedError,
    CrawlError,
    FeedError,
    HttpStatusError,
)
from tagcast.ingestion.crawlers.history import Gap
from tagcast.ingestion.formats.rows import Json
from tagcast.ingestion.formats.x_api import ID_EPOCH_MS, ID_TIME_SHIFT, get_id_timestamp, parse_page

MAX_PAGE_SIZE = 100
MIN_PAGE_SIZES = {"account": 5, "search": 10}
MAX_QUERY_LENGTH = 512
# Seven days, less the duration of one run.
SEARCH_WINDOW = timedelta(days=7) - timedelta(minutes=30)
# A timeline ends after 3,200 posts, and posts that are not returned may count towards that.
TIMELINE_DEPTH = 3100
# A post can be edited five times, and each version has its own id.
MAX_VERSION_COUNT = 6
UNAVAILABLE_TYPES = ("resource-not-found", "not-authorized-for-resource", "resource-unavailable")
# Under the `post` vocabulary, the author and the edit history are expansions instead.
POST_FIELDS = {
    "tweet": "created_at,author_id,entities,note_tweet,referenced_tweets,edit_history_tweet_ids",
    "post": "created_at,entities,note_post",
}


class XPlatform(Platform):
    """Charges every request to `budget` before it is sent."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if not self.client.token:
            variable = self.source.token_variable
            raise CrawlError(f"X needs your app's bearer token; put it in {variable}")
        self._vocabulary: str = self.source.vocabulary

    def resolve_account(self, handle: str) -> Account:
        if not re.fullmatch(r"\w{1,15}", handle, re.ASCII):
            raise FeedError(f"{handle!r} is not an X handle; write it as name or @name")
        path, params = f"/2/users/by/username/{handle}", {"user.fields": "protected,public_metrics"}
        body = self.client.call_with_retries(
            lambda: self._send_billed_request(path, params, "posts", Usage(user_count=1))
        )
        self._require_data(body)
        user = body.get("data")
        if not isinstance(user, dict) or not _is_id(user.get("id")):
            raise self.client.create_invalid_response_error()
        if user.get("protected"):
            raise FeedError("its posts are protected, so not public; remove it from params.yaml")
        metrics = user.get("public_metrics") or {}
        return Account(user["id"], int(metrics.get("tweet_count") or metrics.get("post_count", 0)))

    def iter_pages(self, feed: Feed, account: Account | None, span: Span) -> Iterator[Page]:
        start_time = self.source.start_time
        # Search rejects time bounds combined with id bounds, so `start_time` becomes an id.
        floor = max(int(span.floor or 0), _get_max_id_before(start_time) if start_time else 0)
        gap_start = span.floor_read_at or start_time
        params: Json = {"since_id": floor or None, "until_id": span.cursor}
        gaps, cursor, depth = [], span.cursor, span.depth
        if account:
            params["exclude"] = "retweets"
            # Excluded reposts count towards the timeline's limit, but are not seen here.
            depth = depth if floor else max(depth, _get_depth_if_truncated(account))
        else:
            params["query"] = _restrict_query(feed.name)
            params |= {"sort_order": "recency", "user.fields": "protected"}
            window_start = datetime.now(UTC) - SEARCH_WINDOW
            if cursor and get_id_timestamp(cursor) < window_start:
                yield Page(gaps=[_create_search_gap(feed, gap_start, get_id_timestamp(cursor))])
                return
            if floor and get_id_timestamp(floor) < window_start:
                params["since_id"] = None
            if gap_start and gap_start < window_start:
                gaps.append(_create_search_gap(feed, gap_start, window_start))
        author = {"id": account.id, "username": feed.name} if account else None
        while True:
            try:
                body = self._fetch_page(feed, account, params)
            except HttpStatusError as error:
                if account or not (params["since_id"] and _rejects_parameter(error, "since_id")):
                    raise
                params["since_id"] = None
                continue
            returned_posts = self._get_posts(body)
            posts = [post for post in returned_posts if int(post["id"]) > floor]
            ids = sorted((post["id"] for post in posts), key=int)
            cursor, depth = ids[0] if ids else cursor, depth + len(posts)
            next_token = params["pagination_token"] = (body.get("meta") or {}).get("next_token")
            if ids and "meta" not in body:
                # Without `meta`, this page may not be the last: request the older posts by id.
                next_token = params["until_id"] = cursor
            if len(posts) < len(returned_posts):
                next_token = None
            if account and cursor and not next_token and depth >= TIMELINE_DEPTH:
                reason = "X serves only an account's newest 3,200 posts"
                gaps.append(Gap(str(feed), gap_start, get_id_timestamp(cursor), reason))
            fetched_posts = _parse_posts(posts, body, author)
            yield Page(
                fetched_posts,
                size=len(posts),
                withheld_counts=+Counter({"protected account": len(posts) - len(fetched_posts)}),
                newest=ids[-1] if ids else None,
                cursor=cursor,
                next_token=str(next_token) if next_token else None,
                gaps=gaps,
            )
            gaps = []

    def get_recheck_batch_size(self) -> int:
        return self.budget.count_affordable("rechecks", self._get_max_post_usage(), MAX_PAGE_SIZE)

    def recheck_posts(self, posts: Sequence[TrackedPost]) -> RecheckResult:
        """Look up `posts`. One that is not found is deleted only if its author is active."""

        def send_lookup() -> Json:
            params = {"ids": ",".join(post.platform_id for post in posts), **self._get_fields()}
            max_usage = self._get_max_post_usage().multiply(len(posts))
            return self._send_billed_request("/2/tweets", params, "rechecks", max_usage)

        body = self.client.call_with_retries(send_lookup)
        result, returned_posts = RecheckResult(), self._get_posts(body)
        for post in returned_posts:
            history = post.get("edit_history_tweet_ids") or post.get("edit_history_post_ids") or []
            if history and _is_id(history[-1]) and history[-1] != post["id"]:
                result.new_ids[post["id"]] = history[-1]
            else:
                result.posts += _parse_posts([post], body, None)
        # An error can also concern an expansion, or be a temporary failure.
        error_types = {
            str(error.get("resource_id") or error.get("value")): _get_error_type(error)
            for error in _get_errors(body)
            if _get_error_type(error) in UNAVAILABLE_TYPES and error.get("resource_type") != "user"
        }
        absent_ids = error_types.keys() - {post["id"] for post in returned_posts}
        authors_by_post = {
            post.platform_id: post.account.removeprefix("x:")
            for post in posts
            if post.platform_id in absent_ids
            and error_types[post.platform_id] == "resource-not-found"
            and not post.withdrawn_at
        }
        active_authors = self._fetch_active_authors(set(authors_by_post.values()))
        result.deleted_ids = {
            post_id for post_id, author in authors_by_post.items() if author in active_authors
        }
        result.unavailable_ids = absent_ids - result.deleted_ids
        return result

    def _fetch_active_authors(self, user_ids: set[str]) -> set[str]:
        """Return those of `user_ids` that are known to be active and public.

        X reports the posts of a deactivated account as not found, like deleted ones. If this
        lookup fails, the posts are withdrawn, which needs no proof.
        """
        if not user_ids:
            return set()
        params = {"ids": ",".join(sorted(user_ids)), "user.fields": "protected"}
        max_usage = Usage(user_count=len(user_ids))
        try:
            body = self._send_billed_request("/2/users", params, "rechecks", max_usage)
        except (BudgetExceededError, CrawlError):
            return set()
        return {user["id"] for user in body.get("data") or [] if not user.get("protected")}

    def _fetch_page(self, feed: Feed, account: Account | None, params: Json) -> Json:
        path = f"/2/users/{account.id}/tweets" if account else "/2/tweets/search/recent"

        def send_page_request() -> Json:
            item_usage = self._get_max_post_usage()._replace(user_count=0 if account else 1)
            page_size = self.budget.count_affordable("posts", item_usage, MAX_PAGE_SIZE)
            page_size = max(page_size, MIN_PAGE_SIZES[feed.kind])
            query = params | {"max_results": page_size} | self._get_fields(not account)
            return self._send_billed_request(path, query, "posts", item_usage.multiply(page_size))

        body = self.client.call_with_retries(send_page_request)
        if not (body.get("meta") or {}).get("next_token"):
            self._require_data(body)
        return body

    def _get_fields(self, include_author: bool = False) -> Json:
        """Return the field and expansion parameters. Expanded resources are billed."""
        expansions = ["author_id"] if include_author else []
        if self._vocabulary == "post":
            expansions.append("edit_history_post_ids")
        return {
            f"{self._vocabulary}.fields": POST_FIELDS[self._vocabulary],
            "expansions": ",".join(expansions) or None,
        }

    def _get_max_post_usage(self) -> Usage:
        return Usage(MAX_VERSION_COUNT if self._vocabulary == "post" else 1)

    def _send_billed_request(
        self, path: str, params: Json, purpose: Purpose, max_usage: Usage
    ) -> Json:
        """Send one request. `max_usage` is charged first, and stays if the response is lost."""
        charge = self.budget.add_charge(purpose, max_usage)
        try:
            body, _ = self.client.send_request(path, params, dict)
        except (HttpStatusError, ConnectionFailedError) as error:
            self.budget.correct_charge(charge, Usage())
            if isinstance(error, HttpStatusError):
                raise self._translate_error(error) from None
            raise
        self.budget.correct_charge(charge, _count_usage(body, max_usage))
        return body

    def _translate_error(self, error: HttpStatusError) -> CrawlError:
        if error.status == 402:
            return CrawlError("X's credit is used up; buy more in X's developer console")
        body = error.body
        if _get_error_type(body) == "usage-capped" or body.get("title") == "UsageCapExceeded":
            return CrawlError(
                "X's usage cap is reached; raise the cap in X's developer console, "
                "or crawl when the next billing period starts"
            )
        is_first_vocabulary = self._vocabulary == self.source.vocabulary
        if is_first_vocabulary and _rejects_parameter(error, f"{self._vocabulary}.fields"):
            # X renamed its fields, and a server may accept either set of names.
            self._vocabulary = "post" if self._vocabulary == "tweet" else "tweet"
            error.transient, error.retry_after_seconds = True, 0
        elif error.status == 400 and (errors := _get_errors(body)):
            detail = self.client.sanitize_text(errors[0].get("message"))
            return HttpStatusError(f"{error}: {detail}", 400, body)
        return error

    def _get_posts(self, body: Json) -> list[Json]:
        posts = body.get("data") or []
        if not isinstance(posts, list) or not all(
            isinstance(post, dict) and _is_id(post.get("id")) for post in posts
        ):
            raise self.client.create_invalid_response_error()
        return posts

    def _require_data(self, body: Json) -> None:
        """Raise `FeedError` if `body` has errors instead of data, which is not an empty page."""
        if (errors := _get_errors(body)) and not body.get("data"):
            detail = self.client.sanitize_text(errors[0].get("detail") or errors[0].get("title"))
            if _get_error_type(errors[0]) not in UNAVAILABLE_TYPES:
                raise FeedError(f"X reported an error ({detail}); try again later", transient=True)
            raise FeedError(
                f"X says that it is deleted, suspended or protected ({detail}); "
                "correct it or remove it in params.yaml"
            )


def _restrict_query(query: str) -> str:
    """Limit `query` to original posts with a hashtag, since each result is billed.

    >>> _restrict_query("water OR wells")
    '(water OR wells) has:hashtags -is:retweet'
    """
    restricted_query = f"({query}) has:hashtags -is:retweet"
    if len(restricted_query) > MAX_QUERY_LENGTH:
        max_length = MAX_QUERY_LENGTH - len(restricted_query) + len(query)
        raise FeedError(f"the query has {len(query)} characters; shorten it to {max_length}")
    return restricted_query


def _get_depth_if_truncated(account: Account) -> int:
    """Return `TIMELINE_DEPTH` if `account` has more posts than its timeline serves, else 0."""
    return TIMELINE_DEPTH if (account.post_count or 0) > TIMELINE_DEPTH else 0


def _get_max_id_before(time: datetime) -> int:
    return ((int(time.timestamp() * 1000) - ID_EPOCH_MS) << ID_TIME_SHIFT) - 1


def _parse_posts(posts: list[Json], body: Json, author: Json | None) -> list[FetchedPost]:
    return [
        FetchedPost(post["id"], post["id"], row)
        for post in posts
        for row in parse_page({"data": [post], "includes": body.get("includes")}, author)
    ]


def _count_usage(body: Json, max_usage: Usage) -> Usage:
    """Count the billed resources. A post in both `data` and `includes` is billed once."""
    data, includes = body.get("data") or [], body.get("includes") or {}
    if not max_usage.post_count:  # A lookup of one user or of several.
        return Usage(user_count=1 if isinstance(data, dict) else len(data))
    posts = [*data, *(includes.get("tweets") or includes.get("posts") or [])]
    return Usage(len({post["id"] for post in posts}), len(includes.get("users") or []))


def _create_search_gap(feed: Feed, starts_at: datetime | None, ends_at: datetime) -> Gap:
    return Gap(str(feed), starts_at, ends_at, "X searches only the last seven days")


def _is_id(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"[0-9]{1,19}", value) is not None


def _get_errors(body: Json) -> list[Json]:
    return [error for error in body.get("errors") or [] if isinstance(error, dict)]


def _get_error_type(error: Json) -> str:
    return str(error.get("type")).rpartition("/")[2]


def _rejects_parameter(error: HttpStatusError, parameter: str) -> bool:
    details = _get_errors(error.body) if error.status == 400 else []
    return any(parameter in (detail.get("parameters") or {}) for detail in details)
