import polars as pl

from tagcast.ingestion.synthetic import Community, get_next_period
from tagcast.storage.post_frames import INCOMING


def test_period_is_independent_of_requested_range():
    all_periods = Community().generate_posts(0, 2)
    assert all_periods.schema == INCOMING
    assert all_periods["id"].is_unique().all()
    assert all_periods["created_at"].is_sorted()
    assert all_periods.tail(3000).equals(Community().generate_posts(2))
    assert not all_periods.tail(3000).equals(Community(seed=1).generate_posts(2))


def test_get_next_period_follows_newest_post():
    assert get_next_period(None) == 0
    assert get_next_period(Community().generate_posts(4)["created_at"].max()) == 5


def test_topics_preferences_and_trends_are_planted():
    def get_post_tag_pairs(first, last=None):
        posts = Community().generate_posts(first, last)
        return posts.with_columns(tag=pl.col("text").str.extract_all(r"#\w+")).explode("tag")

    earlier, later = (
        get_post_tag_pairs(0, 1).drop_nulls("tag"),
        get_post_tag_pairs(2).drop_nulls("tag"),
    )

    about_bread = earlier.filter(pl.col("text").str.contains("sourdough"))
    assert about_bread["tag"].mode().to_list() == ["#Baking"]
    personal = earlier.filter(pl.col("tag").str.starts_with("#Team"))
    assert personal.group_by("tag").agg(pl.col("user").n_unique())["user"].max() == 1
    new = later.join(earlier, on="tag", how="anti")["tag"].value_counts()
    assert (new["count"] > 50).sum() == 3
