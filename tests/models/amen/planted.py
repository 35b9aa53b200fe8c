"""Synthetic posts whose tags follow a known rule, and small settings to train on them."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from tagcast.models.amen.settings import AmenSettings
from tagcast.models.settings import ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.weights import Weights
from tagcast.storage.post_frames import POST

START = datetime(2024, 1, 1, tzinfo=UTC)
TOPICS = ("water", "roads", "schools", "farms", "music", "stars")
GROUP_TAGS = ("Red", "Green", "Blue", "Amber", "Violet", "Teal")
WITHOUT_COUNT_FEATURES = {"trends": False, "habits": False}
SMALL_DIMENSIONS = {
    "word_width": 12,
    "filters": 16,
    "character_width": 6,
    "spelling_width": 16,
    "tag_width": 16,
    "cells": 3,
    "cell_width": 16,
}


def create_settings(**overrides):
    return AmenSettings(**SMALL_DIMENSIONS | overrides)


def create_posts(rows, first_hour=0):
    """Return a `POST` frame from rows of (user, text, tags), one hour apart."""
    return pl.DataFrame(
        [
            (str(hour), user, START + timedelta(hours=hour), text, False, list(tags))
            for hour, (user, text, tags) in enumerate(rows, first_hour)
        ],
        POST,
        orient="row",
    )


def generate_group_posts(post_count, author_count=30, prefix="member", first_hour=0):
    """A post on a topic has the topic's tag; any other post has the tag of its author's group."""
    rng, rows = np.random.default_rng(first_hour), []
    for author in rng.integers(author_count, size=post_count):
        topic = rng.choice(TOPICS) if rng.random() < 0.3 else None
        text = f"{rng.choice(['news', 'notes', 'more'])} on {topic or 'us'} today"
        rows.append((f"{prefix}{author}", text, [topic or GROUP_TAGS[author % len(GROUP_TAGS)]]))
    return create_posts(rows, first_hour)


def generate_private_mapping_posts(post_count, author_count, prefix, first_hour=0):
    """Each author maps 4 of 8 shared topics to 4 of 60 shared tags, at random.

    A post has 3 of its topic's 8 words and 4 noise words, so only the author's history gives its
    tag, and the history alone leaves 4 equally likely tags.
    """
    rng, rows = np.random.default_rng(first_hour), []
    topics = [rng.choice(8, 4, replace=False) for _ in range(author_count)]
    tags = [rng.choice(60, 4, replace=False) for _ in range(author_count)]
    for author, index in rng.integers((author_count, 4), size=(post_count, 2)):
        words = [f"topic{topics[author][index]}word{n}" for n in rng.choice(8, 3, replace=False)]
        words += [f"noise{n}" for n in rng.choice(100, 4)]
        rows.append((f"{prefix}{author}", " ".join(words), [f"Tag{tags[author][index]}"]))
    return create_posts(rows, first_hour)


def build_state(settings, tensors, posts):
    weights = Weights(ModelSettings(amen=settings), amen=tensors)
    return ModelState.build(weights, posts, ["amen"])
