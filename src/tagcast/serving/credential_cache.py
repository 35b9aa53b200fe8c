"""An in-memory copy of the stored credentials, so that suggestions outlast a database outage."""

import asyncio
import time
from collections.abc import Callable

from tagcast.errors import TagcastError, TransientError
from tagcast.storage.credentials import (
    TOKEN_PREFIX,
    ApiToken,
    hash_token,
    read_revoked_session_ids,
    read_tokens,
)
from tagcast.storage.store import Store, StoreState

# A revoked token is accepted for at most this long while the database is available.
_MAX_AGE_SECONDS = 0.02
# Requests wait this long for a database that has stopped responding, and then use the copy.
_REFRESH_TIMEOUT_SECONDS = 3
# After a timeout, requests do not wait again for this long.
_BACKOFF_SECONDS = 30


class CredentialCache:
    """Answers from the store that `get_store` returns. Call it from the event loop only."""

    def __init__(self, get_store: Callable[[], Store]) -> None:
        self._get_store = get_store
        self._tokens: dict[str, ApiToken] = {}
        self._revoked_session_ids: frozenset[str] | None = None
        self._store_state: StoreState | None = None
        self._refresh_future: asyncio.Future[None] | None = None
        self._refresh_started_at = self._backoff_until = 0.0
        self._is_store_available = True

    async def find_token(self, secret: str) -> ApiToken | None:
        """Return the token with this `secret`, or None if it is unknown or revoked.

        Raises:
            TransientError: The token is not in the copy, and the database is unavailable.
        """
        if not secret.startswith(TOKEN_PREFIX):
            return None
        digest = hash_token(secret)
        await self._refresh(_MAX_AGE_SECONDS if digest in self._tokens else 0)
        if digest not in self._tokens and not self._is_store_available:
            raise TransientError("the token cannot be verified while the database is unavailable")
        return self._tokens.get(digest)

    async def is_session_active(self, session_id: str) -> bool:
        """Return whether `session_id` is known not to be signed out."""
        await self._refresh(max_age_seconds=0)
        revoked_ids = self._revoked_session_ids
        return revoked_ids is not None and session_id not in revoked_ids

    async def _refresh(self, max_age_seconds: float) -> None:
        """Read the store if the copy is older than `max_age_seconds`. Requests share one read."""
        future, now = self._refresh_future, time.monotonic()
        if future is None or future.done():
            if future is not None and now - self._refresh_started_at < max_age_seconds:
                return
            future = asyncio.get_running_loop().run_in_executor(None, self._read_credentials)
            self._refresh_future, self._refresh_started_at = future, now
        if now >= self._backoff_until:
            await asyncio.wait([future], timeout=_REFRESH_TIMEOUT_SECONDS)
            if not future.done():
                self._is_store_available = False
                self._backoff_until = now + _BACKOFF_SECONDS

    def _read_credentials(self) -> None:
        try:
            store = self._get_store()
            if (state := store.get_state()) != self._store_state:
                self._tokens = read_tokens(store)
                self._revoked_session_ids = read_revoked_session_ids(store)
                self._store_state = state
            self._is_store_available, self._backoff_until = True, 0.0
        except TagcastError:
            self._is_store_available = False
