import pytest
from pydantic import ValidationError

from tagcast.ingestion.crawlers.client import ApiClient
from tagcast.ingestion.crawlers.errors import CrawlError
from tagcast.ingestion.crawlers.mastodon import MastodonPlatform
from tagcast.ingestion.crawlers.settings import CrawlSettings, Source

SOURCE = {"name": "a", "platform": "mastodon", "base_url": "https://host.invalid", "tags": ["a"]}


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"base_url": None}, "needs base_url"),
        ({"base_url": "host.invalid"}, "https://host"),
        ({"base_url": "https://me:password@host.invalid"}, "use token_env"),
        ({"base_url": "https://host.invalid/?access_token=1"}, "use token_env"),
        ({"tags": [None]}, "in quotes"),
        ({"tags": []}, "at least one"),
        ({"searches": ["a"]}, "searches is not supported with platform: mastodon"),
        ({"platform": "x"}, "tags is not supported with platform: x"),
        ({"platform": "twitter"}, "one of x, mastodon, bluesky, got 'twitter'"),
        ({"platform": "bluesky", "jetstream_url": "https://host.invalid"}, "wss://host"),
        ({"platform": "bluesky", "token_env": "PASSWORD"}, "needs login"),
        ({"platform": "bluesky", "login": "ana", "base_url": None}, "login needs base_url"),
    ],
)
def test_an_invalid_source_gets_a_specific_error(change, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        Source(**SOURCE | change)


def test_spellings_of_one_feed_are_one_feed():
    source = Source(**SOURCE | {"accounts": "@Ana", "tags": ["#Water", "water "]})
    feeds = MastodonPlatform(source, None, CrawlSettings(), None).list_feeds()
    assert [str(feed) for feed in feeds] == ["account ana", "tag water"]


def test_the_client_rejects_a_token_over_plain_http():
    with pytest.raises(CrawlError, match="unencrypted"):
        ApiClient(Source(**SOURCE | {"base_url": "http://host.invalid"}), CrawlSettings(), "token")
