"""Detects private messages and posts with a restricted audience, in any format."""

# ruff: noqa: SIM905

import re
from typing import Any

import polars as pl

from tagcast.ingestion.files.headers import is_time_cell, normalize_header

PRIVATE_VISIBILITY = (
    r"(?i)priv|direct|follow|friend|mutual|limit|specified|circle|protect|connections|group"
    r"|only.?(me|you)|self|\bdm\b"
)
PRIVATE_POST_TYPE = r"(?i)(direct|private)[ _]?message|\bdm\b"

# Keys that only messages have: on X, Meta's platforms, Slack and Bluesky.
_MESSAGE_KEYS = frozenset(
    """direct_message dmConversation dm_conversation_id message_create messageCreate recipient
    recipient_id recipientId sender_name thread_path client_msg_id convoId""".split()
)
_MESSAGE_HEADERS = frozenset(
    """conversationtitle conversationtype senderprofileurl recipientprofileurls recipients receiver
    receiverid chatid chatname chatsession""".split()
)
_PRIVATE_PATH_WORDS = frozenset(
    """message messages messenger chat chats dm dms inbox conversations mail mails email emails
    whatsapp contacts private""".split()
)
# Text that occurs early in a record of a format that can hold private posts.
_SENSITIVE_RECORD = re.compile(
    rf'"(?:{"|".join(_MESSAGE_KEYS)}|sender\w*|event_type|visibility|spoiler_text|actor|to|cc)"'
    r'|"protected"\s*:\s*t|/statuses/',
    re.IGNORECASE,
)


def is_private_record(record: dict[str, Any]) -> bool:
    """Return whether a JSON record is a message or has a restricted visibility."""
    visibility = record.get("visibility")
    return (
        (not _MESSAGE_KEYS.isdisjoint(record) and any(map(record.get, _MESSAGE_KEYS)))
        or record.get("event_type") == "MessageCreate"
        or (isinstance(visibility, str) and re.search(PRIVATE_VISIBILITY, visibility) is not None)
    )


def may_be_private(raw: str) -> bool:
    """Return whether the unparseable record `raw` must be kept out of the quarantine."""
    return _SENSITIVE_RECORD.search(raw) is not None


def is_message_table(sample: pl.DataFrame) -> bool:
    """Return whether the headers of `sample` are those of a table of messages."""
    headers = {normalize_header(header): header for header in sample.columns}
    if not _MESSAGE_HEADERS.isdisjoint(headers):
        return True
    if "to" not in headers or headers.keys().isdisjoint(("from", "sender", "subject")):
        return False
    # In a campaign calendar, "From" and "To" are dates.
    return not any(is_time_cell(str(cell)) for cell in sample[headers["to"]].drop_nulls().head(1))


def find_private_prefix(relative_path: str) -> str | None:
    """Return `relative_path` up to its first component whose name indicates private messages.

    >>> find_private_prefix("export/Direct Messages/bo.json"), find_private_prefix("edchat.csv")
    ('export/Direct Messages/', None)
    """
    for component in re.finditer(r"[^/]+/?", relative_path):
        words = re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+", component[0])
        if not _PRIVATE_PATH_WORDS.isdisjoint(map(str.lower, words)):
            return relative_path[: component.end()]
    return None
