"""The models, their weights and their memory. Nothing here knows of DVC, MLflow or SQL."""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """Lets `tagcast.models.pmhrec` work after a plain `import tagcast`."""
    if name in {"amen", "fusion", "pmhrec"}:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
