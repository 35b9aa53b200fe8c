"""Seeded synthetic posts with planted author preferences, topics and trends, for demos and tests.

A *theme* is a tag with its associated words. Themes belong to topics, and follow Zipf's law.
Each author has one main topic, a few preferred themes and a personal tag. Each period introduces
trending tags that all authors use for a few days. No quality figure may come from these posts.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from tagcast.storage.post_frames import INCOMING, TIME

START = datetime(2024, 1, 1, tzinfo=UTC)
PERIOD = timedelta(days=7)

# Each topic's words, then its most frequent themes. The rest of the vocabulary is generated.
TOPICS = {
    "water": (
        "water river rain supply village health",
        "CleanWater clean drinking family safe",
        "WaterWeek week pledge join events",
        "Drought dry reservoir shortage summer",
    ),
    "football": (
        "football team season fans club coach",
        "MatchDay match kickoff stadium tonight",
        "Transfers signing contract striker deal",
        "CupFinal final trophy cup tickets",
    ),
    "code": (
        "code software bug release developers library",
        "Python python script notebook package",
        "OpenSource contributors licence maintainers patch",
        "MachineLearning model training data neural",
    ),
    "food": (
        "food kitchen recipe dinner fresh taste",
        "Baking bread oven dough sourdough",
        "Coffee coffee espresso roast beans",
        "Vegan plants tofu lentils vegetables",
    ),
    "climate": (
        "climate planet emissions future policy carbon",
        "ClimateAction action march urgent leaders",
        "SolarPower solar panels roof energy",
        "Cycling bike lanes commute city",
    ),
    "books": (
        "books reading author story pages novel",
        "BookClub chapter discuss meeting members",
        "Poetry poem verse lines poet",
        "AmWriting draft writing editing manuscript",
    ),
}
STOP_WORDS = "the a our new for with today and is on this we great more about every in to of at"
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
THEME_WORDS, TOPIC_WORDS, POST_WORDS = 4, 6, 14
PREFERRED_THEME_COUNT, TRENDS_PER_PERIOD = 4, 3


@dataclass(frozen=True)
class Community:
    """A generator of posts. The posts of a period do not depend on which others are requested."""

    posts_per_period: int = 3000
    authors: int = 120
    themes: int = 600
    rare_words: int = 5000
    seed: int = 0

    def generate_posts(self, first: int, last: int | None = None) -> pl.DataFrame:
        """Return the periods `first` to `last` (default `first`) as `INCOMING`, oldest first."""
        period_indices = range(first, (first if last is None else last) + 1)
        return pl.concat([self._generate_period(index) for index in period_indices])

    def _generate_period(self, period_index: int) -> pl.DataFrame:
        rng = np.random.default_rng([self.seed, 1, period_index])
        post_count = self.posts_per_period
        period_fraction = np.sort(rng.random(post_count))
        author = _sample_zipf(rng, self.authors, post_count, offset=12)
        theme = self._sample_themes(rng, author, period_fraction, period_index)

        uniform = rng.random((4, post_count))
        related = (theme + len(TOPICS)) % self.themes
        tags = pl.DataFrame(
            {
                "theme": _get_theme_tags(theme),
                "related": _get_theme_tags(related).scatter(np.flatnonzero(uniform[0] > 0.2), None),
                "personal": _get_personal_tags(author).scatter(
                    np.flatnonzero(uniform[1] > author % 3 / 5), None
                ),
            }
        ).select(pl.concat_str("#" + pl.all(), separator=" ", ignore_nulls=True))
        words = self._sample_texts(rng, theme)
        seconds = (
            (period_index + period_fraction) * PERIOD.total_seconds() + START.timestamp()
        ).astype(np.int64)
        posts = pl.select(
            id=f"generated-{period_index}-" + pl.int_range(post_count).cast(pl.String),
            user=_get_handles(author),
            created_at=pl.Series(seconds * 1_000_000).cast(TIME),
            text=(words + " " + tags.to_series()).zip_with(pl.Series(uniform[2] < 0.8), words),
            is_repost=pl.Series(uniform[3] < 0.03),
        )
        return pl.concat([INCOMING.to_frame(), posts], how="diagonal")

    def _sample_themes(
        self, rng: np.random.Generator, author: np.ndarray, period_fraction: np.ndarray, period: int
    ) -> np.ndarray:
        """Return each post's theme id, shape (N,). Trending themes have the highest ids.

        Theme `n` belongs to topic `n % len(TOPICS)`. `period_fraction` is in [0, 1).
        """
        post_count, topic_count = len(author), len(TOPICS)
        themes_per_topic = max(1, self.themes // topic_count)
        preference_rng = np.random.default_rng([self.seed, 0])
        preferred_ranks = _sample_zipf(
            preference_rng, themes_per_topic, (self.authors, PREFERRED_THEME_COUNT), offset=1
        )
        preferred_rank = preferred_ranks[
            author, rng.integers(PREFERRED_THEME_COUNT, size=post_count)
        ]
        uniform = rng.random((3, post_count))
        rank = np.where(
            uniform[0] < 0.6,
            preferred_rank,
            _sample_zipf(rng, themes_per_topic, post_count, offset=1),
        )
        topic = np.where(
            uniform[1] < 0.8, author % topic_count, rng.integers(topic_count, size=post_count)
        )
        trend = (
            themes_per_topic * topic_count
            + period * TRENDS_PER_PERIOD
            + (period_fraction * TRENDS_PER_PERIOD).astype(int)
        )
        return np.where(uniform[2] < 0.12, trend, rank * topic_count + topic)

    def _sample_texts(self, rng: np.random.Generator, theme: np.ndarray) -> pl.Series:
        """Return each post's text: a mixture of theme, topic, stop and rare words."""
        stop_words = STOP_WORDS.split()
        topic_words = " ".join(topic[0] for topic in TOPICS.values()).split()
        theme_words = [word for named in _list_named_themes() for word in named[1:]]
        english_words = pl.Series(stop_words + topic_words + theme_words)
        rare_word_offset = len(stop_words) + len(topic_words) + (theme.max() + 1) * THEME_WORDS

        shape, theme = (len(theme), POST_WORDS), theme[:, None]
        uniform = rng.random(shape)
        theme_word_ids = theme * THEME_WORDS + rng.integers(THEME_WORDS, size=shape)
        topic_word_ids = theme % len(TOPICS) * TOPIC_WORDS + rng.integers(TOPIC_WORDS, size=shape)
        word = np.select(
            [uniform < 0.12, uniform < 0.3, uniform < 0.8],
            [
                len(stop_words) + len(topic_words) + theme_word_ids,
                len(stop_words) + topic_word_ids,
                rng.integers(len(stop_words), size=shape),
            ],
            rare_word_offset + _sample_zipf(rng, self.rare_words, shape, offset=10),
        )
        # Rare words end in "n", so that none is also a theme's word.
        vocabulary = pl.concat(
            [
                english_words,
                _generate_words(np.arange(len(english_words), rare_word_offset)),
                _generate_words(np.arange(self.rare_words)) + "n",
            ]
        )
        columns = [vocabulary.gather(column) for column in word.T]
        return pl.select(pl.concat_str(columns, separator=" ")).to_series()


