"""Matches patterns about death, disaster, danger, job losses or an apology.

Each file in `lexicons/` lists one language's patterns, one to a line or separated by ";". A pattern
is a sequence of slots. A slot lists alternatives with "|", a "*" matches the start or the end of a
word, and the slot "~" skips up to four words. Case and accents are ignored.
"""

import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from itertools import compress, count
from operator import or_
from pathlib import Path
from typing import Any, NamedTuple

import regex

from tagcast.text.hashtags import normalize_prefix

# By section. An idiom scores nothing, and hides its words from the other patterns.
_WEIGHTS = {"idioms": 0, "certain": 4, "strong": 2, "weak": 1, "playful": -1}
_THRESHOLD, _MAX_SENSITIVE_SCORE, _MAX_PLAYFUL_SCORE = 2, 4, 2
_MAX_GAP, _MAX_LENGTH = 4, 3_000
_GAP, _NO_TERMS = frozenset("~"), frozenset[str]()
_URL = regex.compile(r"https?://[!-~]+")
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{So}]|[\p{Latin}\p{Nd}]+")

_Slot = frozenset[str]


class _Pattern(NamedTuple):
    language: str
    weight: int
    slots: tuple[_Slot, ...]


class _Lexicon(NamedTuple):
    """A slot mask has a bit for each slot of each pattern, and a clear one after each pattern.

    Adding `start_mask` to it carries into that last bit if all of the pattern's slots are set.
    """

    slot_masks: dict[str, int]  # by term: the slots that it fills
    affixes: dict[str, list[str]]  # the terms with a "*", by their three outer letters and that "*"
    patterns: dict[int, _Pattern]  # by the index of the bit after it
    start_mask: int  # the first slot of each pattern
    end_mask: int  # the bit after each pattern
    scoring_mask: int  # the bit after each pattern with a positive weight
    trigger_mask: int  # the rarest slot of each scoring pattern
    languages_by_stop_word: dict[str, list[str]]


class LexiconScores(NamedTuple):
    """The summed weights of the patterns that a text matches, and its number of idioms."""

    sensitive: int = 0
    playful: int = 0
    idiom_count: int = 0

    def reaches_threshold(self) -> bool:
        """Return whether the patterns alone mark the text as sensitive."""
        return self.sensitive - self.playful >= _THRESHOLD


def split_tokens(text: str) -> list[str]:
    """Return the parts of the start of `text` that lie between whitespace."""
    return text[:_MAX_LENGTH].split()


def split_words(token: str) -> list[str]:
    """Return the normalized words of `token` without URLs; a Japanese character is one word."""
    if token.isascii() and token.isalnum():
        return [token.lower()]
    return _WORD.findall(normalize_prefix(_URL.sub(" ", token)))


def compute_slot_mask(words: list[str]) -> int:
    """Return a bit mask of the patterns' slots that any of `words` fills."""
    masks = _load_lexicon().slot_masks
    return reduce(or_, [masks[term] for word in words for term in _find_terms(word)], 0)


def fills_scoring_pattern(slot_mask: int) -> bool:
    """Return whether `slot_mask` has every slot of a pattern with a positive weight."""
    lexicon = _load_lexicon()
    return bool((slot_mask + lexicon.start_mask) & lexicon.scoring_mask)


def count_stop_words(words: list[str]) -> Counter[str]:
    """Return the number of stop words in `words`, by language code."""
    stop_words = _load_lexicon().languages_by_stop_word
    return Counter([language for word in words for language in stop_words.get(word, ())])


def score_patterns(words: list[str], slot_mask: int) -> LexiconScores:
    """Score the patterns that `words` match in their language; all 0 without a trigger term.

    `slot_mask` is the result of `compute_slot_mask` for `words`.
    """
    if not (matches := list(_find_matches(words, slot_mask))):
        return LexiconScores()
    votes = count_stop_words(words)
    min_votes = max(votes.values(), default=0) / 2
    consumed: set[int] = set()
    weights: dict[str, int] = {}
    # Idioms claim their words first, and then the heaviest patterns.
    matches.sort(key=lambda it: (it[0].weight != 0, -it[0].weight, it[1][0]))
    for pattern, positions in matches:
        if votes[pattern.language] >= min_votes and consumed.isdisjoint(positions):
            consumed.update(positions)
            weights.setdefault(" ".join(words[position] for position in positions), pattern.weight)
    values = list(weights.values())
    return LexiconScores(
        sensitive=min(sum(value for value in values if value > 0), _MAX_SENSITIVE_SCORE),
        playful=min(values.count(_WEIGHTS["playful"]), _MAX_PLAYFUL_SCORE),
        idiom_count=values.count(_WEIGHTS["idioms"]),
    )


