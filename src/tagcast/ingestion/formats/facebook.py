"""The download of a Facebook profile or page. It does not record the audience of a post."""

import re
from contextlib import suppress

from tagcast.ingestion.formats.base import Download, DownloadFormat, Owner, RecordFormat
from tagcast.ingestion.formats.meta import MISSING_POSTS_ADVICE, decode_text
from tagcast.ingestion.formats.rows import MALFORMED, IncomingRow, Json, parse_unix_time

_ACTIVITY_DIRECTORY = r"(your_facebook_activity|[^/]*activity_across_facebook)/"
_PROFILE_GLOBS = [
    f"{directory}profile_information.json"
    for directory in ("", "profile_information/", "*_information/profile_information/")
]
_POST_KEYS = frozenset({"timestamp", "data", "attachments", "title", "tags"})
_MENTION = re.compile(r"@\[\d+:\d+:([^\]]*)\]")
# The title of a post in a group, in an event or on another person's timeline.
_OTHER_TIMELINE_TITLE = re.compile(
    r" (on|to) .{1,200}['’]s? ([tT]imeline|profile|[wW]all)\.?$"
    r"| posted in | (in|to) the (group|event)\b"
)
_PROFILE_URL = re.compile(r"facebook\.com/([\w.]+)/?$")


def _is_post(record: Json) -> bool:
    data = record.get("data") or []
    if not isinstance(record.get("timestamp"), int) or not isinstance(data, list):
        return False
    if any(isinstance(item, dict) and isinstance(item.get("post"), str) for item in data):
        return True
    # The records of comments, reactions and searches have the same keys at the top level.
    return record.keys() <= _POST_KEYS and all(
        isinstance(item, dict) and all(key == "post" or key.endswith("timestamp") for key in item)
        for item in data
    )


def _parse_post(post: Json) -> IncomingRow | None:
    """Parse one post. Return None if its title shows that it is not on the owner's timeline."""
    # `title` is Facebook's own sentence, such as "Mira updated her status".
    if _OTHER_TIMELINE_TITLE.search(decode_text(post.get("title"))):
        return None
    texts = [item.get("post") for item in post.get("data") or []]
    # A photo or video that was posted without text may have a description.
    for attachment in post.get("attachments") or []:
        items = attachment.get("data") or []
        texts += [item["media"].get("description") for item in items if "media" in item]
    text = _MENTION.sub(r"\1", decode_text(next(filter(None, texts), "")))
    return IncomingRow(created_at=parse_unix_time(post["timestamp"]), text=text, is_repost=False)


def _find_owner(download: Download) -> Owner | None:
    for record in download.iter_records(*_PROFILE_GLOBS):
        with suppress(*MALFORMED):
            profile = record.get("profile_v2") or record["profile"]
            url_match = _PROFILE_URL.search(profile.get("profile_uri") or "")
            if handle := profile.get("username") or (url_match and url_match[1]):
                return Owner(decode_text(handle))
            name = profile["name"]
            full_name = name if isinstance(name, str) else name["full_name"]
            return Owner(decode_text(full_name), is_display_name=True)
    return None


RECORDS = RecordFormat(
    "Facebook posts",
    keys=("timestamp",),
    matches=_is_post,
    parse=lambda record, context: [_parse_post(record)],
    wrapper_keys=("status_updates", "status_updates_v2"),
)
DOWNLOAD = DownloadFormat(
    "Facebook download",
    post_pattern=rf"({_ACTIVITY_DIRECTORY})?((posts/)?(your|profile)_posts[^/]*|posts/posts_\d+)\.json",
    marker_pattern=rf"{_ACTIVITY_DIRECTORY}.*",
    signature=rb'"timestamp"\s*:\s*\d',
    find_owner=_find_owner,
    missing_posts_advice=MISSING_POSTS_ADVICE,
)
