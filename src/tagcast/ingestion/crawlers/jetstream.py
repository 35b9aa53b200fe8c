"""Reads bounded batches of post events from a Bluesky Jetstream instance."""

import json
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode, urlsplit

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from tagcast.ingestion.crawlers.client import LOOPBACK_HOSTS
from tagcast.ingestion.crawlers.errors import FeedError
from tagcast.ingestion.formats.bluesky import POST_COLLECTION
from tagcast.ingestion.formats.rows import Json

MAX_EVENTS_PER_BATCH = 5000
MAX_MESSAGE_BYTES = 1 << 20


def read_events(url: str, cursor_us: int, end_us: int, timeout_seconds: float) -> list[Json]:
    """Read the next events, on a connection that is closed before returning.

    Args:
        url: The instance, with or without `/subscribe`.
        cursor_us: The Unix time, in microseconds, from which the server replays events.
        end_us: Reading stops after the first event at or after this time.
        timeout_seconds: The limit for connecting, and then for reading.

    Returns:
        Up to `MAX_EVENTS_PER_BATCH` events, oldest first, each with an integer `time_us` and a
        `did`. Empty if the server sent none within the timeout.
    """
    # The filter by author is not used: a filtered replay can be silent for minutes, which cannot
    # be told from the end of the stream.
    query = {
        "wantedCollections": POST_COLLECTION,
        "cursor": cursor_us,
        "maxMessageSizeBytes": MAX_MESSAGE_BYTES,
    }
    events: list[Json] = []
    try:
        with connect(
            f"{url.removesuffix('/subscribe')}/subscribe?{urlencode(query)}",
            user_agent_header="tagcast",
            proxy=None if urlsplit(url).hostname in LOOPBACK_HOSTS else True,
            open_timeout=timeout_seconds,
            close_timeout=1,
            max_size=MAX_MESSAGE_BYTES,
            # A full queue would pause the receiver, which must read the reply to `close`.
            max_queue=None,
        ) as connection:
            deadline = time.monotonic() + timeout_seconds
            with suppress(TimeoutError):
                while len(events) < MAX_EVENTS_PER_BATCH and time.monotonic() < deadline:
                    event = _parse_event(connection.recv(deadline - time.monotonic()))
                    if event is not None:
                        events.append(event)
                        if event["time_us"] >= end_us:
                            break
    except InvalidStatus as error:
        status = error.response.status_code
        message = f"{url} answered {status} instead of opening a WebSocket; check jetstream_url"
        raise FeedError(message, transient=status == 429 or status >= 500) from None
    except (OSError, WebSocketException) as error:
        if not (events and isinstance(error, ConnectionClosed)):
            message = f"the connection to {url} failed ({type(error).__name__}); try again later"
            raise FeedError(message, transient=True) from None
    return events


def _parse_event(message: str | bytes) -> Json | None:
    """Return the decoded event, or None if `message` is not an event."""
    try:
        event: Any = json.loads(message)
        return event if type(event["time_us"]) is int and type(event["did"]) is str else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
