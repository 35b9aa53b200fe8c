"""The interface that each platform implements, and the values that it returns."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel

from tagcast.ingestion.crawlers.budget import Budget
from tagcast.ingestion.crawlers.client import ApiClient
from tagcast.ingestion.crawlers.history import Gap
from tagcast.ingestion.crawlers.settings import CrawlSettings, Source
from tagcast.ingestion.formats.rows import IncomingRow
from tagcast.text.handles import normalize_handle


class Feed(NamedTuple):
    """A sequence of posts with its own checkpoint. `str(feed)` is the checkpoint's stored key.

    A stream is read oldest first; every other kind is read newest first.
    """

    kind: Literal["account", "search", "tag", "timeline", "stream"]
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Account(NamedTuple):
    """The platform's id of an account, and its number of posts if the platform reports it."""

    id: str
    post_count: int | None = None


class Span(BaseModel, frozen=True):
    """An unread range of a feed, in platform-specific positions. Field names are stored.

    Attributes:
        cursor: The position to continue from; None for the start of the feed.
        floor: The lower bound: the position of the newest post that is already stored.
        floor_read_at: When the feed was last read down from `floor`.
        depth: The number of posts known to be newer than `cursor`.
    """

    cursor: str | None = None
    floor: str | None = None
    floor_read_at: datetime | None = None
    depth: int = 0


class FetchedPost(NamedTuple):
    """A post as a platform returned it.

    Attributes:
        platform_id: The id by which the server looks it up.
        version: A value that changes with each edit.
        is_token_owner: Whether the author owns the source's token, which implies consent.
    """

    platform_id: str
    version: str
    row: IncomingRow
    is_token_owner: bool = False


@dataclass
class Page:
    """One response of a feed.

    Attributes:
        posts: The posts to store.
        size: The number of posts in the response, before any filter.
        deferred_posts: Posts that cannot be stored now but may become available. Only their ids
            are recorded, and they are rechecked, so a checkpoint never skips them for good.
        withheld_counts: The number of posts withheld for consent, by reason.
        newest: The position of the newest post, if the page has one.
        cursor: The position from which a later run can continue.
        next_token: Identifies the next page; None on the last page of the span.
        reaches_floor: Whether later pages can only contain posts that were indexed late.
        deleted_ids: Post ids whose deletion the platform announced.
        changed_ids: Post ids whose edit the platform announced.
        changed_accounts: Author ids whose activation or deactivation the platform announced.
    """

    posts: list[FetchedPost] = field(default_factory=list)
    size: int = 0
    deferred_posts: list[FetchedPost] = field(default_factory=list)
    withheld_counts: Counter[str] = field(default_factory=Counter)
    newest: str | None = None
    cursor: str | None = None
    next_token: str | None = None
    reaches_floor: bool = False
    gaps: list[Gap] = field(default_factory=list)
    deleted_ids: set[str] = field(default_factory=set)
    changed_ids: set[str] = field(default_factory=set)
    changed_accounts: set[str] = field(default_factory=set)


class TrackedPost(NamedTuple):
    """A row of `tables.crawled_posts`."""

    post_id: str
    account: str
    platform_id: str
    created_at: datetime
    withdrawn_at: datetime | None
    has_delete_event: bool
    is_token_owner: bool


@dataclass
class RecheckResult:
    """The state of posts, by platform id. A post that is in no field is left unchanged.

    Attributes:
        posts: Available posts, in their current version.
        deleted_ids: Posts whose origin confirms their deletion. They are erased permanently.
        unavailable_ids: Posts that are absent or opted out, without such proof. They are
            withdrawn, and restored if they become available again.
        new_ids: The current platform id of each post to which an edit gave a new id.
    """

    posts: list[FetchedPost] = field(default_factory=list)
    deleted_ids: set[str] = field(default_factory=set)
    unavailable_ids: set[str] = field(default_factory=set)
    new_ids: dict[str, str] = field(default_factory=dict)


class Platform(ABC):
    """The API of one source's server, for the duration of one crawl."""

    def __init__(
        self, source: Source, client: ApiClient, settings: CrawlSettings, budget: Budget
    ) -> None:
        self.source = source
        self.client = client
        self.settings = settings
        self.budget = budget

    def list_feeds(self) -> list[Feed]:
        """Return the source's feeds, with normalized names and without duplicates."""
        source = self.source
        feeds = [
            *(Feed("account", normalize_handle(account)) for account in source.accounts),
            *(Feed("search", query.strip()) for query in source.searches),
            *(Feed("tag", tag.strip().lstrip("#").lower()) for tag in source.tags),
        ]
        return list(dict.fromkeys(feeds))

    def resolve_account(self, handle: str) -> Account:
        """Return the account behind `handle`. Called once; the result is checkpointed."""
        return Account(handle)

    @abstractmethod
    def iter_pages(self, feed: Feed, account: Account | None, span: Span) -> Iterator[Page]:
        """Fetch the pages of `span` lazily. `account` is None unless `feed` is an account."""

    @abstractmethod
    def get_recheck_batch_size(self) -> int:
        """Return the maximum number of posts for the next call of `recheck_posts`."""

    @abstractmethod
    def recheck_posts(self, posts: Sequence[TrackedPost]) -> RecheckResult:
        """Look up the current state of `posts`. A failed request must raise `CrawlError`."""
