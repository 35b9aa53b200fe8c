"""The `sources:` and `crawl:` sections of `params.yaml`."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, ValidationInfo, field_validator, model_validator

from tagcast.ingestion.crawlers.registry import PLATFORMS, PlatformSpec
from tagcast.settings import Settings

_FEED_KEYS = ("accounts", "searches", "tags", "local_timeline", "jetstream_url")

FeedNames = tuple[Annotated[str, Field(min_length=1, max_length=512)], ...]


class Source(Settings):
    """The feeds to crawl on one server."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    # A key of `registry.PLATFORMS`.
    platform: str
    base_url: str | None = None
    accounts: FeedNames = ()
    # X: recent-search queries.
    searches: FeedNames = ()
    # Mastodon: tag timelines. Bluesky: tag searches, or the filter of `jetstream_url`.
    tags: FeedNames = ()
    # Mastodon: the public posts of all accounts on the server.
    local_timeline: bool = False
    # Bluesky: a Jetstream instance.
    jetstream_url: str | None = None
    # Bluesky: the handle to log in as, with the app password in `token_env`.
    login: str | None = None
    # Older posts are ignored. Default: as far back as the platform allows.
    start_time: datetime | None = None
    # X: which field names to request first, `tweet.fields` or `post.fields`.
    vocabulary: Literal["tweet", "post"] = "tweet"
    # The environment variable that holds the token.
    token_env: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]{0,63}$")

    @property
    def spec(self) -> PlatformSpec:
        return PLATFORMS[self.platform]

    @property
    def server_url(self) -> str:
        return self.base_url or self.spec.default_url or ""

    @property
    def server_key(self) -> str:
        """The key under which checkpoints and tracked posts are stored."""
        return f"{self.platform} {self.server_url}"

    @property
    def token_variable(self) -> str | None:
        return self.token_env or self.spec.default_token_env

    @field_validator("platform")
    @classmethod
    def _validate_platform(cls, platform: str) -> str:
        if platform not in PLATFORMS:
            raise ValueError(f"expected one of {', '.join(PLATFORMS)}, got {platform!r}")
        return platform

    @field_validator("accounts", "searches", "tags", mode="before")
    @classmethod
    def _wrap_single_name(cls, names: object) -> object:
        if names is None or (isinstance(names, list) and None in names):
            raise ValueError('an entry is empty; write "#tag" in quotes, as # starts a comment')
        return [names] if isinstance(names, str) else names

    @field_validator("start_time")
    @classmethod
    def _assume_utc(cls, time: datetime | None) -> datetime | None:
        return time.replace(tzinfo=UTC) if time and not time.tzinfo else time

    @field_validator("base_url", "jetstream_url")
    @classmethod
    def _normalize_url(cls, url: str | None, info: ValidationInfo) -> str | None:
        """Validate a URL. Errors omit its value, which may contain a credential."""
        if url is None:
            return None
        scheme = "http" if info.field_name == "base_url" else "ws"
        parts = urlsplit(url.strip())
        if parts.scheme not in (scheme, f"{scheme}s") or not parts.hostname or parts.port == 0:
            raise ValueError(f"expected a URL of the form {scheme}s://host")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("the URL must contain no password, token or query; use token_env")
        return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"

    @model_validator(mode="after")
    def _validate_platform_keys(self) -> Self:
        if not self.server_url:
            raise ValueError(f"a {self.platform} source needs base_url, the URL of its server")
        accepted_keys = ("accounts", *self.spec.source_keys)
        for key in (*_FEED_KEYS, "login"):
            if getattr(self, key) and key not in accepted_keys:
                raise ValueError(f"{key} is not supported with platform: {self.platform}")
        if self.login and not self.base_url:
            raise ValueError("login needs base_url, the account's server: https://bsky.social")
        if self.token_env and "login" in accepted_keys and not self.login:
            raise ValueError("token_env holds an app password, so it needs login, the handle")
        if not any(getattr(self, key) for key in _FEED_KEYS):
            feed_keys = ", ".join(key for key in _FEED_KEYS if key in accepted_keys)
            raise ValueError(f"set at least one of {feed_keys}")
        return self


class CrawlSettings(Settings):
    """Limits that apply to every crawl."""

    # X bills for each post. The run's budget is divided equally among the X sources.
    x_dollars_per_run: float = Field(default=5.0, ge=0, le=1e6)
    x_dollars_per_month: float = Field(default=25.0, ge=0, le=1e6)
    x_dollars_per_post: float = Field(default=0.005, ge=1e-6, le=100)
    x_dollars_per_user: float = Field(default=0.010, ge=0, le=100)
    # The maximum fraction of each budget that rechecks may use.
    x_recheck_share: float = Field(default=1.0, ge=0, le=1)
    # The maximum interval between two rechecks of a post: on X, and where rechecks are free.
    x_recheck_days: float = Field(default=365, ge=0, le=3650)
    recheck_days: float = Field(default=1, ge=0, le=3650)
    # Per run: pages of each feed, and recheck requests of each source.
    max_pages: int = Field(default=100, ge=20)
    # The window that is fetched again, since Mastodon and Bluesky can index a post late.
    overlap_hours: float = Field(default=6, ge=0, le=24 * 365)
    # The total retry delay of one crawl of one source. X's rate-limit windows last 900 s.
    max_wait_seconds: float = Field(default=960, ge=0, le=86400)
    timeout_seconds: float = Field(default=30, gt=0, le=3600)
