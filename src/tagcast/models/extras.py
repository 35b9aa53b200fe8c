"""Imports the libraries that only the `experiments` extra installs."""

from importlib import import_module
from types import ModuleType

from tagcast.errors import TagcastError


def import_extra(module_name: str) -> ModuleType:
    """Import `module_name`, or raise a `TagcastError` that says how to install it."""
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        raise TagcastError(
            f"this needs the module {error.name}: run `pip install '.[experiments]'` in a clone "
            "of tagcast, with Python 3.13 or earlier"
        ) from error
