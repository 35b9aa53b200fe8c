"""TikTok's data download: one JSON document, which also holds messages and watch history."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tagcast.ingestion.files.context import ReadContext
from tagcast.ingestion.files.errors import create_missing_author_error, create_private_account_error
from tagcast.ingestion.files.json_file import iter_json_events
from tagcast.ingestion.files.members import Member
from tagcast.ingestion.formats.base import Download, DownloadFormat
from tagcast.ingestion.formats.rows import (
    IncomingRow,
    Json,
    parse_platform_time,
    parse_record_safely,
)
from tagcast.text.hashtags import deduplicate_tags, extract_meta_hashtags

# The sections have been renamed between versions. Watch history has a `VideoList` too.
_POST_PREFIXES = ("Post.Posts.VideoList.item", "Video.Videos.VideoList.item")
_HANDLE_PREFIX = re.compile(r"Profile[^.]*\.Profile Info[^.]*\.ProfileMap\.userName")
_PRIVATE_ACCOUNT_SUFFIX = ".SettingsMap.Private Account"
_PUBLIC_AUDIENCES = ("everyone", "public")


def _scan_document(member: Member) -> tuple[str | None, list[Json]]:
    """Return the owner's handle and the posts. No other value of the document is retained.

    Raises:
        PrivateFileError: If the account is private, so that only followers can view any post.
    """
    handle, posts = None, list[Json]()
    for prefix, event, value in iter_json_events(member):
        if event == "start_map" and prefix in _POST_PREFIXES:
            posts.append({})
        elif event == "string":
            parent, _, key = prefix.rpartition(".")
            if parent in _POST_PREFIXES and posts:
                posts[-1][key] = value
            elif key == "userName" and _HANDLE_PREFIX.fullmatch(prefix):
                handle = value
            elif value == "Enabled" and prefix.endswith(_PRIVATE_ACCOUNT_SUFFIX):
                raise create_private_account_error()
    return handle, posts


def _parse_post(post: Json) -> IncomingRow | None:
    if post.get("WhoCanView", "Everyone").lower() not in _PUBLIC_AUDIENCES:
        return None
    text = "" if post.get("Title") == "N/A" else post.get("Title", "")
    return IncomingRow(
        created_at=parse_platform_time(post["Date"].removesuffix(" UTC")),
        text=text,
        is_repost=False,
        tags=deduplicate_tags(extract_meta_hashtags(text)),
    )


def _read_download(download: Download, context: ReadContext) -> Iterator[IncomingRow]:
    context.report.has_private_files = True
    for member in download.post_members:
        handle, posts = _scan_document(member)
        user = handle or context.options.user
        if posts and not user:
            raise create_missing_author_error("the download has no profile, so it names no author")
        for number, post in enumerate(posts, 1):
            if row := parse_record_safely(_parse_post, post):
                yield replace(row, user=user, line=number)
            else:
                context.report.private_count += 1


DOWNLOAD = DownloadFormat(
    "TikTok download",
    post_pattern=r"user_data(_tiktok)?[^/]*\.json",
    marker_pattern=r"(Posts/Posts?|Videos/Videos|Profile[^/]*/Profile Info[^/]*)\.txt",
    signature=(
        rb"^\W*(Activity|Ads and data|App Settings|Comment|Direct Message|Income|Likes and Fav"
        rb"|Location Review|Post|Profile|Tik[tT]ok|Video|Your Activity)"
    ),
    read=_read_download,
    missing_posts_advice="Request a download in JSON format, not TXT",
)
