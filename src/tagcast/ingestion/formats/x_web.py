"""The GraphQL records of X's web client, as Zeeschuimer, 4CAT or a browser saves them."""

from collections.abc import Iterator
from typing import Any

from tagcast.ingestion.formats.base import RecordFormat
from tagcast.ingestion.formats.rows import IncomingRow, Json, parse_record_safely
from tagcast.ingestion.formats.x_api import parse_v1_post

_VISIBILITY_WRAPPER = "TweetWithVisibilityResults"
_TIMELINE_KEYS = ("instructions", "entries", "entryId", "tweet_results")
# Keys of posts for a Circle or for subscribers only.
_RESTRICTED_KEYS = ("trusted_friends_info_result", "exclusivityInfo", "exclusive_tweet_info")


def _is_post(value: Json) -> bool:
    is_wrapped = value.get("__typename") == _VISIBILITY_WRAPPER
    return is_wrapped or (isinstance(value.get("legacy"), dict) and "full_text" in value["legacy"])


def _iter_posts(value: Any) -> Iterator[Json]:
    """Yield the outermost posts in a response; a quoted or reposted post is not yielded."""
    if isinstance(value, dict) and _is_post(value):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_posts(child)


def _is_web_record(record: Json) -> bool:
    if _is_post(record):
        return True
    # The cursors of a timeline are entries without a post.
    if "entryId" in record and "sortIndex" in record:
        return True
    # A whole response, a part of its timeline, or Zeeschuimer's envelope of one post.
    is_container = isinstance(record.get("data"), dict) or not record.keys().isdisjoint(
        _TIMELINE_KEYS
    )
    return is_container and any(_iter_posts(record))


def _get_nested(value: Any, *keys: str) -> Json:
    """Return the object at the path `keys`, or an empty one."""
    for key in keys:
        value = value.get(key) or {}
    return value


def _convert_to_v1(result: Json) -> Json:
    """Return a GraphQL post in the shape of API v1.1."""
    post = result["tweet"] if "legacy" not in result else result
    legacy = post["legacy"]
    user = _get_nested(post, "core", "user_results", "result") or _get_nested(post, "user")
    # Newer responses have moved `screen_name` to `core`, and `protected` to `privacy`.
    profile = user | _get_nested(user, "legacy") | _get_nested(user, "core")
    profile |= _get_nested(user, "privacy")
    is_restricted = any(post.get(key) for key in _RESTRICTED_KEYS)
    edits = _get_nested(post, "edit_control")
    history = [edits["initial_tweet_id"]] if "initial_tweet_id" in edits else None
    converted = legacy | {
        "id_str": legacy.get("id_str") or post["rest_id"],
        "user": {
            "screen_name": profile.get("screen_name"),
            "id_str": user.get("rest_id") or legacy.get("user_id_str"),
            "protected": profile.get("protected") or is_restricted,
        },
        "edit_history": {"edit_tweet_ids": history or edits.get("edit_tweet_ids")},
    }
    if note := _get_nested(post, "note_tweet", "note_tweet_results", "result"):
        converted["extended_tweet"] = {
            "full_text": note["text"],
            "entities": note.get("entity_set"),
        }
    if original := _get_nested(legacy, "retweeted_status_result", "result"):
        converted["retweeted_status"] = _convert_to_v1(original)
    return converted


def _parse_post(result: Json) -> IncomingRow | None:
    return parse_v1_post(_convert_to_v1(result))


RECORDS = RecordFormat(
    "X web client",
    keys=("legacy", "__typename", "data", *_TIMELINE_KEYS),
    matches=_is_web_record,
    parse=lambda record, context: [
        parse_record_safely(_parse_post, post) for post in _iter_posts(record)
    ],
    is_sensitive=True,
)
