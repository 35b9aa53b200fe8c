"""Generated posts and quickly trained weights, for the tests of the models."""

from datetime import UTC, datetime, timedelta
from functools import cache

import polars as pl

from tagcast.ingestion.synthetic import Community
from tagcast.models.registry import RELEASE_MODELS, get_model_class
from tagcast.models.settings import ModelSettings
from tagcast.models.weights import Weights
from tagcast.storage.post_frames import POST, create_post_frame
from tagcast.text.hashtags import split_post

START = datetime(2024, 1, 1, tzinfo=UTC)
SETTINGS = ModelSettings.model_validate({"amen": {"epochs": 3}, "fusion": {"wording_bits": 18}})


@cache
def create_week(number):
    return create_post_frame(
        Community(posts_per_period=700, authors=30, themes=80).generate_posts(number)
    )


@cache
def train_weights():
    """Return the weights of every release model, trained on weeks 0 to 2."""
    training, validation = pl.concat([create_week(0), create_week(1)]), create_week(2)
    tensors = {
        name: get_model_class(name).fit(training, validation, SETTINGS) for name in RELEASE_MODELS
    }
    return Weights(SETTINGS, **tensors)


def create_posts(*rows, start=START, step=timedelta(minutes=1)):
    """Return a post frame of (user, text) rows, one `step` apart."""
    posts = [
        (f"{start:%s}-{index}", user, start + index * step, text, False, split_post(text)[1])
        for index, (user, text) in enumerate(rows)
    ]
    return pl.DataFrame(posts, POST, orient="row")
