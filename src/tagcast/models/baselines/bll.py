"""Base-level learning with content, after Kowald, Pujari and Lex (2017)."""

import numpy as np

from tagcast.models.baselines.base import normalize_rows
from tagcast.models.baselines.retrieval import RetrievalBaseline, read_rows
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import HOUR, MISSING_ID, Ids, Scores

_DECAY_EXPONENT = 0.5
_NEIGHBOR_COUNT = 50


class Bll(RetrievalBaseline):
    """Adds the power-law activation of the author's tags to the vote of similar posts."""

    def score_draft(self, drafts: Batch, row: int) -> tuple[Ids, Scores]:
        author = drafts.authors[row : row + 1]
        history, _ = read_rows(self._interactions.by_author, author[author != MISSING_ID])
        # The softmax of ln Σ age^-d, which the paper takes, is the normalized sum itself.
        activations = np.maximum(drafts.times[row] - history["time"], HOUR) ** -_DECAY_EXPONENT
        matches = self.find_matches(drafts, row)
        tags, sources = self.list_best_tags(matches, matches.similarities, _NEIGHBOR_COUNT)
        scores = normalize_rows(activations), normalize_rows(matches.similarities[sources] ** 2)
        return np.concatenate([history["id"], tags]), np.concatenate(scores)
