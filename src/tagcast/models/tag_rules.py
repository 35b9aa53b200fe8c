"""Applies the operator's tag rules to the suggestions of any model."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from tagcast.storage.rules import TagRule
from tagcast.text.hashtags import normalize_prefix, normalize_tag, split_post
from tagcast.text.sensitivity import is_sensitive
from tagcast.text.tokenizer import tokenize


class TagRules:
    """Answers which tags are excluded for an author, and which campaigns match a draft."""

    def __init__(self, rules: Sequence[TagRule]) -> None:
        self._exclusions: dict[str, list[TagRule]] = defaultdict(list)
        self._campaigns: list[tuple[TagRule, list[bytes]]] = []
        for rule in rules:
            if rule.kind == "campaign":
                self._campaigns.append((rule, [*filter(None, map(_hash_words, rule.keywords))]))
            else:
                self._exclusions[normalize_tag(rule.tag)].append(rule)

    def is_excluded(self, tag: str, user: str) -> bool:
        """Return whether a block or reservation that is in force now hides `tag` from `user`."""
        if not self._exclusions:
            return False
        rules = self._exclusions.get(normalize_tag(tag), ())
        return any(rule.applies_to(user) and rule.is_active_at(datetime.now(UTC)) for rule in rules)

    def match_campaigns(self, text: str, user: str, time: float, prefix: str) -> list[str]:
        """Return the campaign tags that have a keyword in `text`, and are not typed in it.

        A campaign must be running both now and at the draft's `time`, in Unix seconds. A
        sensitive draft matches none.
        """
        if not self._campaigns:
            return []
        draft, typed_tags = split_post(text)
        if is_sensitive(draft):
            return []
        words = _hash_words(" ".join([draft, *typed_tags]))
        latest_time = max(datetime.fromtimestamp(time, UTC), datetime.now(UTC))
        tags = {
            normalize_tag(rule.tag): rule.tag
            for rule, phrases in self._campaigns
            if rule.applies_to(user)
            and rule.is_active_at(latest_time)
            and any(phrase in words for phrase in phrases)
            and normalize_prefix(rule.tag).startswith(normalize_prefix(prefix))
        }
        typed_keys = set(map(normalize_tag, typed_tags))
        return [tag for key, tag in tags.items() if key not in typed_keys]


def _hash_words(text: str) -> bytes:
    """Return the word keys as bytes, so that a substring search matches whole phrases."""
    return tokenize([text]).keys.tobytes()
