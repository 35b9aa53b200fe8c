"""Hashtag suggestions for a draft post, for its author, now."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tagcast import models
    from tagcast.errors import TagcastError
    from tagcast.recommender import fit, load
    from tagcast.text.hashtags import extract_hashtags

__all__ = ["TagcastError", "extract_hashtags", "fit", "load", "models"]

_MODULES = {
    "TagcastError": "tagcast.errors",
    "extract_hashtags": "tagcast.text.hashtags",
    "fit": "tagcast.recommender",
    "load": "tagcast.recommender",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that light commands never pay for torch or numba."""
    if name == "models":
        return import_module("tagcast.models")
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'tagcast' has no attribute {name!r}")
