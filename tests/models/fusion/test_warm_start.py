import numpy as np
import polars as pl
import pytest

from tagcast.ingestion.synthetic import Community
from tagcast.models.batch import filter_tagged_originals
from tagcast.models.fusion.fine_tuning import fine_tune
from tagcast.models.fusion.warm_start import TrainingRecord
from tagcast.models.settings import FusionSettings, ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.weights import Weights
from tagcast.storage.post_frames import create_post_frame

pytestmark = pytest.mark.integration

COMMUNITY = Community(posts_per_period=900, authors=12, themes=24, rare_words=60)
POSTS = filter_tagged_originals(create_post_frame(COMMUNITY.generate_posts(0, 1)))
COLD_COUNT, REPLAY_COUNT = 300, 100


def train(posts, warm_start=None, **options):
    """Return the tensors, and the number of posts before the replay."""
    options = {"replay_posts": REPLAY_COUNT, "epochs": 1, "wording_bits": 12} | options
    start_counts = []

    def build_state(weights, earlier_posts, models):
        start_counts.append(len(earlier_posts))
        return ModelState.build(weights, earlier_posts, models)

    others = Weights(ModelSettings(fusion=FusionSettings(**options)))
    return fine_tune(posts, others, ["fusion"], warm_start, build_state).tensors, *start_counts


@pytest.fixture(scope="module")
def cold_tensors():
    return train(POSTS[:COLD_COUNT])[0]


def test_only_new_posts_are_replayed_until_they_exceed_the_warm_share(cold_tensors):
    first, start = train(POSTS[: COLD_COUNT + 30], cold_tensors)
    assert start == COLD_COUNT
    assert np.array_equal(first["pre_ranker.hidden"], cold_tensors["pre_ranker.hidden"])
    assert 0 < np.abs(first["ranker.hidden"] - cold_tensors["ranker.hidden"]).max() < 0.01

    second, start = train(POSTS[: COLD_COUNT + 50], first)
    assert start == COLD_COUNT + 30

    third, start = train(POSTS[: COLD_COUNT + 60], second)
    assert start == COLD_COUNT + 60 - REPLAY_COUNT
    assert TrainingRecord.read(third).cold_post_count == COLD_COUNT + 60


@pytest.mark.parametrize(
    ("posts", "options"),
    [
        (POSTS[: COLD_COUNT + 30], {"learning_rate": 0.001}),
        (pl.concat([POSTS[:10], POSTS[11 : COLD_COUNT + 30]]), {}),
        (POSTS[: COLD_COUNT - 30], {}),
    ],
    ids=["other settings", "a removed post", "an earlier end"],
)
def test_an_unsuitable_warm_start_has_no_effect(cold_tensors, posts, options):
    actual, expected = train(posts, cold_tensors, **options)[0], train(posts, **options)[0]
    np.testing.assert_equal(actual, expected)
