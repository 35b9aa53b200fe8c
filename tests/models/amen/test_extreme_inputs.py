"""AMEN and PM-HRec on long posts, repetition and many tags."""

import numpy as np
import polars as pl
import pytest

from tagcast.models.amen.training import train_amen
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.weights import Weights
from tests.models.amen.planted import create_posts, create_settings, generate_group_posts

MODELS = {
    "post memory": ("amen", {"amen": create_settings(memory="posts")}),
    "cells": ("amen", {"amen": create_settings(memory="adaptive", epochs=1)}),
    "amen paper": (
        "amen",
        {"amen": create_settings(preset="paper", word_vectors="random", epochs=1)},
    ),
    "pmhrec": ("pmhrec", {"pmhrec": {"k": 100}}),
    "pmhrec paper": ("pmhrec", {"pmhrec": {"preset": "paper", "k": 20}}),
}


def generate_extreme_posts(seed, first_hour):
    rng, rows = np.random.default_rng(seed), []
    for word_count in (0, 1, 300, 3000):
        for vocabulary_size, tag_count in (1, 300), (20, 1), (5000, 40):
            text = " ".join(f"w{n}" for n in rng.integers(vocabulary_size, size=word_count))
            tags = [f"Tag{n}" for n in rng.choice(400, tag_count, replace=False)]
            rows.append((f"member{rng.integers(3)}", text, tags))
    return create_posts(rows, first_hour)


@pytest.mark.parametrize("case", MODELS)
def test_scores_are_bounded_and_independent_of_k_and_of_the_batch(case):
    name, sections = MODELS[case]
    settings = ModelSettings.model_validate(sections)
    posts = pl.concat([generate_group_posts(40), generate_extreme_posts(0, first_hour=40)])
    tensors = train_amen(posts, posts.clear(), settings.amen)[1] if name == "amen" else {}
    state = ModelState.build(Weights(settings, **{name: tensors}), posts, [name])
    later = generate_extreme_posts(1, first_hour=60)
    state.observe(later)

    def recommend(drafts, k):
        texts, users = drafts["text"].to_list(), drafts["user"].to_list()
        times = state.interactions.newest_time.repeat(len(drafts))
        batch = state.interactions.encode(texts, [()] * len(drafts), users, times)
        return state.models[name].recommend(batch, k)

    batched = recommend(later, 60)
    assert ((batched.scores >= 0) & (batched.scores <= 1)).all() and batched.scores.any()
    for row in range(len(later)):
        for k in (1, 7, 60):
            single = recommend(later[row], k)
            assert single.tags[0].tolist() == batched.tags[row, :k].tolist()
            assert single.scores[0].tolist() == batched.scores[row, :k].tolist()
