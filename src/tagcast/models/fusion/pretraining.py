"""Pretrains fusion's networks on workspaces simulated from any corpora.

Each corpus is replayed as one community, as small teams, and as single authors, so that the
weights suit an archive of any size.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
import polars as pl
import torch

from tagcast.models.batch import convert_to_posts, filter_originals
from tagcast.models.fusion import ranker
from tagcast.models.fusion.examples import (
    DraftForm,
    Examples,
    collect_examples,
    concatenate_examples,
)
from tagcast.models.fusion.model import Fusion
from tagcast.models.fusion.training import Schedule, fit_calibration, train_network
from tagcast.models.settings import FusionSettings, ModelSettings
from tagcast.models.state import ModelState
from tagcast.models.weights import Tensors, Weights

_PRE_RANKER_SHARE, _PRE_RANKER_DIM = 0.15, 24
_COMMUNITY_SHARE, _COMMUNITY_WINDOW_COUNT = 0.4, 12
# Each is (authors, tagged posts, how many of the newest of those are replayed).
_SMALL_WORKSPACES = (
    (1, 20, 16),
    (1, 40, 28),
    (1, 40, 28),
    (1, 150, 70),
    (1, 150, 70),
    (1, 500, 100),
    (1, 1500, 60),
    (5, 1000, 60),
)
_SETTINGS = ModelSettings()
_SMALL_SETTINGS = ModelSettings(fusion=FusionSettings(wording_bits=19))
_SCHEDULE = Schedule(epochs=5, learning_rate=0.006, batch_size=256, weight_decay=0.1, seed=0)
_IS_TAGGED = pl.col("tags").list.len() > 0


def pretrain(corpora: Sequence[pl.DataFrame], post_count: int) -> Tensors:
    """Return fusion's tensors, trained on about `post_count` tagged posts of each `POST` frame."""
    pool_count = round(post_count * _PRE_RANKER_SHARE)
    tensors = train_pre_ranker(
        [simulate_workspaces(posts, {}, pool_count, True) for posts in corpora]
    )
    return tensors | train_ranker(
        [simulate_workspaces(posts, tensors, post_count) for posts in corpora]
    )


def train_pre_ranker(parts: Sequence[Examples]) -> Tensors:
    """Return the tensors of a pre-ranker trained on the examples in `parts`."""
    names = _get_fusion().pipeline.pool_feature_names
    network = ranker.initialize_network(names, _PRE_RANKER_DIM)
    network, _ = train_network(
        network, concatenate_examples(parts), _SCHEDULE._replace(batch_size=64)
    )
    return ranker.export_network("pre_ranker", network, names)


def train_ranker(parts: Sequence[Examples]) -> Tensors:
    """Return the tensors of a ranker trained on `parts`, and calibrated on its natural drafts."""
    names, examples = _get_fusion().pipeline.feature_names, concatenate_examples(parts)
    rows = torch.nonzero(examples.forms == DraftForm.NATURAL)[::4, 0]
    natural = Examples._make(tensor[rows] for tensor in examples)
    network = ranker.initialize_network(names, _SETTINGS.fusion.width)
    network, _ = train_network(network, examples, _SCHEDULE)
    calibration = fit_calibration(network, natural, ranker.IDENTITY_CALIBRATION)
    return ranker.export_network("ranker", network, names) | {"calibration": calibration}


def simulate_workspaces(
    posts: pl.DataFrame, tensors: Tensors, post_count: int, for_pre_ranker: bool = False
) -> Examples:
    """Return examples of about `post_count` tagged `posts`, pre-ranked with `tensors`."""
    posts, random = filter_originals(posts), np.random.default_rng(0)
    community_count = round(post_count * _COMMUNITY_SHARE)
    tagged_count = posts.select(_IS_TAGGED.sum()).item()
    window_size = max(min(community_count, tagged_count // 2) // _COMMUNITY_WINDOW_COUNT, 1)
    ends = np.linspace(tagged_count // 8, tagged_count, _COMMUNITY_WINDOW_COUNT).astype(int)
    workspaces = [(_SETTINGS, posts, [(max(end - window_size, 0), end) for end in ends])]
    workspaces += _sample_small_workspaces(
        posts, min(post_count - community_count, tagged_count), random
    )
    parts = []
    for settings, frame, windows in workspaces:
        rows = [*frame.select(_IS_TAGGED.arg_true()).to_series(), len(frame)]
        position = rows[windows[0][0]]
        state = ModelState.build(Weights(settings, fusion=tensors), frame[:position], ["fusion"])
        originals = convert_to_posts(frame[position:])
        offset = position
        for start, end in windows:
            start = max(rows[start], position)
            state.observe(frame[position:start])
            position = max(rows[end], start)
            later = originals[start - offset :]
            share = settings.fusion.typed_share
            parts.append(
                collect_examples(state, later, position - start, share, random, for_pre_ranker)
            )
    return concatenate_examples(parts)


def _sample_small_workspaces(
    posts: pl.DataFrame, post_count: int, random: np.random.Generator
) -> Iterator[tuple[ModelSettings, pl.DataFrame, list[tuple[int, int]]]]:
    """Yield a few authors' posts from a random start, with the range of tagged posts to replay."""
    counts = posts.filter(_IS_TAGGED).group_by("user").len().sort("user")
    for author_count, size, replay_count in cycle(_SMALL_WORKSPACES):
        eligible = counts.filter(pl.col("len") >= min(size // author_count, 60))["user"]
        if post_count <= 0 or counts["len"].max() < _SMALL_WORKSPACES[0][1]:  # type: ignore[operator]
            return
        if len(eligible) >= author_count:
            users = eligible.gather(random.choice(len(eligible), author_count, replace=False))
            frame = posts.filter(pl.col("user").is_in(users.implode()))
            rows = frame.select(_IS_TAGGED.arg_true()).to_series()
            size = min(size, len(rows))
            replay_count = min(replay_count, size * 4 // 5)
            first_row = rows[int(random.integers(len(rows) - size + 1))]
            yield _SMALL_SETTINGS, frame[first_row:], [(size - replay_count, size)]
            post_count -= replay_count


def _get_fusion() -> Fusion:
    return ModelState(Weights(_SMALL_SETTINGS), ["fusion"]).get_fusion()
