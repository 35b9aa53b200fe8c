"""Misskey notes, from the API or from an account's export of notes."""

from tagcast.ingestion.formats.base import RecordFormat
from tagcast.ingestion.formats.mastodon import add_server_tags
from tagcast.ingestion.formats.rows import IncomingRow, Json, parse_platform_time
from tagcast.text.hashtags import extract_listed_spellings


def _unwrap_note(record: Json) -> Json:
    """Return the note in a streaming event or an exported favorite, or else `record` itself."""
    for key in ("body", "note"):
        if isinstance(record.get(key), dict):
            return _unwrap_note(record[key])
    return record


def _is_note(record: Json) -> bool:
    return {"createdAt", "visibility"} <= record.keys() and ("cw" in record or "renoteId" in record)


def _parse_note(note: Json) -> IncomingRow | None:
    """Parse one note. Return None unless its visibility is "public" or "home" (unlisted)."""
    if note["visibility"] not in ("public", "home") or note.get("isHidden"):
        return None
    # An export has no `user`. The API gives no `host` for an account of the server itself.
    user = note.get("user") or {}
    handle = "@".join(filter(None, (user.get("username"), user.get("host"))))
    text = "\n\n".join(filter(None, (note.get("cw"), note.get("text"))))
    # A renote that has content of its own is a quote.
    has_content = text or note.get("fileIds") or note.get("poll")
    listed_tags = note.get("tags") or []
    return IncomingRow(
        id=note.get("uri") or note["id"],
        user=handle or None,
        created_at=parse_platform_time(note["createdAt"]),
        edited_at=parse_platform_time(note.get("updatedAt")),
        text=text,
        is_repost=bool(note.get("renoteId") or note.get("renote")) and not has_content,
        tags=add_server_tags(extract_listed_spellings(text, listed_tags), listed_tags),
    )


NOTES = RecordFormat(
    "Misskey",
    keys=("cw", "renoteId", "body", "note"),
    matches=lambda record: _is_note(_unwrap_note(record)),
    parse=lambda record, context: [_parse_note(_unwrap_note(record))],
    is_sensitive=True,
)
