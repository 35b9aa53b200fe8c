"""Bluesky post records: post views, feeds, threads, repository listings and Jetstream events."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from tagcast.ingestion.files.context import ReadContext
from tagcast.ingestion.formats.base import RecordFormat
from tagcast.ingestion.formats.rows import (
    MALFORMED,
    IncomingRow,
    Json,
    parse_platform_time,
    parse_record_safely,
    parse_unix_time,
)
from tagcast.text.hashtags import deduplicate_tags, extract_bluesky_hashtags

POST_COLLECTION = "app.bsky.feed.post"
_REPOST_REASON = "app.bsky.feed.defs#reasonRepost"
_LOGGED_IN_ONLY_LABEL = "!no-unauthenticated"
# The handle of every account whose own handle fails verification.
_INVALID_HANDLE = "handle.invalid"


def parse_post_view(post: Json) -> IncomingRow | None:
    """Parse an `app.bsky.feed.defs#postView`. `edited_at` is None: records have no edit time.

    Returns:
        None if the author has asked to be hidden from logged-out viewers.
    """
    author = post["author"]
    if is_logged_in_only(author.get("labels")):
        return None
    row = parse_post_record(post["uri"], post["record"], get_sort_time(post))
    return replace(row, user=_get_handle(author))


def parse_post_record(uri: str, record: Json, created_at: datetime | None) -> IncomingRow:
    """Parse an `app.bsky.feed.post` record. It names no handle, so `user` is None."""
    return IncomingRow(
        id=uri,
        author_id=f"bluesky:{_get_did(uri)}",
        created_at=created_at,
        text=record["text"],
        is_repost=False,
        tags=get_record_tags(record),
    )


def get_record_tags(record: Json) -> list[str]:
    """Return the distinct tags of a post record: its tag facets, then `record["tags"]`.

    Cashtags are omitted. If the posting client wrote no valid facets, the tags are extracted
    from the text by Bluesky's rule.
    """
    tags = None
    with suppress(*MALFORMED):
        features = [feature for facet in record["facets"] for feature in facet["features"]]
        if features:
            tags = [feature["tag"] for feature in features if "tag" in feature]
    if tags is None:
        tags = extract_bluesky_hashtags(record["text"])
    if isinstance(record.get("tags"), list):
        tags += record["tags"]
    names = (tag.lstrip("#") for tag in tags if isinstance(tag, str) and not tag.startswith("$"))
    return deduplicate_tags(filter(None, names))


def get_sort_time(post: Json) -> datetime | None:
    """Return the earlier of a post view's `indexedAt` and `createdAt`, by which feeds sort."""
    times = []
    with suppress(*MALFORMED):
        times.append(parse_platform_time(post.get("indexedAt") or post["indexed_at"]))
    with suppress(*MALFORMED):
        times.append(_get_creation_time(post["record"]))
    return min(filter(None, times), default=None)


def is_logged_in_only(labels: list[Json] | None) -> bool:
    """Return whether an account's `labels` hide it from logged-out viewers."""
    return any(
        label.get("val") == _LOGGED_IN_ONLY_LABEL and not label.get("neg") for label in labels or []
    )


def parse_repository_record(uri: str, record: Json, context: ReadContext) -> IncomingRow:
    """Parse a post record. Its author is the known handle, `options.user`, or else the DID."""
    row = parse_post_record(uri, record, _get_creation_time(record))
    return replace(row, user=_get_user(uri, context))


def _get_user(uri: str, context: ReadContext) -> str:
    did = _get_did(uri)
    return context.handles.get(f"bluesky:{did}") or context.options.user or did


def _get_did(uri: str) -> str:
    return uri.split("/")[2]


def _get_handle(profile: Json) -> str:
    return profile["did"] if profile["handle"] == _INVALID_HANDLE else profile["handle"]


def _get_creation_time(record: Json) -> datetime | None:
    # The Python SDK writes its models with keys in snake case.
    return parse_platform_time(record.get("createdAt") or record["created_at"])


def _is_post_view(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("record"), dict)
        and str(value.get("uri")).startswith("at://")
    )


