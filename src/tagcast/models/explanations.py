"""Words the reason for a suggestion, from counts and the draft's own words: no other text."""

import time
from collections.abc import Sequence
from itertools import compress

import numpy as np

from tagcast.jit import jit_entry
from tagcast.models.interactions import InteractionStore
from tagcast.models.kernels.arrays import DAY, MISSING_ID, Ids, Table
from tagcast.models.kernels.ragged_array import RaggedArrays, get_bounds
from tagcast.text.hashtags import deduplicate_tags
from tagcast.text.tokenizer import decode_code_points, segment_tag, tokenize_with_case

NEW_TAG_REASON = "a new tag, from your words"
MAX_EVIDENCE_WORDS = 200
_MIN_RISING_AUTHORS = 3
_MAX_INTERACTIONS = 20_000
_USAGE = np.dtype(
    [
        ("author_month_count", np.int64),
        ("author_last_time", np.int64),
        ("is_rising", np.int64),
        ("week_count", np.int64),
        ("total_count", np.int64),
        ("last_time", np.int64),
    ]
)


def describe_usage(
    interactions: InteractionStore, tags: Ids, author: int, now: float, on_similar_posts: list[bool]
) -> list[str]:
    """Return how each of `tags` has been used, and when last, as of the Unix time `now`."""
    usage = _count_usage(
        interactions.by_author.arrays, interactions.by_tag.arrays, tags, author, now
    )
    rows = zip(tags.tolist(), on_similar_posts, usage.tolist(), strict=True)
    return [_format_usage(flag, *row) if tag >= 0 else NEW_TAG_REASON for tag, flag, row in rows]


def list_written_words(text: str) -> list[str]:
    """Return the first words of the draft `text` as written, by the indices that models use."""
    words = tokenize_with_case([text])
    characters = decode_code_points(words.code_points)
    return [characters[start:end] for start, end in words.spans[:MAX_EVIDENCE_WORDS].tolist()]


def format_reason(
    tag: str, words: Sequence[str], keys: Sequence[str], evidence: Sequence[int], usage: str
) -> str:
    """Return `usage`, after up to two of a draft's `words` that led to `tag`.

    Words that are part of the tag come first, then those with the indices in `evidence`.
    `keys` are the words in lowercase.

    >>> format_reason("CleanWater", ["Safe", "water"], ["safe", "water"], [0, -1], "rising today")
    'for "water" and "Safe"; rising today'
    """
    if usage == NEW_TAG_REASON:
        return usage
    parts = {tag.lower(), *(part.lower() for part in segment_tag(tag) if len(part) > 3)}
    leading = list(compress(words, map(parts.__contains__, keys)))
    leading += [words[index] for index in evidence if index != MISSING_ID]
    quoted = [f'"{word}"' for word in deduplicate_tags(leading)[:2]]
    return f"for {' and '.join(quoted)}; {usage}" if quoted else usage


def _format_usage(
    is_on_similar_posts: bool,
    author_month_count: int,
    author_last_time: int,
    is_rising: int,
    week_count: int,
    total_count: int,
    last_time: int,
) -> str:
    if author_month_count:
        count, date = _format_count(author_month_count), _format_date(author_last_time)
        return f"you used it {count} in the last 30 days, last on {date}"
    if author_last_time:
        return f"you have used it before, last on {_format_date(author_last_time)}"
    if not last_time:
        return "on later posts" if total_count else NEW_TAG_REASON
    if is_rising:
        summary = "rising today"
    elif is_on_similar_posts:
        summary = "on similar posts"
    elif week_count:
        summary = f"used {_format_count(week_count)} in the last 7 days"
    else:
        summary = f"used {_format_count(total_count)} in all"
    return f"{summary}, last on {_format_date(last_time)}"


def _format_count(count: int) -> str:
    if count >= _MAX_INTERACTIONS:
        return f"at least {count:,} times"
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def _format_date(seconds: int) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


@jit_entry
def _count_usage(
    by_author: RaggedArrays, by_tag: RaggedArrays, tags: Ids, author: int, now: float
) -> Table:
    usage = np.zeros(len(tags), _USAGE)
    (author_headers, author_items), (headers, items) = by_author, by_tag
    for row, tag in enumerate(tags):
        result = usage[row]
        start, end = get_bounds(author_headers, author, len(author_items))
        for index in range(start, end):
            if author_items[index]["id"] == tag and author_items[index]["time"] <= now:
                seconds = author_items[index]["time"]
                result["author_month_count"] += now - seconds <= 30 * DAY
                result["author_last_time"] = max(result["author_last_time"], seconds)
        if result["author_last_time"]:
            continue
        start, end = get_bounds(headers, tag, _MAX_INTERACTIONS)
        day_count, author_count, first_user, second_user = 0, 0, -1, -1
        for index in range(start, end):
            age, user = now - items[index]["time"], items[index]["id"]
            if age >= 0:
                result["last_time"] = max(result["last_time"], items[index]["time"])
                result["week_count"] += age <= 7 * DAY
                day_count += age <= DAY
                if age <= DAY and user != first_user and user != second_user:
                    author_count += 1
                    first_user, second_user = user, first_user
        # Several authors, at over twice the rate of the six days before.
        is_accelerating = 3 * day_count > result["week_count"] - day_count
        result["is_rising"] = author_count >= _MIN_RISING_AUTHORS and is_accelerating
        result["total_count"] = end - start
    return usage
