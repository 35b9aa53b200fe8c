"""Per-token rate limits, shared by the workers of one server."""

import fcntl
import os
import struct
from pathlib import Path
from tempfile import TemporaryFile
from time import monotonic

from tagcast.storage.credentials import ApiToken

_WINDOW_SECONDS = 60
_ROUNDING_TOLERANCE_SECONDS = 1e-6
_TIMESTAMP = struct.Struct("d")


class RateLimiter:
    """A token bucket for each API token, which holds `rate_limit` requests and refills in a minute.

    A bucket is one number: the `time.monotonic` at which it will be full again. It is stored at
    the token's id in `shared_file`, which every worker opens. Without one, the file is private.
    """

    def __init__(self, shared_file: Path | None = None) -> None:
        self._file = shared_file.open("r+b") if shared_file else TemporaryFile()  # noqa: SIM115

    def acquire(self, token: ApiToken, cost: int = 1, allow_debt: bool = False) -> float:
        """Take `cost` requests from the token's bucket.

        Args:
            allow_debt: Take them even if the bucket holds fewer, which delays later requests.

        Returns:
            0 if they were taken, or else the seconds until the bucket holds them.
        """
        descriptor, offset = self._file.fileno(), token.id * _TIMESTAMP.size
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            stored = os.pread(descriptor, _TIMESTAMP.size, offset)
            now = monotonic()
            refill_seconds = max(_TIMESTAMP.unpack(stored)[0] - now, 0) if stored else 0
            refill_seconds += cost * _WINDOW_SECONDS / token.rate_limit
            if refill_seconds > _WINDOW_SECONDS + _ROUNDING_TOLERANCE_SECONDS and not allow_debt:
                return refill_seconds - _WINDOW_SECONDS
            os.pwrite(descriptor, _TIMESTAMP.pack(now + refill_seconds), offset)
            return 0
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        """Close the file."""
        self._file.close()
