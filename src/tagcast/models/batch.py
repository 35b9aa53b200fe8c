"""Posts and drafts, before and after the interaction store encodes them."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from tagcast.models.kernels.arrays import Ids, Keys, Offsets, Scores, Times
from tagcast.text.hashtags import split_post
from tagcast.text.tokenizer import Words


class Post(NamedTuple):
    """An original post, as the models observe it."""

    id: str
    user: str
    time: float  # Unix seconds
    draft: str  # its text without links and hashtags
    tags: Sequence[str]  # distinct, as written
    text: str  # as published
    shown: Sequence[str] | None = None  # the tags that its author was offered, best first


class Originals(NamedTuple):
    """New posts, tagged or not."""

    posts: Sequence[Post]
    times: Times
    accounts: Ids  # unlike the authors of a `Batch`, these include those who never tag
    author_keys: Keys
    natural_drafts: Sequence[str]
    words: Words  # of `natural_drafts`
    tag_offsets: Offsets
    tag_keys: Keys
    trust_levels: Ids  # of each tag occurrence: see `trust`


class Batch(NamedTuple):
    """B drafts or tagged posts as arrays. Ids are the interaction store's, or MISSING_ID."""

    times: Times  # the time as of which counts are decayed
    authors: Ids
    author_keys: Keys
    # Two texts for each row: its own words, then the words that its tags are made of.
    words: Words
    # The distinct, known words of both texts.
    keyword_offsets: Offsets
    keywords: Ids
    text_keyword_counts: Ids  # how many of each row's keywords, the first, are from its own words
    # A post's tags, or those already typed in a draft.
    tag_offsets: Offsets
    tags: Ids
    tag_keys: Keys
    # The weight of each tag occurrence for other authors: 1, or less if repeated or untrusted.
    usage_weights: Scores
    planned_times: Times  # when each is posted, which for a draft may be long after `times`
    texts: Sequence[str]  # a draft without its links and hashtags, or a post's natural draft
    published: Sequence[str] = ()  # each post's whole text; empty for drafts
    prefix: str | None = None  # what follows a typed "#"; None if there is no such "#"


def filter_originals(posts: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of a `POST` frame that are not reposts, oldest first."""
    return posts.filter(~pl.col("is_repost")).sort("created_at", "id", "user")


def filter_tagged_originals(posts: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of a `POST` frame that have a tag and are not reposts, oldest first."""
    return filter_originals(posts.filter(pl.col("tags").list.len() > 0))


def convert_to_posts(posts: pl.DataFrame) -> list[Post]:
    """Return the rows of a `POST` frame, which may also have `shown`, in the same order."""
    seconds = pl.col("created_at").dt.epoch("s").cast(pl.Float64)
    shown = pl.col("shown") if "shown" in posts.columns else pl.lit(None)
    rows = posts.select("id", "user", seconds, "text", "tags", shown).iter_rows()
    return [
        Post(id_, user, time, split_post(text)[0], tags or (), text, shown_tags)
        for id_, user, time, text, tags, shown_tags in rows
    ]
