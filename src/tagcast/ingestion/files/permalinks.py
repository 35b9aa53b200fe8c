"""Extracts the author and the id of a post from its URL."""

import polars as pl

_X = r"^(?:https?://)?(?:www\.|mobile\.)?(?:twitter|x)\.com/"
_X_POST_ID = _X + r"(?:#!/)?(?:\w+|i/web)/status(?:es)?/(\d+)"
_LINKEDIN_POST_ID = r"linkedin\.com/feed/update/(urn:li:\w+:[\d-]+)"
# Each pattern captures the author's handle.
_AUTHOR_PATTERNS = (
    _X + r"(?:#!/)?(\w+)/status(?:es)?/\d",
    r"\b(?:tiktok\.com|threads\.(?:net|com))/@([\w.]+)/(?:video|photo|post)/",
    r"\bbsky\.app/profile/([^/]+)/post/",
    r"\binstagram\.com/([\w.]+)/(?:p|reel)/",
    r"\bfacebook\.com/(\d*[A-Za-z][\w.-]*)/(?:posts|videos|photos)/",
    r"\blinkedin\.com/posts/([^/_]+)_",
    r"^https?://[^/]+/@([\w.-]+@[^/]+)/\d+$",
)
_MASTODON_POST = r"^https?://(?P<host>[^/]+)/(?:@|users/)(?P<name>[\w.-]+)/(?:statuses/)?\d+$"
_PROFILE = (
    r"^https?://(?:www\.)?(?:twitter\.com|x\.com|instagram\.com|facebook\.com|tiktok\.com"
    r"|threads\.(?:net|com)|bsky\.app/profile|linkedin\.com/(?:in|company))/@?([\w.-]+)/?$"
)
# Post URLs that name no author.
_ANONYMOUS_POST = (
    r"instagram\.com/(?:p|reel|tv)/|facebook\.com/.*\d{6}|linkedin\.com/feed/update/"
    rf"|^at://|/(?:statuses|objects|notes)/|{_X_POST_ID}"
)


def extract_authors(urls: pl.Series) -> pl.Series:
    """Return the author's handle in each post URL, or null. A Mastodon handle has its server.

    >>> urls = pl.Series(["https://x.com/ana/status/1", "https://a.example/@bo/2"])
    >>> extract_authors(urls).to_list()
    ['ana', 'bo@a.example']
    """
    url = pl.lit(urls)
    mastodon = url.str.extract_groups(_MASTODON_POST).struct
    authors = pl.coalesce(
        *(url.str.extract(pattern) for pattern in _AUTHOR_PATTERNS),
        mastodon["name"] + "@" + mastodon["host"],
    )
    # X accepts these placeholders instead of a handle.
    return pl.select(authors.replace(["i", "user", "anyuser", "_"], None)).to_series()


def replace_profile_urls(users: pl.Series) -> pl.Series:
    """Replace each of `users` that is the URL of a profile with its handle."""
    if not users.str.starts_with("http").any():
        return users
    return users.str.extract(_PROFILE).fill_null(users)


def extract_x_ids(urls: pl.Series) -> pl.Series:
    """Return the post id in each X URL, or null."""
    return urls.str.extract(_X_POST_ID)


def extract_linkedin_ids(urls: pl.Series) -> pl.Series:
    """Return the URN in each LinkedIn post URL, such as "urn:li:share:1", or null."""
    return urls.str.replace_all("%3A", ":", literal=True).str.extract(_LINKEDIN_POST_ID)


def is_post_url(urls: pl.Series) -> pl.Series:
    """Return whether each of `urls` is the URL of a post on a known platform."""
    return (extract_authors(urls).is_not_null() | urls.str.contains(_ANONYMOUS_POST)).fill_null(
        False
    )
