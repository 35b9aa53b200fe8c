"""The stored position of a feed, and how each page advances it."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from tagcast.ingestion.crawlers.base import Account, Feed, Page, Platform, Span
from tagcast.ingestion.crawlers.errors import FeedError

# Limits the search for late posts, which in a busy feed could exhaust `crawl.max_pages`.
MAX_OVERLAP_PAGES = 10


class Checkpoint(BaseModel):
    """All posts up to `newest` are processed, except for the `unread` spans (newest first).

    A run that stops early records an unread span. The next run reads new posts first, and then
    that span. Field names are stored.
    """

    format: Literal[1] = 1
    account_id: str | None = None
    account_post_count: int | None = None
    newest: str | None = None
    read_at: datetime | None = None
    unread: list[Span] = []


def iter_unread_pages(platform: Platform, feed: Feed, checkpoint: Checkpoint) -> Iterator[Page]:
    """Yield the unread pages of `feed`.

    Before each page is yielded, `checkpoint` is updated in place to the state that is valid
    once that page is stored.
    """
    if feed.kind == "stream":
        yield from _iter_stream_pages(platform, feed, checkpoint)
        return
    if feed.kind == "account" and checkpoint.account_id is None:
        checkpoint.account_id, checkpoint.account_post_count = platform.resolve_account(feed.name)
        yield Page()  # X bills for the lookup, so its result is saved immediately.
    unread_span_count = len(checkpoint.unread)
    yield from _iter_newest_pages(platform, feed, checkpoint)
    for _ in range(unread_span_count):
        yield from _iter_first_unread_span(platform, feed, checkpoint)


def _iter_stream_pages(platform: Platform, feed: Feed, checkpoint: Checkpoint) -> Iterator[Page]:
    for page in platform.iter_pages(feed, None, Span(cursor=checkpoint.newest)):
        checkpoint.newest, checkpoint.read_at = page.cursor, datetime.now(UTC)
        yield page


def _iter_newest_pages(platform: Platform, feed: Feed, checkpoint: Checkpoint) -> Iterator[Page]:
    span = Span(floor=checkpoint.newest, floor_read_at=checkpoint.read_at)
    started_at, newest, older_spans = datetime.now(UTC), None, checkpoint.unread
    for page, remainder in _iter_span_pages(platform, feed, checkpoint, span):
        newest = newest or page.newest
        # Until a page contains the newest post, only the previous checkpoint is valid.
        if newest or not remainder:
            older_spans = _increase_depth(older_spans, page.size)
            checkpoint.newest, checkpoint.read_at = newest or span.floor, started_at
            checkpoint.unread = remainder + older_spans
        yield page


def _iter_first_unread_span(
    platform: Platform, feed: Feed, checkpoint: Checkpoint
) -> Iterator[Page]:
    span, *older_spans = checkpoint.unread
    for page, remainder in _iter_span_pages(platform, feed, checkpoint, span):
        older_spans = _increase_depth(older_spans, page.size)
        checkpoint.unread = remainder + older_spans
        yield page


def _iter_span_pages(
    platform: Platform, feed: Feed, checkpoint: Checkpoint, span: Span
) -> Iterator[tuple[Page, list[Span]]]:
    """Yield each page with the remainder of `span`: a list of one shorter span, or of none."""
    account_id = checkpoint.account_id
    account = Account(account_id, checkpoint.account_post_count) if account_id else None
    seen_tokens, overlap_page_count = set(), 0
    for page in platform.iter_pages(feed, account, span):
        overlap_page_count += page.reaches_floor
        if page.next_token is None or overlap_page_count >= MAX_OVERLAP_PAGES:
            yield page, []
            return
        if page.next_token in seen_tokens:
            raise FeedError("the server sent the same page again, so its pagination is broken")
        seen_tokens.add(page.next_token)
        update: dict[str, Any] = {"cursor": page.cursor, "depth": span.depth + page.size}
        if page.gaps:  # Prevents reporting the same gap again.
            update["floor_read_at"] = page.gaps[-1].ends_at
        span = span.model_copy(update=update)
        yield page, [span]


def _increase_depth(spans: list[Span], post_count: int) -> list[Span]:
    return [span.model_copy(update={"depth": span.depth + post_count}) for span in spans]