def get_next_period(newest: datetime | None) -> int:
    """Return the index of the first period that starts after the time `newest`."""
    return 0 if newest is None else (newest - START) // PERIOD + 1


def _sample_zipf(
    rng: np.random.Generator, size: int, shape: int | tuple[int, int], offset: int
) -> np.ndarray:
    """Sample integers in [0, `size`) by Zipf's law. A larger `offset` flattens the head."""
    return (offset * (1 + size / offset) ** rng.random(shape)).astype(np.int64) - offset


def _generate_words(numbers: np.ndarray) -> pl.Series:
    """Return a distinct pronounceable word for each of `numbers`."""
    base = len(SYLLABLES)
    syllables = pl.Series(SYLLABLES)
    # The third and fourth syllables come only when the number needs them.
    optional = pl.Series(["", *SYLLABLES])
    return (
        syllables.gather(numbers % base)
        + syllables.gather((numbers // base + numbers * 11) % base)
        + optional.gather(numbers // base**2 % base + (numbers >= base**2))
        + optional.gather(numbers // base**3 % base + (numbers >= base**3))
    )


def _list_named_themes() -> list[list[str]]:
    """Return the tag and the words of each theme in `TOPICS`, in order of theme id."""
    ranks = zip(*(topic[1:] for topic in TOPICS.values()), strict=True)
    return [theme.split() for rank in ranks for theme in rank]


def _get_theme_tags(theme: np.ndarray) -> pl.Series:
    named = pl.Series([words[0] for words in _list_named_themes()])
    generated = _generate_words(np.arange(len(named), theme.max() + 1)).str.to_titlecase() + "Talk"
    return pl.concat([named, generated]).gather(theme)


def _get_personal_tags(author: np.ndarray) -> pl.Series:
    return "Team" + _generate_words(author).str.to_titlecase()


def _get_handles(author: np.ndarray) -> pl.Series:
    topic = pl.Series(list(TOPICS)).gather(author % len(TOPICS))
    return "demo_" + topic + pl.Series(author // len(TOPICS) + 1).cast(pl.String)