def _parse_view(record: Json) -> IncomingRow | None:
    """Parse a post view or a feed item. A repost is a row of the account that reposted."""
    row = parse_post_view(record if _is_post_view(record) else record["post"])
    reason = record.get("reason") or {}
    if row is None or _REPOST_REASON not in (reason.get("$type"), reason.get("py_type")):
        return row
    if is_logged_in_only(reason["by"].get("labels")):
        return None
    return replace(
        row,
        id=reason.get("uri") or f"{row.id}#repost",
        user=_get_handle(reason["by"]),
        author_id=f"bluesky:{reason['by']['did']}",
        created_at=get_sort_time(reason),
        is_repost=True,
    )


def _is_thread(record: Json) -> bool:
    thread = record.get("thread", record)
    has_context = "thread" in record or "parent" in record or "replies" in record
    return has_context and isinstance(thread, dict) and _is_post_view(thread.get("post"))


def _iter_thread_views(node: Json) -> Iterator[Json]:
    """Yield the post views of a thread, parents first. A blocked or deleted post has no view."""
    if node.get("parent"):
        yield from _iter_thread_views(node["parent"])
    if "post" in node:
        yield node["post"]
    for reply in node.get("replies") or []:
        yield from _iter_thread_views(reply)


def _is_repository_record(record: Json) -> bool:
    is_listed = "value" in record and str(record.get("uri")).startswith("at://")
    return is_listed or record.get("$type") == POST_COLLECTION


def _parse_listed_record(record: Json, context: ReadContext) -> list[IncomingRow]:
    """Parse an item of `listRecords`, or a bare post record, which has no URI and no author."""
    if "uri" not in record:
        time, tags = _get_creation_time(record), get_record_tags(record)
        return [IncomingRow(created_at=time, text=record["text"], is_repost=False, tags=tags)]
    if f"/{POST_COLLECTION}/" not in record["uri"]:
        return []
    return [parse_repository_record(record["uri"], record["value"], context)]


def _parse_jetstream_event(event: Json, context: ReadContext) -> list[IncomingRow]:
    """Parse a post's creation or update. Handles and deletions are added to `context`."""
    author_id, commit = f"bluesky:{event['did']}", event.get("commit") or {}
    handle = (event.get("identity") or {}).get("handle")
    if isinstance(handle, str) and handle != _INVALID_HANDLE:
        context.handles[author_id] = handle
    if commit.get("collection") != POST_COLLECTION:
        return []
    uri = f"at://{event['did']}/{POST_COLLECTION}/{commit['rkey']}"
    if commit["operation"] == "delete":
        context.report.deleted_posts.append((author_id, uri))
        return []
    event_time = created_at = parse_unix_time(event["time_us"] / 1e6)
    # The posting client writes `createdAt`, which may be invalid or in the future.
    with suppress(*MALFORMED):
        created_at = min(_get_creation_time(commit["record"]) or event_time, event_time)
    row = parse_post_record(uri, commit["record"], created_at)
    row.user = _get_user(uri, context)
    row.edited_at = event_time if commit["operation"] == "update" else None
    return [row]


THREADS = RecordFormat(
    "Bluesky API",
    keys=("thread", "post"),
    matches=_is_thread,
    parse=lambda record, context: [
        parse_record_safely(parse_post_view, view)
        for view in _iter_thread_views(record.get("thread", record))
    ],
)
VIEWS = RecordFormat(
    "Bluesky API",
    keys=("record", "post"),
    matches=lambda record: (
        ("record" in record and _is_post_view(record))
        or ("post" in record and _is_post_view(record["post"]))
    ),
    parse=lambda record, context: [_parse_view(record)],
    wrapper_keys=("feed",),
)
REPOSITORY_RECORDS = RecordFormat(
    "Bluesky records",
    keys=("value", "$type"),
    matches=_is_repository_record,
    parse=_parse_listed_record,
)
JETSTREAM_EVENTS = RecordFormat(
    "Bluesky Jetstream",
    keys=("time_us",),
    matches=lambda record: "time_us" in record and "did" in record,
    parse=_parse_jetstream_event,
)
