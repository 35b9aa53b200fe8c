"""A nearest-neighbor vote."""

import numpy as np

from tagcast.models.baselines.retrieval import RetrievalBaseline
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import Ids, Scores

_NEIGHBOR_COUNT = 100
_SAME_AUTHOR_WEIGHT = 3.0
_DECAY_EXPONENT = 0.25


class Neighbors(RetrievalBaseline):
    """Similar posts vote for their tags. Recent posts and the author's own have more weight."""

    def score_draft(self, drafts: Batch, row: int) -> tuple[Ids, Scores]:
        matches = self.find_matches(drafts, row)
        weights = matches.similarities * (1 + matches.ages_days) ** -_DECAY_EXPONENT
        weights *= np.where(matches.authors == drafts.authors[row], _SAME_AUTHOR_WEIGHT, 1)
        tags, sources = self.list_best_tags(matches, weights, _NEIGHBOR_COUNT)
        return tags, np.square(weights[sources], dtype=np.float32)
