"""The `tagcast` command. Each module adds commands, which import large libraries lazily."""

import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from tagcast.cpu import configure_threads
from tagcast.errors import ERROR_FILE_VARIABLE, TagcastError, serialize_error


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"tagcast {version('tagcast')}")
        raise typer.Exit


def _handle_global_options(
    show_version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def build_app() -> typer.Typer:
    """Return the application, with the commands of every module here that defines `app`."""
    app = typer.Typer(
        help="Suggests hashtags for a draft post, and keeps its models fresh.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_handle_global_options)
    for module in pkgutil.iter_modules(__path__):
        commands = getattr(import_module(f"{__name__}.{module.name}"), "app", None)
        if commands is not None:
            app.add_typer(commands)
    return app


def main() -> None:
    """Run the command line. An expected error becomes one message and exit status 1."""
    configure_threads()
    try:
        build_app()(prog_name="tagcast")
    except (TagcastError, OSError) as error:
        if error_file := os.environ.get(ERROR_FILE_VARIABLE):
            # The parent process reports the error.
            Path(error_file).write_text(serialize_error(error), "utf-8")
            sys.exit(1)
        cli_hint = error.cli_hint if isinstance(error, TagcastError) else ""
        sys.exit(f"error: {error}\n{cli_hint}".rstrip())
