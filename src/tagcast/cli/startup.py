"""Shortens the startup and the exit of read-only commands."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector in the block, then exempt all live objects from collection.

    Traversing the objects of imported libraries, during import and at exit, takes up to 0.5 s.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
