"""Rolls the tag of an annual event forward: from #CES2019 to #CES2020, or #COP25 to #COP26."""

import time

import regex

from tagcast.models.interactions import InteractionStore
from tagcast.models.kernels.arrays import DAY, MISSING_ID
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import hash_strings

YEAR = 365.25 * DAY
# An edition that has been unused for this long is over.
EXPIRY_SECONDS = 180 * DAY
_NUMBERED_TAG = regex.compile(r"(.*[^0-9])([0-9]{1,4})")
_DIGIT, _NOT_ALPHANUMERIC = regex.compile(r"\p{N}"), regex.compile(r"[\W_]+")
_YEAR_MENTION = regex.compile(r"(?<![0-9])20[0-9]{2}(?![0-9])")


def parse_tag_year(name: str, first_time: float) -> int:
    """Return the year that ends the tag `name`, or 0.

    A number is a year only if it is that of the tag's `first_time`, or the next one.

    >>> [parse_tag_year(name, 1.55e9) for name in ("CES2019", "Expo20", "Apollo11", "Agenda2030")]
    [2019, 2020, 0, 0]
    """
    if not (match := _NUMBERED_TAG.fullmatch(name)):
        return 0
    year = int(match[2]) + 2000 * (len(match[2]) == 2)
    return year if 0 <= year - time.gmtime(first_time).tm_year <= 1 else 0


def roll_edition(interactions: InteractionStore, tag: int, text: str, planned_time: float) -> str:
    """Return the display name of `tag`, or the name of the later edition that a draft is about.

    Args:
        interactions: The store that knows `tag`.
        tag: A tag id.
        text: The draft. An edition that it names takes precedence.
        planned_time: When the draft will be posted, in Unix seconds.
    """
    name = interactions.spellings.display_names[tag]
    if not name[-1].isdigit() or not (match := _NUMBERED_TAG.fullmatch(name)):
        return name
    stem, number, stats = match[1], int(match[2]), interactions.tag_stats[tag]
    idle_seconds = planned_time - stats["last_time"]
    is_current = idle_seconds <= EXPIRY_SECONDS and not _DIGIT.search(text)
    if is_current or stats["last_time"] - stats["first_time"] > 2 * YEAR:
        return name
    year = parse_tag_year(name, stats["first_time"])
    if not year and not _has_previous_edition(interactions, stem, number, stats["first_time"]):
        return name
    steps = max(round(idle_seconds / YEAR), 1) if idle_seconds > EXPIRY_SECONDS else 0
    if year:  # a year tag is not rolled past the year after the planned date's
        steps = min(steps, time.gmtime(planned_time + YEAR / 3).tm_year - year)
    named = _find_named_editions(text, stem, year, is_expired=idle_seconds > EXPIRY_SECONDS)
    current = year or number
    if later := [edition - current for edition in named if 0 <= edition - current <= 20]:
        steps = min(later)
    return f"{stem}{number + steps}" if steps > 0 else name


def _has_previous_edition(
    interactions: InteractionStore, stem: str, number: int, first_time: float
) -> bool:
    (previous,) = interactions.tags.find(hash_strings([normalize_tag(f"{stem}{number - 1}")]))
    if previous == MISSING_ID:
        return False
    return bool(
        0.6 * YEAR < first_time - interactions.tag_stats[previous]["first_time"] < 1.4 * YEAR
    )


def _find_named_editions(text: str, stem: str, year: int, is_expired: bool) -> list[int]:
    """Return the numbers that follow `stem` in `text` or, for an expired year tag, any years."""
    letters = _NOT_ALPHANUMERIC.sub("", normalize_tag(text[:2_000]))
    key = normalize_tag(stem).rstrip("_")
    matches = regex.findall(regex.escape(key) + "([0-9]{1,4})", letters) if key in letters else ()
    numbers = list(map(int, matches))
    if year:
        numbers = [number + 2000 * (number < 100) for number in numbers]
    return numbers or list(map(int, _YEAR_MENTION.findall(text) if year and is_expired else ()))
