"""IBM Model 1 as a tag suggester (Liu, Chen and Sun, 2011): words translate into tags."""

import numpy as np
from scipy import sparse

from tagcast.models.base import ModelContext
from tagcast.models.baselines.base import Documents, TrainedBaseline, export_matrix, import_matrix
from tagcast.models.kernels.arrays import Scores
from tagcast.models.weights import Tensors

_ITERATION_COUNT = 5


class Ibm1(TrainedBaseline):
    """Scores a tag by the sum over the draft's words of TF-IDF times P(tag | word)."""

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self._translations = import_matrix("translations", context.tensors)

    @classmethod
    def train(cls, posts: Documents, seed: int) -> Tensors:
        return fit_translations(posts, posts.counts)

    def predict(self, drafts: Documents) -> Scores:
        return self.translate(drafts, np.ones((len(drafts.tokens), 1)))

    def translate(self, drafts: Documents, topics: np.ndarray) -> Scores:
        """Return Σ_z Σ_w topics[z] TF-IDF(w) P(tag | w, z), shape (B, T), for `topics` (B, K).

        The TF-IDF weights of each draft sum to 1.
        """
        words, topic_count = drafts.counts.tocoo(), topics.shape[1]
        weights = words.data * self._tensors["idf"][words.col]
        weights /= np.bincount(words.row, weights)[words.row]
        columns = words.col[:, None] * topic_count + np.arange(topic_count)
        values = weights[:, None] * topics[words.row]
        sources = sparse.csr_array(
            (values.ravel(), (words.row.repeat(topic_count), columns.ravel())),
            shape=(len(topics), self._translations.shape[0]),
        )
        return (sources @ self._translations).toarray()


def fit_translations(posts: Documents, sources: sparse.csr_array) -> Tensors:
    """Estimate P(tag | source) by expectation maximization, and return the tensors of `Ibm1`.

    Args:
        posts: The training posts.
        sources: The count of each source in each post, shape (N, S).
    """
    labels, tag_count = posts.labels.tocoo(), posts.labels.shape[1]
    # One entry for each (tag occurrence, source of the same post).
    alignments = sources[labels.row].tocoo()
    keys = alignments.col.astype(np.int64) * tag_count + labels.col[alignments.row]
    pairs, pair_indices = np.unique(keys, return_inverse=True)
    pair_sources, pair_tags = np.divmod(pairs, tag_count)
    probabilities = np.ones(len(pairs))
    for _ in range(_ITERATION_COUNT):
        posteriors = alignments.data * probabilities[pair_indices]
        posteriors /= np.bincount(alignments.row, posteriors)[alignments.row]
        counts = np.bincount(pair_indices, posteriors)
        probabilities = counts / np.bincount(pair_sources, counts)[pair_sources]
    table = sparse.csr_array(
        (probabilities, (pair_sources, pair_tags)), shape=(sources.shape[1], tag_count)
    )
    idf = np.log1p(len(posts.tokens) / np.maximum((posts.counts > 0).sum(0), 1))
    return export_matrix("translations", table) | {"idf": idf}


def assign_topics(counts: sparse.csr_array, topics: np.ndarray, count: int) -> sparse.csr_array:
    """Return `counts` (N, V) over (word, topic) sources, shape (N, V * count).

    `topics` has one topic index, below `count`, for each stored entry of `counts`.
    """
    columns = counts.indices.astype(np.int64) * count + topics
    shape = counts.shape[0], counts.shape[1] * count
    return sparse.csr_array((counts.data, columns, counts.indptr), shape=shape)
