"""The default limits of drift, on real posts."""

from datetime import timedelta

import polars as pl
import pytest

from tagcast.monitoring.drift import compute_tag_drift, compute_word_drift
from tagcast.text.hashtags import extract_hashtags
from tagcast.workspace.monitoring_settings import MonitoringSettings

LIMITS = MonitoringSettings()


def read_tagged_posts(reference_data, corpus):
    posts = pl.read_parquet(reference_data / "yardstick" / "corpora" / f"{corpus}.parquet")
    return posts.filter(~pl.col("is_repost"), pl.col("text").str.contains("#"))


def sample_weeks(posts, first, last):
    """Return the texts of the weeks `first` to `last`, counted back from the newest post."""
    age = (pl.col("created_at").max() - pl.col("created_at")) / timedelta(weeks=1)
    texts = posts.filter(age >= first, age < last + 1)["text"].shuffle(0).head(2000)
    return list(filter(extract_hashtags, texts))


def exceeds_limits(earlier, later):
    tags = compute_tag_drift(
        list(map(extract_hashtags, earlier)), list(map(extract_hashtags, later))
    )
    return tags > LIMITS.tag_drift, compute_word_drift(earlier, later) > LIMITS.word_drift


@pytest.mark.parametrize("corpus", ["congress", "companies", "bundestag"])
def test_ordinary_weeks_do_not_drift(reference_data, corpus):
    posts = read_tagged_posts(reference_data, corpus)
    for week in range(4, 52, 6):
        earlier, later = sample_weeks(posts, week + 1, week + 4), sample_weeks(posts, week, week)
        assert exceeds_limits(earlier, later) == (False, False)


def test_another_community_exceeds_both_limits(reference_data):
    congress, companies = (
        read_tagged_posts(reference_data, name) for name in ("congress", "companies")
    )
    assert exceeds_limits(sample_weeks(congress, 5, 8), sample_weeks(companies, 4, 4)) == (
        True,
        True,
    )