def _find_matches(words: list[str], slot_mask: int) -> Iterator[tuple[_Pattern, list[int]]]:
    """Yield each match with its words' positions; only a pattern that `words` fill is tried."""
    lexicon = _load_lexicon()
    end_bits = (slot_mask + lexicon.start_mask) & lexicon.end_mask
    if not end_bits or not slot_mask & lexicon.trigger_mask:
        return
    terms = list(map(_find_terms, words))
    while end_bits:
        lowest_bit = end_bits & -end_bits
        end_bits, pattern = end_bits ^ lowest_bit, lexicon.patterns[lowest_bit.bit_length() - 1]
        first_slot, other_slots = pattern.slots[0], pattern.slots[1:]
        for start in compress(count(), map(first_slot.intersection, terms)):
            if (rest := _match_slots(other_slots, terms, start + 1)) is not None:
                yield pattern, [start, *rest]


def _match_slots(slots: tuple[_Slot, ...], terms: list[_Slot], start: int) -> list[int] | None:
    """Return the positions of the words from `start` on that fill `slots`, or None."""
    if not slots:
        return []
    if slots[0] == _GAP:
        results = (_match_slots(slots[1:], terms, start + skip) for skip in range(_MAX_GAP + 1))
        return next((result for result in results if result is not None), None)
    if start >= len(terms) or slots[0].isdisjoint(terms[start]):
        return None
    rest = _match_slots(slots[1:], terms, start + 1)
    return None if rest is None else [start, *rest]


@lru_cache(maxsize=1 << 16)
def _find_terms(word: str) -> _Slot:
    """Return the terms that match `word`."""
    affixes = _load_lexicon().affixes
    starts = (term for term in affixes.get(f"{word[:3]}*", ()) if word.startswith(term[:-1]))
    ends = (term for term in affixes.get(f"*{word[-3:]}", ()) if word.endswith(term[1:]))
    return frozenset(_load_lexicon().slot_masks.keys() & [word, *starts, *ends]) or _NO_TERMS


@cache
def _load_lexicon() -> _Lexicon:
    slot_masks: dict[str, int] = defaultdict(int)
    patterns, languages = {}, defaultdict(list)
    bit = start_mask = end_mask = trigger_mask = 0
    for file in sorted(Path(__file__).with_name("lexicons").glob("*.toml")):
        sections = tomllib.loads(normalize_prefix(file.read_text("utf-8")))
        for word in sections["stop_words"].split():
            languages[word].append(file.stem)
        for pattern in _parse_patterns(file.stem, sections):
            slots = [slot for slot in pattern.slots if slot != _GAP]
            rarest_slot = max(slots, key=lambda slot: min(map(len, slot)))  # long words are rare
            start_mask |= 1 << bit
            trigger_mask |= (pattern.weight > 0) << bit + slots.index(rarest_slot)
            for slot in slots:
                for term in slot:
                    slot_masks[term] |= 1 << bit
                bit += 1
            patterns[bit], end_mask, bit = pattern, end_mask | 1 << bit, bit + 1
    scoring_mask = sum(1 << bit for bit, pattern in patterns.items() if pattern.weight > 0)
    affixes = defaultdict(list)
    for term in slot_masks:
        if "*" in term:
            affixes[f"{term[:3]}*" if term.endswith("*") else f"*{term[-3:]}"].append(term)
    return _Lexicon(
        dict(slot_masks),
        dict(affixes),
        patterns,
        start_mask,
        end_mask,
        scoring_mask,
        trigger_mask,
        dict(languages),
    )


def _parse_patterns(language: str, sections: dict[str, Any]) -> Iterator[_Pattern]:
    for section, weight in _WEIGHTS.items():
        for line in sections[section].replace("\n", ";").split(";"):
            # In a script without spaces, each character is a slot.
            if parts := line.split() if sections["spaced"] else _WORD.findall(line):
                yield _Pattern(
                    language, weight, tuple(frozenset(part.split("|")) for part in parts)
                )
