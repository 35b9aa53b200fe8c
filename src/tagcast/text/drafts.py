"""Reconstructs the drafts that a published post may have had while it was being written."""

import regex

from tagcast.text.hashtags import deduplicate_tags, normalize_tag, split_at_hashtags

_WORD_BOUNDARY = regex.compile(r"(?<=\p{Ll})(?=[\p{Lu}\p{Nd}])|_")


def create_natural_draft(text: str) -> str:
    """Return `text` before it was tagged: inner hashtags are plain words, trailing ones are gone.

    >>> create_natural_draft("Our #CleanWater bill passed #Win")
    'Our Clean Water bill passed '
    """
    segments = _remove_trailing_tags(split_at_hashtags(text))
    segments[1::2] = [_WORD_BOUNDARY.sub(" ", tag) for tag in segments[1::2]]
    return "".join(segments)


def create_interrupted_draft(text: str) -> tuple[str, list[str]] | None:
    """Return `text` up to one of its inner hashtags, and that tag; None if it has none.

    >>> create_interrupted_draft("Our #CleanWater bill passed #Win")
    ('Our ', ['CleanWater'])
    """
    segments = _remove_trailing_tags(split_at_hashtags(text))
    if len(segments) == 1:
        return None
    stop = 1 + 2 * (len(text) % (len(segments) // 2))
    if normalize_tag(segments[stop]) in map(normalize_tag, segments[1:stop:2]):
        return None
    segments[1:stop:2] = [f"#{tag}" for tag in segments[1:stop:2]]
    return "".join(segments[:stop]), [segments[stop]]


def create_partly_tagged_draft(text: str) -> tuple[str, list[str]] | None:
    """Return the natural draft with only its first tag typed, and the other tags, if any.

    >>> create_partly_tagged_draft("Our #CleanWater bill passed #Win")
    ('Our #CleanWater bill passed ', ['Win'])
    """
    segments = split_at_hashtags(text)
    if len(segments) == 1:
        return None
    tags = deduplicate_tags(segments[1::2])
    segments[1::2] = [f"#{tag}" for tag in segments[1::2]]
    return f"{segments[0]}{segments[1]}{create_natural_draft(''.join(segments[2:]))}", tags[1:]


def _remove_trailing_tags(segments: list[str]) -> list[str]:
    while len(segments) > 1 and not segments[-1].strip():
        del segments[-2:]
    return segments
