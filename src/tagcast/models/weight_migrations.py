"""Migrations of stored weights. Each converts one format to the next, in memory.

A migration describes stored data, so it never changes and imports nothing from the models.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

_ModelTensors = dict[str, dict[str, Any]]

_FORMAT_1_SOURCES = """
    neighbors author_neighbors phrase generated pmhrec embedding history mention cooccurrence
    trending ngram
""".split()  # noqa: SIM905
_FORMAT_1_POOL_FEATURES = [
    *(f"{source}_{kind}" for source in _FORMAT_1_SOURCES for kind in ("score", "share")),
    "embedding_dot_product",
    *(f"decayed_count_{hours * 3600}s" for hours in (1, 6, 24, 96, 720, 8760)),
]
_FORMAT_1_RANKER_FEATURES = """
    pre_ranker_probability cooccurrence_with_probable
    votes votes_sharp votes_month votes_days votes_hours votes_similar_users
    author_votes author_votes_sharp author_votes_month author_votes_days author_votes_hours
    author_votes_flat max_similarity max_recent_similarity author_max_similarity
    author_max_recent_similarity draft_max_similarity draft_max_recent_similarity
    draft_author_max_similarity draft_author_max_recent_similarity
    history_hour history_day history_week history_month history_half_year history_count
    history_last_posts history_last_dozen history_same_weekday history_same_time_of_day
    history_recency history_age_days author_post_count author_week_post_count author_recency
    author_tags_per_post author_tag_diversity author_recent_tag_diversity
    link_sum_short link_max_short link_sqrt_sum_short link_coverage_short
    link_sum_long link_max_long link_sqrt_sum_long link_coverage_long
    tag_count tag_age_days tag_recency tag_author_changes tag_repeat_ratio tag_daily_rate
    tag_lifetime_days tag_author_share tag_same_weekday tag_same_week_last_year
    tag_same_day_last_year user_affinity_mean user_affinity_max
    ngram_count ngram_coverage ngram_weighted_matches ngram_longest_match ngram_prefix_coverage
    phrase_word_count phrase_length phrase_max_idf phrase_min_idf phrase_position phrase_count
    phrase_initials draft_word_count
    lexical_words lexical_bigrams lexical_style lexical_logit
    text_dot_product author_dot_product recent_posts_cosine posts_cosine recent_users_cosine
    users_cosine
    position_left_word position_right_word position_both_words position_left_bigram
    position_right_bigram position_lift position_lift_as_word position_suffix_lift
    position_bigram_lift position_count inner_position_count inner_position_lift
    final_position_lift final_position_odds position_share position_bigram_share
""".split()  # noqa: SIM905
_FORMAT_1_RENAMES = {
    "screen": "pre_ranker",
    "unit": "offset",
    "centre": "mean",
    "direct": "linear",
    "first": "hidden",
    "first_bias": "hidden_bias",
    "rivals": "context",
    "last": "output",
}


def _migrate_format_1(settings: dict[str, Any], tensors: _ModelTensors) -> None:
    """Rename fusion's arrays, and add the feature names, which format 1 implied by order.

    Format 1 learned from tagged posts only, so its probability of any tag is 1. It had one head,
    so both are equal.
    """
    fusion = {
        ".".join(_FORMAT_1_RENAMES.get(part, part) for part in name.split(".")): array
        for name, array in tensors["fusion"].items()
    }
    for network, names in (
        ("pre_ranker", _FORMAT_1_POOL_FEATURES),
        ("ranker", _FORMAT_1_POOL_FEATURES + _FORMAT_1_RANKER_FEATURES),
    ):
        if f"{network}.offset" in fusion:
            fusion[f"{network}.feature_names"] = np.frombuffer("\n".join(names).encode(), np.uint8)
    if "ranker.offset" in fusion:
        for network in ("pre_ranker", "ranker"):
            hidden_dim, second_dim = fusion[f"{network}.second"].shape
            for size, keys in (
                (len(fusion[f"{network}.linear"]), ("cut_linear",)),
                (hidden_dim, ("gate_pooled", "tagging_pooled")),
                (second_dim, ("cut_output", "gate_second", "tagging_second")),
                (1, ("cut_bias", "gate_bias")),
            ):
                fusion |= {f"{network}.{key}": np.zeros(size, np.float32) for key in keys}
            fusion[f"{network}.tagging_bias"] = np.full(1, 30, np.float32)
        # AMEN's term in the blend takes its training mean, which is 0.
        del fusion["blend.trust"]
        fusion["calibration"] = np.append(
            fusion.pop("blend.calibration"), np.array([1, 0], np.float32)
        )
    tensors["fusion"] = fusion


# By the format that each reads. It modifies the settings and the tensors of each model in place.
MIGRATIONS: dict[int, Callable[[dict[str, Any], _ModelTensors], None]] = {1: _migrate_format_1}
