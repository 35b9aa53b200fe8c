"""`tagcast.fit`."""

import polars as pl
import pytest

import tagcast
from tagcast.limits import MAX_TAGS
from tests.models.community import START, create_posts

POSTS = create_posts(*[("Ana", "fresh bread #Baking"), ("Ana", "a long run #Running")] * 5)


@pytest.mark.parametrize("model", ["best", "pmhrec", "amen"])
def test_fit_trains_each_model_without_writing_a_file(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recommender = tagcast.fit(POSTS, model)
    assert {it.tag for it in recommender.suggest("bread", "@ANA", 100, START)} >= {
        "Baking",
        "Running",
    }
    assert recommender.knows("ana")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "posts",
    [
        POSTS.to_pandas(),
        POSTS.drop("id", "tags", "is_repost").reverse(),
        POSTS.with_columns(pl.col("created_at").dt.convert_time_zone("Asia/Tokyo")),
        POSTS.with_columns(pl.col("created_at").dt.replace_time_zone(None), id=pl.int_range(10)),
        POSTS.with_columns(
            pl.col("created_at").dt.to_string("%FT%TZ"), "#" + pl.col("tags").list.join(" #")
        ),
        pl.concat([POSTS, POSTS]),
    ],
)
def test_equivalent_frames_give_the_same_suggestions(posts):
    expected = tagcast.fit(POSTS).suggest("bread", "ana", at=START)
    assert expected[0].tag == "Baking"
    assert tagcast.fit(posts).suggest("bread", "ana", at=START) == expected


@pytest.mark.parametrize(
    ("posts", "message"),
    [
        ([{"text": "#a"}], "must be a Polars or pandas frame, not list"),
        (POSTS.drop("user"), "needs a column user"),
        (POSTS.with_columns(created_at=1), "created_at must hold datetimes"),
        (POSTS.with_columns(user=None), "row 0 of posts is invalid: no author"),
        (POSTS.drop("tags").with_columns(text=pl.lit("plain")), "no original with a hashtag"),
    ],
)
def test_an_unusable_frame_is_a_clear_error(posts, message):
    with pytest.raises(tagcast.TagcastError, match=message):
        tagcast.fit(posts)


def test_a_draft_over_the_tag_limit_is_refused():
    recommender = tagcast.fit(POSTS, "recent")
    text = " ".join(f"#t{number}" for number in range(MAX_TAGS))
    assert recommender.suggest(text)
    with pytest.raises(tagcast.TagcastError, match=f"{MAX_TAGS + 1} hashtags; the limit is"):
        recommender.suggest(f"{text} #more")
