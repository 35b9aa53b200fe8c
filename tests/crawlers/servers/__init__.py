"""Mock platforms on the loopback interface, which behave as their documentation and source do."""

from tests.crawlers.servers.bluesky import BlueskyServer
from tests.crawlers.servers.mastodon import MastodonServer
from tests.crawlers.servers.x import XServer

__all__ = ["BlueskyServer", "MastodonServer", "XServer"]
