"""`tagcast tokens`: scoped tokens for the HTTP API."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tagcast.cli.options import (
    CURRENT_DIRECTORY,
    JsonOption,
    WorkspaceOption,
    print_note,
    print_result,
)
from tagcast.limits import DEFAULT_RATE_LIMIT
from tagcast.workspace.paths import Workspace

if TYPE_CHECKING:
    from tagcast.storage.credentials import ApiToken

app = typer.Typer()
tokens_app = typer.Typer(help="Create, list and revoke API tokens.", no_args_is_help=True)
app.add_typer(tokens_app, name="tokens")

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The token's unique name.")]


@tokens_app.command("create")
def create_token(
    name: NameArgument,
    scope: Annotated[
        Literal["suggest", "write", "admin"],
        typer.Option("--scope", help="write also sends and erases posts; admin may do anything."),
    ] = "suggest",
    user: Annotated[
        str | None,
        typer.Option("--user", metavar="NAME", help="Bind a suggest token to this one author."),
    ] = None,
    rate_limit: Annotated[
        int, typer.Option("--rate-limit", min=1, max=10**9, help="Requests per minute.")
    ] = DEFAULT_RATE_LIMIT,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Create a token and print it. Only its hash is stored."""
    from tagcast.storage import credentials

    store = Workspace.open(workspace).get_store()
    token, secret = credentials.create_token(store, name, scope, user, rate_limit)
    print_result(_convert_to_json(token) | {"token": secret}, secret, as_json)
    print_note(f"Created {_format_token(token)}. Copy the token now: it cannot be shown again.")


@tokens_app.command("list")
def list_tokens(
    workspace: WorkspaceOption = CURRENT_DIRECTORY, as_json: JsonOption = False
) -> None:
    """List the tokens, oldest first."""
    from tagcast.storage.credentials import read_tokens

    tokens = read_tokens(Workspace.open(workspace).get_store()).values()
    text = "\n".join(f"{token.created_at:%Y-%m-%d}  {_format_token(token)}" for token in tokens)
    print_result(
        list(map(_convert_to_json, tokens)),
        text or "There are no tokens: see `tagcast tokens create --help`.",
        as_json,
    )


@tokens_app.command("revoke")
def revoke_token(
    name: NameArgument, workspace: WorkspaceOption = CURRENT_DIRECTORY, as_json: JsonOption = False
) -> None:
    """Revoke a token on every server."""
    from tagcast.storage import credentials

    credentials.revoke_token(Workspace.open(workspace).get_store(), name)
    print_result({"revoked": name}, f"Revoked {name}.", as_json)


def _convert_to_json(token: ApiToken) -> dict[str, object]:
    return {
        "name": token.name,
        "scope": token.scope,
        "user": token.author,
        "rate_limit": token.rate_limit,
        "created_at": token.created_at,
    }


def _format_token(token: ApiToken) -> str:
    binding = f" for {token.author} only" if token.author else ""
    return f"{token.name}: {token.scope}{binding}, {token.rate_limit:,} requests per minute"
