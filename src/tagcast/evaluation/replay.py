"""Scores posts against models, each post from the state just before it."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from tagcast.models.batch import Post, convert_to_posts, filter_originals
from tagcast.models.interactions import InteractionStore
from tagcast.models.kernels.arrays import DAY, MISSING_ID
from tagcast.models.state import ModelState
from tagcast.models.suggester import WEEK, Suggester
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import hash_strings

DEPTH = 10

_PAIR = {
    "post": pl.UInt32,
    "tag": pl.String,
    "author_posts": pl.Int64,
    "tag_uses": pl.Int64,
    "tag_age_days": pl.Float64,
}


def replay_posts(
    state: ModelState,
    posts: pl.DataFrame,
    models: Sequence[str],
    live: bool = True,
    period: timedelta = WEEK,
) -> pl.DataFrame:
    """Return one row for each (post, tag) pair of the originals in `posts`, oldest first.

    The draft is the post with its hashtags cut out. The column of each of `models` holds the
    tag's rank, or null beyond DEPTH. `author_posts`, `tag_uses` and `tag_age_days` are as of just
    before the post. If `live`, `state` observes the posts, untagged ones included.
    """
    posts = filter_originals(posts)
    suggesters = [Suggester(state, model, period) for model in models]
    pairs, post_count = [], 0
    for group in state.replay(convert_to_posts(posts), live):
        tagged = [post for post in group if post.tags]
        rankings = [_rank_tags(suggester, tagged) for suggester in suggesters]
        for row, post in enumerate(tagged):
            tags = list(map(normalize_tag, post.tags))
            for tag, counts in zip(
                tags, _get_prior_counts(state.interactions, post, tags), strict=True
            ):
                pairs.append(
                    (post_count + row, tag, *counts, *(ranks[row].get(tag) for ranks in rankings))
                )
        post_count += len(tagged)
    table = pl.DataFrame(pairs, _PAIR | dict.fromkeys(models, pl.Int64), orient="row")
    tagged_posts = posts.filter(pl.col("tags").list.len() > 0)
    return tagged_posts.select("id", "user", "created_at")[table["post"]].hstack(table)


def _rank_tags(suggester: Suggester, posts: Sequence[Post]) -> list[dict[str, int]]:
    drafts, users = [post.draft for post in posts], [post.user for post in posts]
    selections = suggester.select_tags(
        drafts, users, np.array([post.time for post in posts]), DEPTH
    )
    return [
        {normalize_tag(tag): rank for rank, tag in enumerate(selection.columns, 1)}
        for selection in selections
    ]


def _get_prior_counts(
    interactions: InteractionStore, post: Post, tags: list[str]
) -> list[tuple[int, int, float | None]]:
    author = interactions.authors.find(hash_strings([post.user]))[0]
    post_count = 0 if author == MISSING_ID else int(interactions.author_post_counts[author])
    stats = interactions.tag_stats
    return [
        (post_count, 0, None)
        if tag == MISSING_ID
        else (
            post_count,
            int(stats[tag]["count"]),
            float(post.time - stats[tag]["first_time"]) / DAY,
        )
        for tag in interactions.tags.find(hash_strings(tags))
    ]
