from tagcast.ingestion.crawlers.base import FetchedPost, Page, Platform, RecheckResult
from tagcast.ingestion.crawlers.registry import PLATFORMS, PlatformSpec
from tagcast.ingestion.formats.rows import IncomingRow
from tests.crawlers.helpers import get_time_ago


class ExamplePlatform(Platform):
    """Serves one post for each account, and reports it as deleted at its first recheck."""

    def iter_pages(self, feed, account, span):
        row = IncomingRow("1", account.id, created_at=get_time_ago(days=1), text="hello #water")
        yield Page([] if span.floor else [FetchedPost("1", "1", row)], size=1, newest="1")

    def get_recheck_batch_size(self):
        return 10

    def recheck_posts(self, posts):
        return RecheckResult(deleted_ids={post.platform_id for post in posts})


def test_a_platform_needs_only_a_class_and_a_registry_entry(environment, bluesky, monkeypatch):
    monkeypatch.setitem(PLATFORMS, "example", PlatformSpec(f"{__name__}:ExamplePlatform", ()))
    source = bluesky.create_source(platform="example", accounts=["ana"])
    environment.write_params(source, recheck_days=0)
    environment.run_crawl()
    assert environment.read_texts() == ["hello #water"]
    assert (environment.run_crawl().deleted, environment.read_texts()) == (1, [])
