"""The numba adapter: compilation options, and the on-disk cache of compiled functions.

A compiled function may call those of its own file and those of `tagcast.models.kernels`, and no
others: its cache entry is keyed by the content of those files. Constants are compiled in too, so
one that it imports from elsewhere must be an enumeration whose values never change.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, ParamSpec, TypeVar, cast

import numba
from numba.core import caching
from platformdirs import user_cache_path

P = ParamSpec("P")
R = TypeVar("R")

# Sums may be reordered, but NaN and infinity keep their meaning: the gate checks for them.
_FASTMATH = {"reassoc", "contract", "arcp"}
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": _FASTMATH, "error_model": "numpy"}
_INTERNAL_OPTIONS: dict[str, Any] = {
    **_OPTIONS,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def jit_entry(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk.

    Without a writable cache directory, each process compiles it on first use.
    """
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # raised by numba if the locator finds no writable directory
        dispatcher._cache = _FunctionCache(function)
    return cast(Callable[P, R], dispatcher)


def jit_internal(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only other compiled functions call, and that creates no array.

    It counts no references, which would cost two atomic operations for each array in each call.
    """
    options: dict[str, Any] = {**_INTERNAL_OPTIONS, "_nrt": False}
    return cast(Callable[P, R], numba.njit(**options)(function))


def jit_allocating(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only other compiled functions call, and that creates arrays."""
    return cast(Callable[P, R], numba.njit(**_INTERNAL_OPTIONS)(function))


@cache
def _hash_shared_sources() -> bytes:
    this_file = Path(__file__)
    files = [this_file, *sorted(this_file.parent.glob("models/kernels/*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


@cache
def _get_cache_directory(module_name: str, source_file: str) -> str:
    bounds_check = os.environ.get("NUMBA_BOUNDSCHECK", "")  # numba's own key leaves it out
    key = _hash_shared_sources() + Path(source_file).read_bytes() + bounds_check.encode()
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("tagcast"))
    return str(root / f"{module_name}-{hashlib.sha256(key).hexdigest()[:16]}")


class _ContentLocator(caching._SourceFileBackedLocatorMixin, caching._CacheLocator):
    """Locates cache entries by source content, so that all installations share them."""

    def __init__(self, function: Any, source_file: str) -> None:
        self._py_file, self._lineno = source_file, function.__code__.co_firstlineno
        self._cache_path = _get_cache_directory(function.__module__, source_file)

    def get_cache_path(self) -> str:
        return self._cache_path


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes: ClassVar = [_ContentLocator]  # type: ignore[misc]


class _FunctionCache(caching.FunctionCache):
    _impl_class = _CacheImpl
