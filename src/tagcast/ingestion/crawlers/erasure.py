"""Removes the names of erased authors from the crawlers' tables."""

from urllib.parse import urlsplit

from tagcast.ingestion.crawlers.tables import checkpoints, gaps, outcomes
from tagcast.storage.store import Store
from tagcast.storage.tombstones import ErasedAuthors


def is_feed_erased(feed_key: str, server_key: str, erased_authors: ErasedAuthors) -> bool:
    """Return whether `feed_key` is the account feed of one of `erased_authors`."""
    kind, _, handle = feed_key.partition(" ")
    platform, _, server_url = server_key.partition(" ")
    if platform == "mastodon" and "@" not in handle:
        handle = f"{handle}@{urlsplit(server_url).netloc}"
    return kind == "account" and handle in erased_authors


def erase_feeds(store: Store) -> None:
    """Delete the checkpoints and gaps of erased accounts, and redact messages that name them."""
    erased_authors = store.get_erased_authors()
    with store.write() as connection:
        for row in connection.execute(checkpoints.select()).all():
            if not is_feed_erased(row.feed, row.server, erased_authors):
                continue
            connection.execute(checkpoints.delete().filter_by(server=row.server, feed=row.feed))
            connection.execute(gaps.delete().filter_by(feed=row.feed))
            for column in (outcomes.c.error, outcomes.c.stopped):
                update = outcomes.update().where(column.contains(row.feed, autoescape=True))
                connection.execute(update.values({column: "(it named an erased account)"}))
