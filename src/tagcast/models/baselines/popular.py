"""The most-popular list, which ignores the draft, the author and the time."""

import numpy as np

from tagcast.models.baselines.base import Baseline
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import Ids, Scores


class Popular(Baseline):
    """Scores a tag by the number of posts that have it."""

    def score(self, drafts: Batch) -> tuple[Ids, Scores]:
        tags = np.arange(len(self._interactions.tags), dtype=np.int32)
        return tags, np.tile(self._interactions.tag_stats["count"][tags], (len(drafts.times), 1))
