"""X posts in the formats of the API (v1.1, and v2 with either set of field names) and snscrape."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from tagcast.ingestion.formats.base import RecordFormat
from tagcast.ingestion.formats.privacy import is_private_record
from tagcast.ingestion.formats.rows import (
    IncomingRow,
    Json,
    parse_platform_time,
    parse_record_safely,
    parse_unix_time,
)
from tagcast.text.hashtags import unescape_html

# A post id is (milliseconds since ID_EPOCH_MS) << ID_TIME_SHIFT, plus a sequence number.
ID_EPOCH_MS = 1288834974657
ID_TIME_SHIFT = 22

_V2_KEYS = frozenset(
    {"edit_history_tweet_ids", "referenced_tweets", "note_tweet", "__twarc"}
    | {"edit_history_post_ids", "referenced_posts", "note_post"}
)


def get_id_timestamp(post_id: str | int) -> datetime:
    """Return the time encoded in `post_id`, truncated to the second like `created_at`."""
    return parse_unix_time(((int(post_id) >> ID_TIME_SHIFT) + ID_EPOCH_MS) // 1000)


def format_author_id(user_id: Any) -> str | None:
    """Return `INCOMING`'s `author_id` for X's `user_id`; None if that is missing or a float."""
    return f"x:{user_id}" if _parse_id(user_id) else None


def parse_page(page: Json, author: Json | None = None) -> list[IncomingRow]:
    """Return the public posts of one v2 response.

    Args:
        page: The response body.
        author: The `id` and `username` of the account, if `page` is from its timeline.
    """
    posts = page.get("data") or []
    included_users = (page.get("includes") or {}).get("users") or []
    users = {user.get("id"): user for user in [*([author] if author else []), *included_users]}
    rows = (
        parse_record_safely(_parse_v2_post, post, users, author)
        for post in (posts if isinstance(posts, list) else [posts])
    )
    return [row for row in rows if row]


def parse_v1_post(post: Json) -> IncomingRow | None:
    """Parse one v1.1 post, the format of archives too. Return None if its author is protected."""
    user = post.get("user") or {}
    if user.get("protected"):
        return None
    original = post.get("retweeted_status")
    body = (original or post).get("extended_tweet") or original or post
    text = unescape_html(body["full_text"] if "full_text" in body else body["text"])
    if original and (handle := (original.get("user") or {}).get("screen_name")):
        text = f"RT @{handle}: {text}"
    row = IncomingRow(
        id=_parse_id(post.get("id_str") or post["id"]),
        user=user.get("screen_name"),
        author_id=format_author_id(user.get("id_str") or user.get("id")),
        created_at=parse_platform_time(post["created_at"]),
        text=text,
        is_repost=bool(original) or text.startswith("RT @"),
        extra_tags=_get_listed_tags(body, "text"),
    )
    return _apply_edit_history(row, _get_v1_edit_history(post))


def _parse_v2_post(
    post: Json, users: Mapping[Any, Json], author: Json | None = None
) -> IncomingRow | None:
    user_id = post.get("author_id")
    user = post.get("author") or (users.get(user_id) if user_id else author) or {}
    if user.get("protected"):
        return None
    note = post.get("note_tweet") or post.get("note_post") or {}
    body = note if note.get("text") else post
    references = post.get("referenced_tweets") or post.get("referenced_posts") or []
    text = unescape_html(body["text"])
    row = IncomingRow(
        id=_parse_id(post["id"]),
        user=user.get("username") or post.get("username"),
        author_id=format_author_id(user_id or user.get("id")),
        created_at=parse_platform_time(post.get("created_at")) or get_id_timestamp(post["id"]),
        text=text,
        is_repost=text.startswith("RT @")
        or any(reference.get("type") in ("retweeted", "reposted") for reference in references),
        extra_tags=_get_listed_tags(body, "tag"),
    )
    history = post.get("edit_history_tweet_ids") or post.get("edit_history_post_ids")
    return _apply_edit_history(row, history)


def _parse_snscrape_post(post: Json) -> IncomingRow | None:
    user = post["user"]
    if user.get("protected"):
        return None
    original = post.get("retweetedTweet")
    body = original or post
    text = unescape_html(body["rawContent"] if "rawContent" in body else body["content"])
    return IncomingRow(
        id=_parse_id(post["id"]),
        user=user["username"],
        author_id=format_author_id(user.get("id")),
        created_at=parse_platform_time(post["date"]),
        text=f"RT @{original['user']['username']}: {text}" if original else text,
        is_repost=bool(original) or text.startswith("RT @"),
        extra_tags=list(body.get("hashtags") or []),
    )


def _parse_saved_page(page: Json) -> list[IncomingRow | None]:
    """Parse a page from a file, which may be from any endpoint, including direct messages."""
    posts = page["data"] if isinstance(page["data"], list) else [page["data"]]
    public = [post for post in posts if not (isinstance(post, dict) and is_private_record(post))]
    rows = parse_page({**page, "data": public})
    return [*rows, *[None] * (len(posts) - len(rows))]


def _parse_id(value: Any) -> str | None:
    """Return an id as text; None for a float, which has lost digits."""
    return str(value) if isinstance(value, str | int) else None


def _apply_edit_history(row: IncomingRow, history: list[Any] | None) -> IncomingRow:
    """Return `row` with the id and time of its first version. `history` lists ids oldest first."""
    first_id = _parse_id(history[0]) if history else None
    if first_id and row.id and first_id != row.id:
        row.edited_at = row.created_at
        if row.created_at and abs(get_id_timestamp(row.id) - row.created_at) < timedelta(minutes=1):
            row.created_at = get_id_timestamp(first_id)
        return replace(row, id=first_id)
    return row


def _get_v1_edit_history(post: Json) -> list[Any] | None:
    edit_info = post.get("edit_info") or {}
    if edit := edit_info.get("edit"):
        return [edit["initialTweetId"]]
    archive_ids = (edit_info.get("initial") or {}).get("editTweetIds")
    return archive_ids or (post.get("edit_history") or {}).get("edit_tweet_ids")


def _get_listed_tags(body: Json, key: str) -> list[str]:
    return [tag[key] for tag in (body.get("entities") or {}).get("hashtags") or []]


def _is_v1_post(record: Json) -> bool:
    if "id_str" in record:
        return isinstance(record.get("user"), dict) or isinstance(record.get("entities"), dict)
    return isinstance(record.get("tweet"), dict) and "id_str" in record["tweet"]


def _is_v2_post(record: Json) -> bool:
    is_flattened = "author_id" in record and isinstance(record.get("author"), dict)
    return "text" in record and (is_flattened or not _V2_KEYS.isdisjoint(record))


def _is_v2_page(record: Json) -> bool:
    posts = record.get("data")
    first_post = posts[0] if isinstance(posts, list) and posts else posts
    return isinstance(first_post, dict) and (
        "includes" in record
        or "__twarc" in record
        or not _V2_KEYS.isdisjoint(first_post)
        or (isinstance(record.get("meta"), dict) and "result_count" in record["meta"])
    )


V1_RECORDS = RecordFormat(
    "X API v1.1",
    keys=("id_str", "tweet"),
    matches=_is_v1_post,
    parse=lambda record, context: [
        parse_v1_post(record if "id_str" in record else record["tweet"])
    ],
)
V2_RECORDS = RecordFormat(
    "X API v2",
    keys=("author_id", *_V2_KEYS),
    matches=_is_v2_post,
    parse=lambda record, context: [_parse_v2_post(record, {})],
)
V2_PAGES = RecordFormat(
    "X API v2",
    keys=("data",),
    matches=_is_v2_page,
    parse=lambda page, context: _parse_saved_page(page),
)
SNSCRAPE_RECORDS = RecordFormat(
    "snscrape",
    keys=("_type",),
    matches=lambda record: "_type" in record and str(record["_type"]).endswith(".Tweet"),
    parse=lambda record, context: [_parse_snscrape_post(record)],
)
