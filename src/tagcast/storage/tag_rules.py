"""Validates, stores and removes tag rules. `Store.list_tag_rules` reads them."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from typing import get_args

import regex
import sqlalchemy as sa

from tagcast.errors import NotFoundError, TagcastError
from tagcast.storage.rules import RuleKind, TagRule
from tagcast.storage.schema import aliases, tag_rules
from tagcast.storage.store import Store, read_stable_names
from tagcast.text.handles import normalize_handle
from tagcast.text.hashtags import normalize_tag

MAX_TAG_LENGTH = 200
# The union of the platforms' rules: Bluesky allows "COVID-19", "C++" and emoji.
_TAG = regex.compile(r"(?=.*[\p{L}\p{So}\p{Extended_Pictographic}])[^\s,\p{Cc}\p{Cs}]+")


def set_rule(store: Store, rule: TagRule) -> TagRule:
    """Validate and store `rule`, and return it in normalized form.

    A reservation replaces the tag's reservation. A block or campaign replaces the tag's rule of
    that kind for the same authors only, so one author's rule never lifts another's.

    Raises:
        TagcastError: The rule is invalid, or one of its authors is not in the store.
    """
    rule = _validate_rule(rule)
    with store.write() as connection:
        _check_authors_exist(connection, rule.authors)
        replaced_authors = None if rule.kind == "reserve" else rule.authors
        _delete_rules(connection, rule.tag, rule.kind, replaced_authors)
        connection.execute(tag_rules.insert().values(vars(rule)))
    return rule


def remove_rules(
    store: Store, tag: str, kind: RuleKind | None = None, authors: Collection[str] | None = None
) -> int:
    """Remove rules of `tag`, and return how many were removed or narrowed.

    Args:
        kind: Select only rules of this kind.
        authors: Remove only these handles from the rules that name them; a rule is deleted with
            its last author. An empty collection selects the rules that name no author.

    Raises:
        NotFoundError: No rule matches.
    """
    tag = _validate_tag(tag)
    handles = None if authors is None else _normalize_handles(authors)
    with store.write() as connection:
        removed_count = _delete_rules(connection, tag, kind, handles)
    if not removed_count:
        description = f"{kind} rule" if kind else "rule"
        scope = f" for {', '.join(handles)}" if handles else ""
        raise NotFoundError(f"#{tag} has no {description}{scope}")
    return removed_count


def remove_author_from_rules(connection: sa.Connection, handles: Collection[str]) -> int:
    """Remove an erased author's `handles` from every rule, and return the number of rules changed.

    A block or campaign is deleted with its last author, because it would otherwise apply to
    everyone. A reservation stays, because deleting it would offer the tag to everyone.
    """
    rows = [
        row for row in connection.execute(tag_rules.select()) if set(row.authors) & set(handles)
    ]
    for row in rows:
        remaining = [handle for handle in row.authors if handle not in handles]
        _update_authors(
            connection, row.id, remaining if row.kind == "reserve" else remaining or None
        )
    return len(rows)


def _delete_rules(
    connection: sa.Connection, tag: str, kind: RuleKind | None, handles: Collection[str] | None
) -> int:
    """Delete or narrow the rules that `remove_rules` describes, and return their number."""
    stable_names = read_stable_names(connection, renamed=True) if handles else {}
    selected_authors = {stable_names.get(handle, handle) for handle in handles or ()}
    changed_count = 0
    for row in connection.execute(tag_rules.select()).all():
        if normalize_tag(row.tag) != normalize_tag(tag) or kind not in (None, row.kind):
            continue
        remaining = [
            handle
            for handle in row.authors
            if handles is not None and stable_names.get(handle, handle) not in selected_authors
        ]
        if remaining != row.authors or not (row.authors or handles):
            _update_authors(connection, row.id, remaining or None)
            changed_count += 1
    return changed_count


def _update_authors(connection: sa.Connection, rule_id: int, handles: list[str] | None) -> None:
    """Set a rule's authors to `handles`, or delete the rule if `handles` is None."""
    if handles is None:
        connection.execute(tag_rules.delete().filter_by(id=rule_id))
    else:
        connection.execute(tag_rules.update().filter_by(id=rule_id).values(authors=handles))


def _check_authors_exist(connection: sa.Connection, handles: Collection[str]) -> None:
    query = sa.select(aliases.c.alias).where(
        aliases.c.kind == "handle", aliases.c.alias.in_(handles)
    )
    if unknown_handles := sorted(set(handles) - set(connection.scalars(query))):
        raise TagcastError(
            f"unknown author {', '.join(map(repr, unknown_handles))}: a rule can name only "
            "authors whose posts are stored. Check the spelling, or import their posts first"
        )


def _normalize_handles(handles: Collection[str]) -> tuple[str, ...]:
    normalized = tuple(dict.fromkeys(filter(None, map(normalize_handle, handles))))
    if any("\0" in handle for handle in normalized):
        raise TagcastError(f"authors {list(normalized)}: a handle cannot contain NUL")
    if handles and not normalized:  # which would otherwise mean "every author"
        raise TagcastError(f"authors {list(handles)}: name at least one author")
    return normalized


def _validate_rule(rule: TagRule) -> TagRule:
    authors = _normalize_handles(rule.authors)
    phrases = (" ".join(normalize_tag(keyword).split()) for keyword in rule.keywords)
    keywords = tuple(dict.fromkeys(filter(None, phrases)))
    if rule.kind not in get_args(RuleKind):
        raise TagcastError(f"kind {rule.kind!r} is not block, reserve or campaign")
    if rule.kind == "reserve" and not authors:
        raise TagcastError("a reservation needs at least one author")
    if rule.kind == "campaign" and not (keywords and rule.until):
        raise TagcastError("a campaign needs at least one keyword and an end date")
    if not rule.is_active_at(datetime.now(UTC)):
        raise TagcastError(f"the rule's end, {rule.until:%Y-%m-%d %H:%M} UTC, has already passed")
    return replace(rule, tag=_validate_tag(rule.tag), authors=authors, keywords=keywords)


def _validate_tag(text: str) -> str:
    tag = text.strip().lstrip("#＃")
    if len(tag) > MAX_TAG_LENGTH or not _TAG.fullmatch(tag):
        raise TagcastError(
            f"{text[:MAX_TAG_LENGTH]!r} is not a hashtag: one has up to {MAX_TAG_LENGTH} "
            "characters, at least one letter or emoji, and no space or comma"
        )
    return tag
