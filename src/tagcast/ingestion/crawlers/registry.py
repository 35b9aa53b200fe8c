"""The supported platforms. To add one, subclass `base.Platform` and add an entry here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PlatformSpec:
    """What validating a source requires, without importing the platform's implementation.

    Attributes:
        class_path: The `Platform` subclass, as "package.module:Class".
        source_keys: The platform-specific keys of `Source` that it accepts.
        default_url: The default `base_url`. If None, every source must set one.
        default_token_env: The default `token_env`.
        is_billed: Whether reads are charged to the `crawl.x_*` budgets.
    """

    class_path: str
    source_keys: tuple[str, ...]
    default_url: str | None = None
    default_token_env: str | None = None
    is_billed: bool = False


PLATFORMS = {
    "x": PlatformSpec(
        "tagcast.ingestion.crawlers.x:XPlatform",
        ("searches",),
        "https://api.x.com",
        default_token_env="X_BEARER_TOKEN",
        is_billed=True,
    ),
    # No default server: each one sets its own terms of service.
    "mastodon": PlatformSpec(
        "tagcast.ingestion.crawlers.mastodon:MastodonPlatform", ("tags", "local_timeline")
    ),
    "bluesky": PlatformSpec(
        "tagcast.ingestion.crawlers.bluesky:BlueskyPlatform",
        ("tags", "jetstream_url", "login"),
        "https://public.api.bsky.app",
    ),
}
