"""X's account archive, in its current layout and in the monthly layout used until 2019."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from tagcast.ingestion.files.context import ReadContext
from tagcast.ingestion.files.errors import create_missing_author_error
from tagcast.ingestion.files.failures import wrap_file_errors
from tagcast.ingestion.files.json_file import iter_json_records
from tagcast.ingestion.files.members import Member
from tagcast.ingestion.formats.base import Download, DownloadFormat, Owner
from tagcast.ingestion.formats.rows import (
    MALFORMED,
    IncomingRow,
    Json,
    parse_platform_time,
    parse_record_safely,
)
from tagcast.ingestion.formats.x_api import format_author_id, parse_v1_post
from tagcast.text.hashtags import remove_links, unescape_html

_PART_SUFFIX = r"(-part\d+)?\.js"
_LEADING_MENTIONS = re.compile(r"(?:@\w+\s+)*")
# Long enough to distinguish the posts of a thread, which have the same timestamp.
_PREFIX_LENGTH = 60
_MIN_TRUNCATED_LENGTH = 140

# The full texts of long posts by creation time, because a note's id is not its post's id.
Notes = dict[datetime, list[str]]


def _iter_records(download: Download, stem_pattern: str) -> Iterator[Json]:
    return download.iter_records("*.js", "data/*.js", name_pattern=stem_pattern + _PART_SUFFIX)


def _find_owner(download: Download) -> Owner | None:
    sources = (("account", "account", "username"), ("manifest", "userInfo", "userName"))
    for stem, account_key, handle_key in sources:
        for record in _iter_records(download, stem):
            if isinstance(account := record.get(account_key), dict) and account.get(handle_key):
                return Owner(str(account[handle_key]), format_author_id(account.get("accountId")))
    return None


def _read_archive(download: Download, context: ReadContext) -> Iterator[IncomingRow]:
    # `context.handles` holds only the owner.
    user, author_id = context.options.user, next(iter(context.handles), None)
    if not user:
        raise create_missing_author_error(
            "the posts of an X archive name no author, and account.js is missing"
        )
    deleted_ids, notes = _read_deleted_ids(download), _read_notes(download)
    context.report.deleted_posts += [(author_id or user, id_) for id_ in sorted(deleted_ids)]
    for member in download.post_members:
        with wrap_file_errors(member.name.name):
            for number, (_, record, _) in enumerate(iter_json_records(member), 1):
                row = parse_record_safely(_parse_post, record, notes)
                if row and row.id not in deleted_ids:
                    row.user, row.author_id, row.line = user, author_id, number
                    if row.problem:
                        row.problem += f" ({member.name.name})"
                    yield row


def _read_deleted_ids(download: Download) -> set[str]:
    ids = set()
    for record in _iter_records(download, "deleted-tweets?"):
        post = record.get("tweet", record)
        row = parse_record_safely(parse_v1_post, post)
        if row and row.id:
            ids.add(row.id)
        elif isinstance(post, dict) and (post_id := post.get("id_str") or post.get("tweet_id")):
            ids.add(str(post_id))
    return ids


def _read_notes(download: Download) -> Notes:
    notes = defaultdict(list)
    for record in _iter_records(download, "note-tweets?"):
        # The post of a malformed note keeps its truncated text.
        with suppress(*MALFORMED):
            note = record["noteTweet"]
            text = unescape_html(note["core"]["text"])
            if time := parse_platform_time(note["createdAt"]):
                notes[time.replace(microsecond=0)].append(text)
    return notes


def _parse_post(record: Json, notes: Notes) -> IncomingRow | None:
    """Parse one post, replacing a truncated text by the matching note."""
    row = parse_v1_post(record.get("tweet", record))
    time = row and (row.edited_at or row.created_at)
    if not (notes and row and time and row.text) or row.is_repost:
        return row
    if "…" not in row.text and len(row.text) < _MIN_TRUNCATED_LENGTH:
        return row
    prefix = _get_text_prefix(row.text)
    for seconds in (0, -1, 1):
        for note in notes.get(time + timedelta(seconds=seconds), []):
            if prefix and _get_text_prefix(note).startswith(prefix):
                # The note of a reply omits the leading mentions.
                mentions = row.text.removesuffix(_LEADING_MENTIONS.sub("", row.text, count=1))
                row.text = note if note.startswith(mentions) else mentions + note
                return row
    return row


def _get_text_prefix(text: str) -> str:
    body = remove_links(_LEADING_MENTIONS.sub("", text, count=1))
    return re.sub(r"\W", "", body)[:_PREFIX_LENGTH]


def _find_legacy_owner(download: Download) -> Owner | None:
    for account in download.iter_records("data/js/user_details.js"):
        if account.get("screen_name"):
            return Owner(str(account["screen_name"]), format_author_id(account.get("id")))
    return None


def _select_legacy_members(members: list[Member]) -> list[Member]:
    """Prefer the monthly files. `tweets.csv` has the same posts, with reposts truncated."""
    return [member for member in members if member.name.suffix == ".js"] or members


DOWNLOAD = DownloadFormat(
    "X archive",
    post_pattern=rf"(data/)?(community-)?tweets?{_PART_SUFFIX}",
    marker_pattern=r"data/(account|manifest)\.js",
    find_owner=_find_owner,
    read=_read_archive,
)
LEGACY_DOWNLOAD = DownloadFormat(
    "X archive",
    post_pattern=r"(data/js/tweets/)?\d{4}_\d\d\.js|tweets\.csv",
    marker_pattern=r"data/js/user_details\.js",
    signature=rb"Grailbird\.data|tweet_id\W+in_reply_to_status_id\W",
    find_owner=_find_legacy_owner,
    select_members=_select_legacy_members,
)
