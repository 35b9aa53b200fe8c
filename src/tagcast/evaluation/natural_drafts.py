"""Metrics on drafts as people write them: every original counts, tagged or not."""

from datetime import timedelta

import numpy as np
import polars as pl

from tagcast.evaluation.metrics import K
from tagcast.models.batch import convert_to_posts, filter_originals
from tagcast.models.kernels.arrays import MISSING_ID
from tagcast.models.state import ModelState
from tagcast.models.suggester import WEEK, Suggester
from tagcast.text.drafts import create_natural_draft
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import hash_strings


def evaluate_natural_drafts(
    state: ModelState, posts: pl.DataFrame, model: str, live: bool = True, period: timedelta = WEEK
) -> dict[str, float | None]:
    """Replay `posts` into `state`, and return the metrics of `model`'s top five on natural drafts.

    A ratio whose denominator is zero is None. `docs/evaluation.md` defines each metric.
    """
    suggester, originals = (
        Suggester(state, model, period),
        convert_to_posts(filter_originals(posts)),
    )
    scores: list[float] = []
    hits: list[bool] = []
    pair_count = new_count = new_hit_count = 0
    for group in state.replay(originals, live):
        drafts, users = (
            [create_natural_draft(post.text) for post in group],
            [post.user for post in group],
        )
        selections = suggester.select_tags(
            drafts, users, np.array([post.time for post in group]), K
        )
        for post, selection in zip(group, selections, strict=True):
            expected, suggested = (
                list(map(normalize_tag, post.tags)),
                list(map(normalize_tag, selection.columns)),
            )
            scores += selection.get_scores()
            hits += [tag in expected for tag in suggested]
            is_new = state.interactions.tags.find(hash_strings(expected)) == MISSING_ID
            pair_count, new_count = pair_count + len(expected), new_count + int(is_new.sum())
            new_hit_count += sum(tag in suggested for tag in np.array(expected)[is_new])
    true_positives = np.cumsum(np.array(hits)[np.argsort(scores)[::-1]])
    f1_scores = 2 * true_positives / (np.arange(1, len(hits) + 1) + pair_count)
    return {
        "posts": len(originals),
        "hits_at_5": sum(hits) / pair_count if pair_count else None,
        "new_tag_hits_at_5": new_hit_count / new_count if new_count else None,
        "best_f1": float(f1_scores.max(initial=0)),
        "predicted_over_actual_hits": sum(scores) / sum(hits) if any(hits) else None,
    }
