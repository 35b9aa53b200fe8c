"""Errors that end the crawl of a feed or of a source."""

from typing import Any

from tagcast.errors import TagcastError


class CrawlError(TagcastError):
    """A source cannot continue. `transient` is true if an unchanged retry may succeed."""

    def __init__(self, message: str, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class FeedError(CrawlError):
    """One feed cannot continue. The other feeds of the source are unaffected."""


class ConnectionFailedError(CrawlError):
    """No connection was established, so no request was sent or billed."""


class HttpStatusError(CrawlError):
    """The server responded with a status other than 2xx.

    Attributes:
        status: The HTTP status code.
        body: The response's JSON object; empty if the body is anything else.
        retry_after_seconds: The delay that the server requested, if any.
    """

    def __init__(
        self, message: str, status: int, body: Any, retry_after_seconds: float | None = None
    ) -> None:
        super().__init__(message, transient=status in (408, 429) or status >= 500)
        self.status = status
        self.body: dict[str, Any] = body if isinstance(body, dict) else {}
        self.retry_after_seconds = retry_after_seconds


class BudgetExceededError(Exception):
    """The next request could exceed a spending limit. This stops a feed without failing it."""
