"""Simulates how often the gate promotes a candidate whose true gain in Hits@5 is known.

    python -m benchmarks.gate_errors [TRIAL_COUNT]

Two releases disagree on 6% of 3,000 pairs. The pairs of one post share an outcome, and with 20 or
more authors each has a gain of their own around the true one.
"""

import sys
from datetime import UTC, datetime

import numpy as np
import polars as pl

from tagcast.releases.gate import evaluate_gate
from tagcast.releases.settings import GateSettings

_RANKS = np.arange(1, 301)
# Each author's share of the posts, up to a factor.
AUTHOR_DISTRIBUTIONS = {
    "300 equal authors": np.ones(300),
    "300 authors, Zipf": 1 / _RANKS,
    "one of 300 writes half": np.array([299, *np.ones(299)]),
    "25 authors, Zipf": 1 / _RANKS[:25],
    "three authors, 80:15:5": np.array([80, 15, 5]),
    "one author": np.ones(1),
}
AUTHOR_GAIN_DEVIATION = 0.01


def convert_to_ranks(hits: np.ndarray) -> pl.Series:
    """Return rank 1 for each hit, and null for each miss."""
    return pl.Series(np.ones(len(hits), np.int64)).scatter(np.flatnonzero(~hits), None)


def simulate_pairs(
    gain: float = 0.0,
    pair_count: int = 3000,
    disagreement: float = 0.06,
    seed: int = 0,
    author_shares: np.ndarray = AUTHOR_DISTRIBUTIONS["300 equal authors"],
) -> pl.DataFrame:
    """Return the gate's input for a candidate whose expected gain in Hits@5 is `gain`."""
    generator = np.random.default_rng(seed)
    post_indices = np.cumsum(generator.random(pair_count) < 0.8)
    post_count, author_count = pair_count + 1, len(author_shares)
    authors = generator.choice(author_count, post_count, p=author_shares / author_shares.sum())
    deviation = AUTHOR_GAIN_DEVIATION if author_count >= 20 else 0
    post_gains = generator.normal(gain, deviation, author_count)[authors]
    draws = generator.random(post_count)
    wins = (draws < (disagreement + post_gains) / 2)[post_indices]
    disagrees = (draws < disagreement)[post_indices]
    both_hit = ~disagrees & (generator.random(pair_count) < 0.7)
    champion_ranks = convert_to_ranks(both_hit | (disagrees & ~wins))
    days = pl.Series(post_indices * 14 // post_count)
    return pl.DataFrame(
        {
            "post": post_indices,
            "user": authors[post_indices].astype(str),
            "created_at": pl.select(
                datetime(2024, 1, 1, tzinfo=UTC) + pl.duration(days=days)
            ).to_series(),
            "author_posts": generator.integers(150, size=pair_count),
            "tag_uses": generator.integers(100, size=pair_count),
            "tag_age_days": generator.random(pair_count) * 70,
            "recent": convert_to_ranks(generator.random(pair_count) < 0.3),
            "best": convert_to_ranks(both_hit | (disagrees & wins)),
            **dict.fromkeys(
                ["amen", "pmhrec", "champion_best", "champion_amen", "champion_pmhrec"],
                champion_ranks,
            ),
        }
    )


def estimate_promotion_rate(gain: float, author_shares: np.ndarray, trial_count: int) -> float:
    """Return the share of `trial_count` seeded windows on which the candidate is promoted."""
    # The other comparisons could only lower the rate, and they take most of the time.
    settings = GateSettings(min_slice_pairs=10**6)
    windows = (
        simulate_pairs(gain, seed=seed, author_shares=author_shares) for seed in range(trial_count)
    )
    verdicts = [evaluate_gate([], pairs, 0, settings).verdict for pairs in windows]
    return verdicts.count("promoted") / trial_count


def main(trial_count: int = 1000) -> None:
    """Print the promotion rates as a Markdown table."""
    gains = (-0.01, 0, 0.01)
    print("| Authors |", *(f"Gain {gain:+} |" for gain in gains))
    for name, shares in AUTHOR_DISTRIBUTIONS.items():
        rates = (estimate_promotion_rate(gain, shares, trial_count) for gain in gains)
        print(f"| {name} |", *(f"{rate:.1%} |" for rate in rates), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
