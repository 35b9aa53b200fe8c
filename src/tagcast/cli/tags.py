"""`tagcast tags`: lists, sets and removes tag rules."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from tagcast.cli.options import CURRENT_DIRECTORY, JsonOption, WorkspaceOption, print_result
from tagcast.errors import TagcastError
from tagcast.storage.rules import RuleKind, TagRule

app = typer.Typer()
tags_app = typer.Typer(help="Block a tag, reserve it, or start a campaign. Alone: list the rules.")
app.add_typer(tags_app, name="tags")

TagArgument = Annotated[str, typer.Argument(metavar="TAG", help='With or without its "#".')]
# Only the group's callback reads TAGCAST_WORKSPACE, so that the variable does not override an
# option given before the subcommand.
DirectoryOption = Annotated[Path, typer.Option("--workspace", metavar="DIR", help="The workspace.")]
UntilOption = Annotated[
    str | None,
    typer.Option(
        "--until", metavar="DATE", help="The rule's last day (UTC), or the time at which it ends."
    ),
]
UsersOption = Annotated[
    list[str] | None,
    typer.Option("--user", metavar="NAME", help="Only for this author. Repeatable."),
]


@tags_app.callback(invoke_without_command=True)
def apply_group_options(
    context: typer.Context,
    workspace: WorkspaceOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    if context.invoked_subcommand is None:
        list_rules(workspace, as_json)
    else:
        defaults = {"workspace": workspace, "as_json": as_json}
        context.default_map = {context.invoked_subcommand: defaults}


@tags_app.command("list")
def list_rules(workspace: DirectoryOption = CURRENT_DIRECTORY, as_json: JsonOption = False) -> None:
    """List the rules."""
    from tagcast.workspace.paths import Workspace

    rules = Workspace.open(workspace).get_store().list_tag_rules()
    text = "\n".join(map(_format_rule, rules)) or "No tag rules: see `tagcast tags --help`."
    print_result([asdict(rule) for rule in rules], text, as_json)


@tags_app.command("block")
def block_tag(
    tag: TagArgument,
    users: UsersOption = None,
    until: UntilOption = None,
    workspace: DirectoryOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Never suggest this tag."""
    rule = TagRule(tag, "block", _split_values(users), until=_parse_end_time(until))
    _store_rule(rule, workspace, as_json)


@tags_app.command("reserve")
def reserve_tag(
    tag: TagArgument,
    users: Annotated[
        list[str], typer.Option("--user", metavar="NAME", help="An author. Repeatable.")
    ],
    until: UntilOption = None,
    workspace: DirectoryOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Suggest this tag only to these authors."""
    rule = TagRule(tag, "reserve", _split_values(users), until=_parse_end_time(until))
    _store_rule(rule, workspace, as_json)


@tags_app.command("campaign")
def start_campaign(
    tag: TagArgument,
    keywords: Annotated[
        list[str], typer.Option("--keyword", metavar="WORDS", help="A word or phrase. Repeatable.")
    ],
    users: UsersOption = None,
    until: UntilOption = None,
    workspace: DirectoryOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Until a date, suggest this tag for drafts with a keyword, even if nobody has used it."""
    rule = TagRule(
        tag, "campaign", _split_values(users), _split_values(keywords), _parse_end_time(until)
    )
    _store_rule(rule, workspace, as_json)


@tags_app.command("remove")
def remove_tag_rules(
    tag: TagArgument,
    kind: Annotated[
        RuleKind | None, typer.Option("--kind", help="Only the rules of this kind.")
    ] = None,
    users: UsersOption = None,
    workspace: DirectoryOption = CURRENT_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Remove this tag's rules."""
    from tagcast.storage.tag_rules import remove_rules
    from tagcast.workspace.paths import Workspace

    store = Workspace.open(workspace).get_store()
    count = remove_rules(store, tag, kind, _split_values(users) or None)
    print_result({"removed": count}, f"Removed {count} rule{'s' * (count > 1)}.", as_json)


def _store_rule(rule: TagRule, workspace: Path, as_json: bool) -> None:
    from tagcast.storage.tag_rules import set_rule
    from tagcast.workspace.paths import Workspace

    rule = set_rule(Workspace.open(workspace).get_store(), rule)
    print_result(asdict(rule), _format_rule(rule), as_json)


def _split_values(values: list[str] | None) -> tuple[str, ...]:
    return tuple(part for value in values or () for part in value.split(","))


def _parse_end_time(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        end_time = datetime.fromisoformat(text)
        if len(text) <= len("YYYY-MM-DD"):
            end_time += timedelta(days=1)
        return end_time.replace(tzinfo=end_time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise TagcastError(f"--until {text}: write a date such as 2030-12-31") from None


def _format_rule(rule: TagRule) -> str:
    authors = ", ".join(rule.authors)
    description = {
        "block": f"blocked for {authors}" if authors else "blocked",
        "reserve": f"reserved to {authors or 'nobody'}",
        "campaign": f"a campaign for {', '.join(rule.keywords)}",
    }[rule.kind]
    if rule.kind == "campaign" and authors:
        description += f", offered to {authors}"
    if rule.until:
        description += ", until" if rule.is_active_at(datetime.now(UTC)) else ", ended"
        description += f" {rule.until:%Y-%m-%d %H:%M} UTC"
    return f"#{rule.tag}: {description}"
