from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tagcast.evaluation.replay import replay_posts
from tagcast.evaluation.selection import choose_best
from tagcast.models.batch import filter_tagged_originals
from tagcast.models.registry import RELEASE_MODELS
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.weights import Weights
from tagcast.storage.post_frames import create_post_frame
from tests.models.community import START, create_posts, create_week, train_weights


def build_baseline(*history):
    return ModelState.build(Weights(ModelSettings()), create_posts(*history), ["recent"])


def test_nothing_from_after_a_post_reaches_its_suggestion():
    def get_ranks(posts):
        return replay_posts(
            ModelState.build(train_weights(), create_week(2)), posts, list(RELEASE_MODELS)
        )

    posts = filter_tagged_originals(create_week(3)).head(200)
    past, future = posts.head(100), posts.tail(100)
    # This future would give every answer away, were it seen.
    leaking = past.with_columns(id=future["id"], created_at=future["created_at"])
    alone = get_ranks(past)
    assert alone["fusion"].is_not_null().mean() > 0.5
    for later in (future, leaking):
        assert_frame_equal(get_ranks(pl.concat([later, past])).head(len(alone)), alone)


def test_a_posts_own_tags_never_reach_its_suggestion():
    posts = filter_tagged_originals(create_week(3)).head(50)
    secret = create_post_frame(
        posts.with_columns(text=pl.col("text") + " #Secret" + pl.int_range(50).cast(str))
    )
    pairs = replay_posts(
        ModelState.build(train_weights(), create_week(2)), secret, list(RELEASE_MODELS)
    )
    unseen = pairs.filter(pl.col("tag").str.starts_with("secret")).select(*RELEASE_MODELS)
    assert unseen.null_count().row(0) == (50,) * len(RELEASE_MODELS)


@pytest.mark.parametrize(
    ("live", "step", "ranks"),
    [(True, 1, [None, 1]), (True, 0, [None, None]), (False, 1, [None, None])],
)
def test_a_post_is_revealed_once_its_second_has_passed(live, step, ranks):
    later = {"start": START + timedelta(days=1), "step": timedelta(seconds=step)}
    posts = create_posts(("bo", "#New"), ("bo", "#NEW"), **later)
    assert (
        replay_posts(build_baseline(("ana", "#Old")), posts, ["recent"], live)["recent"].to_list()
        == ranks
    )


def test_pairs_carry_what_was_known_before_them():
    posts = create_posts(
        ("ana", "#Old #New #old"), ("ana", "no tag"), start=START + timedelta(days=2)
    )
    pairs = replay_posts(build_baseline(("ana", "#Old")), posts, ["recent"])
    counts = pairs.select("tag", "author_posts", "tag_uses", "tag_age_days", "recent")
    assert counts.rows() == [("old", 1, 1, 2.0, 1), ("new", 1, 0, None, None)]


@pytest.mark.parametrize(
    ("wins", "losses", "best"), [(0, 0, "fusion"), (5, 4, "fusion"), (9, 2, "recent")]
)
def test_another_model_is_best_only_when_it_clearly_leads_fusion(wins, losses, best):
    recent = pl.Series([True] * wins + [False] * losses, dtype=pl.Boolean)
    hits = pl.DataFrame(dict.fromkeys(RELEASE_MODELS, ~recent) | {"recent": recent})
    assert choose_best(hits) == best
