"""Mastodon posts, from an account export or from the API. Both give the same row."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from tagcast.ingestion.files.context import ReadContext
from tagcast.ingestion.formats.base import Download, DownloadFormat, Owner, RecordFormat
from tagcast.ingestion.formats.html import parse_html
from tagcast.ingestion.formats.rows import IncomingRow, Json, parse_platform_time
from tagcast.text.hashtags import deduplicate_tags, extract_hashtags, normalize_prefix

_PUBLIC_AUDIENCES = ("https://www.w3.org/ns/activitystreams#Public", "as:Public", "Public")


def parse_status(status: Json, host: str | None = None) -> IncomingRow | None:
    """Parse one status of the API. Return None unless it is public or unlisted.

    Args:
        status: The API's Status entity.
        host: The server that returned it, for a local account whose `uri` has no host.
    """
    if status.get("visibility") not in ("public", "unlisted"):
        return None
    uri, account, original = status["uri"], status["account"]["acct"], status.get("reblog")
    actor_url, separator, _ = uri.rpartition("/statuses/")
    actor_url = actor_url if separator else status["account"].get("uri")
    if original:
        text, tags = original["uri"], None
    else:
        listed_tags = [tag["name"] for tag in status.get("tags") or []]
        text, tags = _parse_content(status.get("spoiler_text"), status["content"], listed_tags)
    return IncomingRow(
        id=uri,
        user=account if "@" in account else f"{account}@{_get_host(uri) or host}",
        author_id=f"mastodon:{actor_url}" if actor_url else None,
        created_at=parse_platform_time(status["created_at"]),
        edited_at=parse_platform_time(status.get("edited_at")),
        text=text,
        is_repost=bool(original),
        tags=tags,
    )


def add_server_tags(written_tags: list[str], server_tags: Iterable[str]) -> list[str]:
    """Return `written_tags`, and each of `server_tags` that is not a lossy copy of one of them.

    Servers lowercase the tags that they list, and drop accents, viramas and punctuation.

    >>> add_server_tags(["Café", "ข่าว"], ["cafe", "ขาว", "#tea"])
    ['Café', 'ข่าว', 'tea']
    """

    def get_lossy_key(tag: str) -> str:
        return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", normalize_prefix(tag))))

    written_keys = set(map(get_lossy_key, written_tags))
    names = (name for tag in server_tags if (name := tag.lstrip("#")))
    new_tags = [name for name in names if get_lossy_key(name) not in written_keys]
    return deduplicate_tags(written_tags + new_tags)


def _parse_activity(activity: Json, context: ReadContext) -> IncomingRow | None:
    """Parse one item of an outbox. Return None unless it is a public or unlisted post or boost."""
    if activity["type"] not in ("Create", "Announce") or not _is_public(activity):
        return None
    post, author_id = activity["object"], f"mastodon:{activity['actor']}"
    if activity["type"] == "Announce":
        return IncomingRow(
            id=activity["id"],
            user=context.handles.get(author_id) or _infer_handle(activity["actor"]),
            author_id=author_id,
            created_at=parse_platform_time(activity["published"]),
            # An embedded original may be private.
            text=post if isinstance(post, str) else post["id"],
            is_repost=True,
        )
    if "to" in post and not _is_public(post):
        return None
    if handle := _infer_handle(activity["actor"], post.get("url")):
        context.handles.setdefault(author_id, handle)
    entries = (tag for tag in _ensure_list(post.get("tag")) if tag.get("type") == "Hashtag")
    listed_tags = filter(None, (tag.get("name") for tag in entries))
    text, tags = _parse_content(post.get("summary"), post["content"], listed_tags)
    return IncomingRow(
        id=post["id"],
        user=context.handles.get(author_id),
        author_id=author_id,
        created_at=parse_platform_time(post.get("published") or activity["published"]),
        edited_at=parse_platform_time(post.get("updated")),
        text=text,
        is_repost=False,
        tags=tags,
    )


def _infer_handle(actor_url: str, post_url: Any = None) -> str | None:
    """Return "name@host" from the post's URL, or from the actor's unless it is numeric."""
    if match := re.search(r"/@([\w.-]+)/", str(post_url)):
        return f"{match[1]}@{_get_host(actor_url)}"
    if re.search(r"/ap/users/\d+/?$", actor_url):
        return None
    return f"{actor_url.rstrip('/').rpartition('/')[2].lstrip('@')}@{_get_host(actor_url)}"


def _parse_content(
    content_warning: str | None, html: str, listed_tags: Iterable[str]
) -> tuple[str, list[str]]:
    """Return a post's text and its tags. A hashtag in the content warning is not a tag."""
    post = parse_html(html)
    tags = add_server_tags(post.tags or extract_hashtags(post.text), listed_tags)
    return "\n\n".join(filter(None, [content_warning, post.text])), tags


def _find_owner(download: Download) -> Owner | None:
    for actor in download.iter_records("actor.json"):
        if isinstance(actor.get("id"), str) and actor.get("preferredUsername"):
            # The domain of the WebFinger handle can differ from that of the actor's URL.
            handle = (
                actor.get("webfinger") or f"{actor['preferredUsername']}@{_get_host(actor['id'])}"
            )
            return Owner(str(handle).removeprefix("acct:"), f"mastodon:{actor['id']}")
    return None


def _get_host(url: str) -> str:
    return urlsplit(url).netloc


def _ensure_list(value: Any) -> list[Any]:
    """Return `value` as a list. ActivityPub writes a list of one element as that element."""
    return value if isinstance(value, list) else [value] if value else []


def _is_public(record: Json) -> bool:
    audiences = _ensure_list(record.get("to")) + _ensure_list(record.get("cc"))
    return any(audience in _PUBLIC_AUDIENCES for audience in audiences)


ACTIVITIES = RecordFormat(
    "ActivityPub outbox",
    keys=("actor",),
    matches=lambda record: "actor" in record and "object" in record,
    parse=lambda record, context: [_parse_activity(record, context)],
    wrapper_keys=("orderedItems",),
    is_sensitive=True,
)
STATUSES = RecordFormat(
    "Mastodon API",
    keys=("uri",),
    matches=lambda record: "uri" in record and isinstance(record.get("account"), dict),
    parse=lambda record, context: [parse_status(record)],
    is_sensitive=True,
)
DOWNLOAD = DownloadFormat(
    "Mastodon export",
    post_pattern=r"outbox\.json",
    marker_pattern=r"actor\.json",
    find_owner=_find_owner,
)
