"""Hashtag extraction and normalization. The default rules are those of twitter-text.

Every function takes time linear in the length of its text.
"""

import html
import unicodedata
from collections.abc import Collection, Iterable

import regex

# Joiners and punctuation that some scripts use inside words.
_JOINERS = r"_\u200c\u200d\ua67e\u05be\u05f3\u05f4\uff5e\u301c\u309b\u309c\u30a0\u30fb\u3003"
_JOINERS += r"\u0f0b\u0f0c\u00b7"
_EMOJI_SELECTORS = r"\ufe0e\ufe0f\u20e3"  # Unicode category M, but part of an emoji
_TAG_CHARACTER = rf"[[\p{{L}}\p{{M}}\p{{Nd}}{_JOINERS}]--[{_EMOJI_SELECTORS}]]"

HASHTAG = regex.compile(
    rf"[#＃](?<!(?:&|{_TAG_CHARACTER}).)(?=[\p{{Nd}}{_JOINERS}]*+\p{{L}})"
    rf"({_TAG_CHARACTER}++)(?!://)",
    regex.V1,
)
_EMOJI = r"[\p{Extended_Pictographic}\p{Regional_Indicator}]"
_META_HASHTAG = regex.compile(
    rf"[#＃](?=[\p{{Nd}}{_JOINERS}]*+(?:\p{{L}}|{_EMOJI}))"
    rf"((?:{_TAG_CHARACTER}|{_EMOJI}[\p{{Emoji_Modifier}}\ufe0f\U000e0020-\U000e007f]*+)++)",
    regex.V1,
)
_BLUESKY_HASHTAG = regex.compile(
    r"(?<!\S)[#＃](?!\ufe0f)([^\s\u00ad\u2060\u200a\u200b\u200c\u200d\u20e2]++)"
)
_BLUESKY_TAG_BODY = regex.compile(r"(?=.*[^\d\p{P}]).*\P{P}")
_BLUESKY_MAX_TAG_LENGTH = 64
_TAG_CONTINUATION = regex.compile(_TAG_CHARACTER, regex.V1)

_LINK = regex.compile(r"(?i)https?://\S*+")
_BARE_LINK = regex.compile(r"(?<![\w.#＃-])(?:[a-zA-Z0-9-]++\.)++[a-z]{2,24}+/\S*+")
_ENTITY = regex.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z0-9]{1,30});")

# Combining diacritical marks are deleted. The letters have no Unicode decomposition.
_ACCENT_TRANSLATION = str.maketrans("øłđðħıŧ", "olddhit", "".join(map(chr, range(0x300, 0x370))))


def unescape_html(text: str) -> str:
    """Decode HTML entities once. An entity needs its semicolon, so "a=1&copy=2" is unchanged."""
    return _ENTITY.sub(lambda match: html.unescape(match[0]), text) if "&" in text else text


def remove_links(text: str) -> str:
    """Return `text` with HTML entities decoded and each URL replaced by a space."""
    text = unescape_html(text)
    if "://" in text:
        text = _LINK.sub(" ", text)
    return _BARE_LINK.sub(" ", text) if "/" in text else text


def extract_hashtags(text: str) -> list[str]:
    """Return every hashtag in `text`, in its original spelling and without "#".

    >>> extract_hashtags("Go #Bears")
    ['Bears']
    """
    return HASHTAG.findall(remove_links(text)) if "#" in text or "＃" in text else []


def extract_meta_hashtags(text: str) -> list[str]:
    """Return the hashtags in `text` by Instagram's rules: joined tags and emoji are included.

    >>> extract_meta_hashtags("Fresh#bread#rye #☕")
    ['bread', 'rye', '☕']
    """
    return _META_HASHTAG.findall(remove_links(text))


def extract_bluesky_hashtags(text: str) -> list[str]:
    """Return the hashtags in `text` by Bluesky's rule: up to whitespace, less final punctuation.

    >>> extract_bluesky_hashtags("#COVID-19, #C++ and #1.")
    ['COVID-19', 'C++']
    """
    matches = map(_BLUESKY_TAG_BODY.match, _BLUESKY_HASHTAG.findall(text))
    return [match[0] for match in matches if match and len(match[0]) <= _BLUESKY_MAX_TAG_LENGTH]


def merge_listed_tags(text: str, listed_tags: Iterable[str]) -> list[str]:
    """Return the distinct tags of `text` and `listed_tags`, without truncated duplicates.

    >>> merge_listed_tags("New #Sci-Fi #books", ["sci-fi", "C++"])
    ['Sci-Fi', 'books', 'C++']
    """
    listed_tags = list(listed_tags)
    return deduplicate_tags(extract_listed_spellings(text, listed_tags) + listed_tags)


def extract_listed_spellings(text: str, listed_tags: Collection[str]) -> list[str]:
    """Return `extract_hashtags(text)`, with each extended to the listed tag that starts there."""
    listed_keys = set(map(normalize_tag, listed_tags))
    lengths = sorted(set(map(len, listed_tags)), reverse=True)
    text, tags = remove_links(text), []
    for match in HASHTAG.finditer(text):
        start = match.start(1)
        spellings = (
            text[start : start + length]
            for length in lengths
            if length > len(match[1]) and not _TAG_CONTINUATION.match(text, start + length)
        )
        tags.append(next((tag for tag in spellings if normalize_tag(tag) in listed_keys), match[1]))
    return tags


def normalize_tag(tag: str) -> str:
    """Return the comparison key of a tag or word: NFKC and case-folded, with "İ" equal to "i".

    Stored tag rules and the hashed words in model weights depend on this key.

    >>> normalize_tag("İzmir"), normalize_tag("Straße")
    ('izmir', 'strasse')
    """
    # `casefold` maps "İ" to "i" followed by U+0307, the combining dot above.
    return unicodedata.normalize("NFKC", tag).casefold().replace("i\u0307", "i")


def normalize_prefix(tag: str) -> str:
    """Return `normalize_tag(tag)` without accents: the key for prefix matching.

    Apply it to both the prefix and the tag. Vowel signs and voicing marks are not accents.

    >>> normalize_prefix("München").startswith(normalize_prefix("mun"))
    True
    """
    key = normalize_tag(tag)
    if key.isascii():
        return key
    decomposed = unicodedata.normalize("NFD", key)
    return unicodedata.normalize("NFC", decomposed.translate(_ACCENT_TRANSLATION))


def deduplicate_tags(tags: Iterable[str]) -> list[str]:
    """Return the first spelling of each distinct tag in `tags`, in order."""
    spellings: dict[str, str] = {}
    for tag in tags:
        spellings.setdefault(normalize_tag(tag), tag)
    return list(spellings.values())


def split_at_hashtags(text: str) -> list[str]:
    """Split `text`, without its URLs, into segments. Those at odd indices are hashtags.

    >>> split_at_hashtags("Go #Bears!")
    ['Go ', 'Bears', '!']
    """
    text = remove_links(text)
    return HASHTAG.split(text) if "#" in text or "＃" in text else [text]


def split_post(text: str) -> tuple[str, list[str]]:
    """Return a post's draft (`text` without URLs and hashtags) and its distinct tags.

    >>> split_post("Go #Bears, go #BEARS")
    ('Go  , go  ', ['Bears'])
    """
    segments = split_at_hashtags(text)
    if len(segments) == 1:
        return segments[0], []
    return " ".join(segments[::2]), deduplicate_tags(segments[1::2])
