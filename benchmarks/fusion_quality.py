"""Fusion's live Hits@5 beyond the yardstick's own figures, on its test window.

typing     after one and two letters of a tag, and on half-typed drafts
newcomers  with a fifth of the authors' history hidden, by how many posts they have made since
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
from peers import Trial, run_benchmarks

from tagcast.models.state import ModelState
from tagcast.recommender import Recommender
from tagcast.text.drafts import (
    create_interrupted_draft,
    create_natural_draft,
    create_partly_tagged_draft,
)
from tagcast.text.hashtags import normalize_tag
from tagcast.workspace.paths import Workspace

HIDDEN_SHARE = 0.2


def replay_test_posts(trial: Trial, recommender: Recommender) -> Iterator[Any]:
    """Yield each test post before `recommender` has observed any post of its second."""
    for _, group in groupby(trial.task.test, key=lambda post: post.created_at):
        posts = list(group)
        yield from posts
        for post in posts:
            recommender.observe(post.id, post.user, post.created_at, post.text)


def find_hits(
    recommender: Recommender, post: Any, text: str, tags: list[str], prefix: str | None = None
) -> list[bool]:
    suggestions = recommender.suggest(text, post.user, 5, post.created_at, prefix)
    suggested = {normalize_tag(suggestion.tag) for suggestion in suggestions}
    return [normalize_tag(tag) in suggested for tag in tags]


def print_hit_rates(hits: dict[str, list[bool]]) -> None:
    for name, values in sorted(hits.items()):
        print(f"{name:36}{np.mean(values):.3f} of {len(values):,} pairs")


def benchmark_typing(trial: Trial) -> None:
    recommender, hits = trial.load_tagcast().recommender, defaultdict(list)
    for post in replay_test_posts(trial, recommender):
        draft = create_natural_draft(post.text)
        hits["natural draft"] += find_hits(recommender, post, draft, post.tags)
        for tag in post.tags:
            for length in (1, 2):
                hits[f"prefix of {length}"] += find_hits(
                    recommender, post, draft, [tag], tag[:length]
                )
        if typed := create_interrupted_draft(post.text):
            hits["interrupted at an inner tag"] += find_hits(recommender, post, *typed, "")
        if typed := create_partly_tagged_draft(post.text):
            hits["first tag typed"] += find_hits(recommender, post, *typed)
    print_hit_rates(hits)


def benchmark_newcomers(trial: Trial) -> None:
    full = trial.load_tagcast().recommender
    users = pl.Series(sorted({post.user for post in trial.task.test}))
    hidden_users = set(users.sample(fraction=HIDDEN_SHARE, seed=0))
    names = [full.resolve_author(user) for user in hidden_users]
    posts = Workspace.open(trial.workspace).get_store().read_posts()
    state = ModelState.build(
        full.state.weights, posts.filter(~pl.col("user").is_in(names)), ["fusion"]
    )
    reduced, hits, post_counts = Recommender(state, "fusion"), defaultdict(list), Counter[str]()
    for post, _ in zip(
        replay_test_posts(trial, reduced), replay_test_posts(trial, full), strict=True
    ):
        if post.user in hidden_users:
            count, draft = post_counts[post.user], create_natural_draft(post.text)
            stage = "0 posts" if count == 0 else "1 or 2 posts" if count < 3 else "3 or more posts"
            post_counts[post.user] += 1
            hits[f"{stage}, history hidden"] += find_hits(reduced, post, draft, post.tags)
            hits[f"{stage}, history known"] += find_hits(full, post, draft, post.tags)
    print_hit_rates(hits)


if __name__ == "__main__":
    run_benchmarks(__doc__, {"typing": benchmark_typing, "newcomers": benchmark_newcomers})
