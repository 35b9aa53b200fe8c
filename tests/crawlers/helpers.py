from datetime import UTC, datetime, timedelta

# A substring of the request path, by platform: for an account's posts, and for a recheck.
FEED_PATHS = {"x": "0/tweets", "mastodon": "0/statuses", "bluesky": "getAuthorFeed"}
LOOKUP_PATHS = {"x": "/2/tweets", "mastodon": "/v1/statuses", "bluesky": "getPosts"}
# Settings under which every post is due at every crawl.
ALWAYS_RECHECK = {"recheck_days": 0, "x_recheck_days": 0}


def get_time_ago(**duration):
    return datetime.now(UTC).replace(microsecond=0) - timedelta(**duration)


def add_posts(server, count, user="ana", tag="water"):
    """Add `count` posts with distinct texts, and return the texts."""
    texts = [f"note {len(server.posts) + index} #{tag}" for index in range(count)]
    for text in texts:
        server.add_post(user, text)
    return texts
