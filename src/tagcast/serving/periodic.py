"""Repeats a function in a background thread for as long as the server runs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from tagcast.errors import TagcastError

logger = logging.getLogger(__name__)


class PeriodicTask:
    """Calls `function` at the start, `interval_seconds` after each call, and when triggered.

    An error is logged, and the next call is its retry.
    """

    def __init__(self, name: str, function: Callable[[], object], interval_seconds: float) -> None:
        self._name, self._function, self._interval_seconds = name, function, interval_seconds
        self._triggered = Event()

    @contextmanager
    def running(self, join_timeout_seconds: float = 0) -> Iterator[None]:
        """Run the thread during the block, then wait `join_timeout_seconds` for its last call."""
        stopped = Event()
        thread = Thread(target=self._run_loop, args=[stopped], name=self._name, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            self.trigger()
            thread.join(join_timeout_seconds)

    def trigger(self) -> None:
        """Request a call now or, if one is in progress, immediately after it."""
        self._triggered.set()

    def _run_loop(self, stopped: Event) -> None:
        while not stopped.is_set():
            try:
                self._function()
            except Exception as error:
                is_expected = isinstance(error, TagcastError)
                logger.warning(
                    "The task %r failed and will be retried: %s",
                    self._name,
                    error,
                    exc_info=not is_expected,
                )
            self._triggered.wait(self._interval_seconds)
            self._triggered.clear()
