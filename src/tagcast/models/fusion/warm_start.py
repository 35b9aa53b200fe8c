"""Decides whether fine-tuning may continue from an earlier period's networks."""

import zlib
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from tagcast.models.fusion import registry
from tagcast.models.settings import ModelSettings
from tagcast.models.weights import Tensors

_TENSOR_NAME = "training_record"


class TrainingRecord(NamedTuple):
    """What a pair of networks was fine-tuned on. It is stored with their tensors."""

    config_hash: int  # the result of `hash_config`
    learned_until: int  # the time of the newest training post, in Unix microseconds
    post_count: int  # of the tagged training posts
    # At the last cold training: the numbers of tagged training posts, and of those replayed.
    cold_post_count: int
    cold_replay_count: int

    @classmethod
    def read(cls, tensors: Tensors) -> Self | None:
        """Return the record in `tensors`, or None if they were not fine-tuned."""
        return cls(*tensors[_TENSOR_NAME].tolist()) if _TENSOR_NAME in tensors else None

    def to_tensors(self) -> Tensors:
        """Return the tensors that `read` reads."""
        return {_TENSOR_NAME: np.array(self, np.int64)}

    def can_continue(self, config_hash: int, times: pl.Series, warm_share: float) -> bool:
        """Return whether a warm start suits tagged training posts with `times`, in microseconds.

        Since the allowance is a share of the cold training, the cost of the next cold one, spread
        over the periods before it, is proportional to their new posts. Posts that were removed or
        added before `learned_until` also call for a cold one.
        """
        return (
            config_hash == self.config_hash
            and (times <= self.learned_until).sum() == self.post_count < len(times)
            and len(times) - self.cold_post_count <= warm_share * self.cold_replay_count
        )


def hash_config(settings: ModelSettings, pretrained: Tensors) -> int:
    """Return a checksum of the settings, components and initial weights of a cold training."""
    components = (
        *registry.CANDIDATE_SOURCES,
        *registry.PRE_RANKER_FEATURE_GROUPS,
        *registry.FEATURE_GROUPS,
    )
    parts = [
        settings.model_dump_json(include={"fusion", "pmhrec"}).encode(),
        *(component.name.encode() for component in components),
        *(pretrained[name].tobytes() for name in sorted(pretrained)),
    ]
    return zlib.crc32(b"".join(parts))
