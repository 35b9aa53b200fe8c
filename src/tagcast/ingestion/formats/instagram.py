"""The download of an Instagram account, which includes its Threads posts."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain

from tagcast.ingestion.files.cells import TRUE_VALUES
from tagcast.ingestion.files.members import Member
from tagcast.ingestion.formats.base import Download, DownloadFormat, Owner, RecordFormat
from tagcast.ingestion.formats.meta import MISSING_POSTS_ADVICE, decode_text
from tagcast.ingestion.formats.privacy import PRIVATE_VISIBILITY
from tagcast.ingestion.formats.rows import (
    MALFORMED,
    IncomingRow,
    Json,
    parse_platform_time,
    parse_unix_time,
)
from tagcast.text.hashtags import deduplicate_tags, extract_meta_hashtags

_ACTIVITY_DIRECTORY = r"your_(instagram|threads)_activity/"
_PROFILE_DIRECTORIES = (
    "threads/",
    "your_*_activity/threads/",
    "",
    "*_information/",
    "personal_information/personal_information/",
)
# The labels of a profile are in the account's language.
_USERNAME_LABEL = re.compile(
    r"(?i)user ?name|benutzername|gebruikersnaam|nome utente|nom d.utilisateur|nom de profil"
    r"|nom(bre|e) de u(su.rio|tilizador)|kullanıcı adı|имя пользователя|ユーザーネーム|用戶名稱"
)
_PRIVATE_ACCOUNT_LABEL = re.compile(r"(?i)priv[aeé]|gizli hesap|закрытый|非公開|不公開")
_DOWNLOAD_NAME = re.compile(r"(?:instagram|threads)-([\w.]+)-\d{4}-\d\d-\d\d")


def _create_row(caption: object, created_at: datetime | None) -> IncomingRow:
    text = decode_text(caption)
    tags = deduplicate_tags(extract_meta_hashtags(text))
    return IncomingRow(created_at=created_at, text=text, is_repost=False, tags=tags)


def _is_post(record: Json) -> bool:
    media = record.get("media")
    if not isinstance(media, list):
        return False
    if "label_values" in record:
        # Liked and saved posts have this layout too, but no media of their own.
        labels = record["label_values"]
        return isinstance(labels, list) and any(
            isinstance(x, dict) and x.get("media") for x in labels
        )
    first_item = media[0] if media and isinstance(media[0], dict) else {}
    return "creation_timestamp" in record or "creation_timestamp" in first_item


def _parse_post(post: Json) -> IncomingRow | None:
    if "label_values" in post:
        values = {item.get("label"): item.get("value") for item in post["label_values"]}
        if re.search(PRIVATE_VISIBILITY, values.get("Visibility") or ""):
            return None
        return _create_row(values.get("Caption"), parse_unix_time(post["timestamp"]))
    # A post with one photo or video has its caption and time in that item.
    items = [post, *post["media"]]
    caption = next(filter(None, (item.get("title") for item in items)), "")
    timestamp = next(filter(None, (item.get("creation_timestamp") for item in items)), 0)
    return _create_row(caption, parse_unix_time(timestamp))


def _is_legacy_media(record: Json) -> bool:
    items = record.get("photos") or record.get("videos")
    return (
        isinstance(items, list)
        and bool(items)
        and isinstance(items[0], dict)
        and "taken_at" in items[0]
    )


def _parse_legacy_media(media: Json) -> list[IncomingRow]:
    """Parse the `media.json` used until 2020, without its stories and direct messages."""
    items = [*media.get("photos", []), *media.get("videos", [])]
    # Each item of a carousel repeats the caption and the time.
    posts = dict.fromkeys((item.get("caption"), item["taken_at"]) for item in items)
    return [_create_row(caption, parse_platform_time(time)) for caption, time in posts]


def _iter_profile_fields(download: Download) -> Iterator[tuple[str, str]]:
    """Yield the label and the value of each field of the account's profile."""
    globs = (f"{directory}personal_information.json" for directory in _PROFILE_DIRECTORIES)
    for record in download.iter_records(*globs):
        with suppress(*MALFORMED):
            if "label_values" in record:
                fields = [(item.get("label"), item) for item in record["label_values"]]
            else:
                profiles = chain.from_iterable(record.values())
                fields = [
                    item for profile in profiles for item in profile["string_map_data"].items()
                ]
            for label, field in fields:
                yield decode_text(label), decode_text(field.get("value"))
    if download.post_members[0].name.name == "media.json":
        for record in download.iter_records("profile.json"):
            yield from ((key, str(value)) for key, value in record.items())


def _find_owner(download: Download) -> Owner | None:
    name_match = _DOWNLOAD_NAME.match(download.name)
    handle, is_private = name_match[1] if name_match else "", False
    for label, value in _iter_profile_fields(download):
        if _USERNAME_LABEL.fullmatch(label) and value:
            handle = value
        elif _PRIVATE_ACCOUNT_LABEL.search(label):
            is_private |= value.lower() in TRUE_VALUES
    return Owner(handle, is_private=is_private) if handle or is_private else None


def _select_members(members: list[Member]) -> list[Member]:
    """Prefer `posts_1.json`. Newer downloads repeat its posts in `posts.json`."""
    has_numbered_files = any(member.name.name.startswith("posts_") for member in members)
    return [m for m in members if not (has_numbered_files and m.name.name == "posts.json")]


RECORDS = RecordFormat(
    "Instagram or Threads posts",
    keys=("media",),
    matches=_is_post,
    parse=lambda record, context: [_parse_post(record)],
    wrapper_keys=("ig_reels_media", "ig_igtv_media", "text_post_app_text_posts"),
)
LEGACY_MEDIA = RecordFormat(
    "Instagram or Threads posts",
    keys=("photos", "videos"),
    matches=_is_legacy_media,
    parse=lambda record, context: _parse_legacy_media(record),
)
DOWNLOAD = DownloadFormat(
    "Instagram or Threads download",
    post_pattern=(
        rf"({_ACTIVITY_DIRECTORY})?((content/|media/)?(posts(_\d+)?|reels|igtv_videos)"
        r"|(threads/)?threads_and_replies(_\d+)?)\.json|media\.json"
    ),
    marker_pattern=rf"{_ACTIVITY_DIRECTORY}.*",
    signature=rb'"(creation_timestamp|taken_at)"',
    find_owner=_find_owner,
    select_members=_select_members,
    missing_posts_advice=MISSING_POSTS_ADVICE,
)
