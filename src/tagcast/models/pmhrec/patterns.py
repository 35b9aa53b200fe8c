"""Mines PM-HRec's patterns from posts, with the keywords that characterize each."""

import numpy as np
import polars as pl

from tagcast.models.batch import convert_to_posts, filter_tagged_originals
from tagcast.models.pmhrec.miner import search_patterns
from tagcast.models.settings import PmHRecSettings
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import decode_code_points, segment_tag, tokenize

# `tags` are normalized.
PATTERNS = pl.Schema(
    {"tags": pl.List(pl.String()), "utility": pl.Float64(), "keywords": pl.List(pl.String())}
)
_KEYWORDS_PER_PATTERN = 6
_KEYWORD_POSTS_PER_TAG = 30  # the newest
_MAX_COMPOUND_WORDS = 12


def mine_patterns(posts: pl.DataFrame, settings: PmHRecSettings) -> pl.DataFrame:
    """Return the top-k patterns of the tags of `posts` as a `PATTERNS` frame (Definitions 2-6)."""
    posts = filter_tagged_originals(posts)
    if posts.is_empty():
        return PATTERNS.to_frame()
    occurrences = _list_occurrences(posts)
    if settings.merge_compounds:
        merged = occurrences.with_columns(pl.col("tag").replace(find_compounds(posts)))
        occurrences = merged.unique(["post", "tag"])
    seconds = pl.col("created_at").dt.epoch("s")
    window = seconds // (settings.window_hours * 3600) if settings.window_hours else pl.col("post")
    internal_utility = pl.col("len").cast(pl.Float64)  # Eq. 3
    external_utility = internal_utility.sum().over("tag") ** settings.utility_power  # Eq. 2
    table = (
        occurrences.group_by("tag", window=window)
        .len()
        .select(
            window=pl.col("window").rank("dense") - 1,
            item=pl.col("tag").rank("dense") - 1,
            utility=external_utility * internal_utility,
        )
        .sort("window", "item")
    )
    windows, items, utilities = (column.to_numpy() for column in table)
    tags = occurrences["tag"].unique().sort()
    results = search_patterns(windows, items, utilities, settings.k, settings.patterns_per_tag)
    patterns = pl.DataFrame(
        {
            "tags": [tags.gather(list(pattern)).to_list() for pattern, _ in results],
            "utility": [utility for _, utility in results],
        }
    )
    keywords = _select_keywords(patterns, occurrences, posts)
    return patterns.with_columns(keywords=keywords).cast(PATTERNS)


def find_compounds(posts: pl.DataFrame) -> dict[str, str]:
    """Map each compound tag to the longest n-gram of its words that is a more frequent tag.

    Keys and values are normalized, and no value is also a key (section IV-A).
    """
    occurrences = _list_occurrences(posts)
    counts = dict(occurrences["tag"].value_counts().iter_rows())
    simple_tags: dict[str, str] = {}
    spellings = occurrences["spelling"].unique()
    for spelling in sorted(spellings, key=lambda tag: (len(normalize_tag(tag)), tag)):
        tag, words = normalize_tag(spelling), segment_tag(spelling)[:_MAX_COMPOUND_WORDS]
        ngrams = (
            normalize_tag("".join(words[start:end]))
            for end in range(len(words) + 1)
            for start in range(end)
        )
        parts = [ngram for ngram in ngrams if len(ngram) > 3 and counts.get(ngram, 0) > counts[tag]]
        if parts:
            longest = max(parts, key=len)
            simple_tags.setdefault(tag, simple_tags.get(longest, longest))
    return simple_tags


def _list_occurrences(posts: pl.DataFrame) -> pl.DataFrame:
    rows = posts.select("created_at", spelling="tags").with_row_index("post").explode("spelling")
    normalized = {spelling: normalize_tag(spelling) for spelling in rows["spelling"].unique()}
    return rows.with_columns(tag=pl.col("spelling").replace_strict(normalized))


def _select_keywords(
    patterns: pl.DataFrame, occurrences: pl.DataFrame, posts: pl.DataFrame
) -> pl.Series:
    """Return, for each pattern, the words with the highest TF-IDF² in its tags' newest posts."""
    members = patterns.select(tag="tags").with_row_index("pattern").explode("tag")
    newest_posts = (
        occurrences.join(members, on="tag", how="semi")
        .group_by("tag")
        .agg(pl.col("post").top_k(_KEYWORD_POSTS_PER_TAG))
        .explode("post")
    )
    rows = newest_posts["post"].unique().sort()
    words = tokenize([post.draft for post in convert_to_posts(posts[rows])])
    post_words = (
        pl.DataFrame({"post": rows.to_numpy().repeat(np.diff(words.offsets)), "key": words.keys})
        .with_row_index("word")
        .unique(["post", "key"])
        .with_columns(idf=(len(rows) / pl.len().over("key")).log())
    )
    top_words = (
        members.join(newest_posts, on="tag")
        .join(post_words, on="post")
        .group_by("pattern", "key")
        .agg(pl.col("word").min(), score=pl.len() * pl.col("idf").first() ** 2, count=pl.len())
        .filter(pl.col("count") > 1)
        .sort("score", "key", descending=True)
        .group_by("pattern")
        .agg(pl.col("word").head(_KEYWORDS_PER_PATTERN))
    )
    keywords: list[list[str]] = [[] for _ in range(len(patterns))]
    for pattern, indices in top_words.iter_rows():
        spans = words.spans[indices]
        keywords[pattern] = [decode_code_points(words.code_points[a:b]) for a, b in spans]
    return pl.Series(keywords, dtype=PATTERNS["keywords"])
