"""The `TagRule` type. It is apart from `tag_rules` because models must not import SQL."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

RuleKind = Literal["block", "reserve", "campaign"]


@dataclass(frozen=True)
class TagRule:
    """An operator's rule for one tag. A tag can have several rules.

    Attributes:
        tag: As the operator wrote it, without "#". Compare tags with `normalize_tag`.
        kind: "block" and "reserve" exclude the tag from suggestions. "campaign" adds it to the
            suggestions for drafts that contain one of `keywords`, even if nobody has used it.
        authors: Stable names, as in a post frame's `user` column. See `applies_to`.
        keywords: Normalized words or phrases.
        until: The time at which the rule ends, or None if it does not end.
    """

    tag: str
    kind: RuleKind
    authors: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    until: datetime | None = None

    def is_active_at(self, time: datetime) -> bool:
        """Return whether `time` is before the rule's end."""
        return self.until is None or time < self.until

    def applies_to(self, author: str | None) -> bool:
        """Return whether the rule affects the drafts of `author`, a stable name or None.

        A block or campaign affects its `authors`, or everyone if it has none. A reservation
        affects everyone but its `authors`.

        >>> TagRule("Rival", "block", ("ana",)).applies_to("bob")
        False
        >>> TagRule("Ours", "reserve", ("ana",)).applies_to("bob")
        True
        """
        if self.kind == "reserve":
            return author not in self.authors
        return not self.authors or author in self.authors
