"""Latent Dirichlet allocation, trained by gensim, for the baselines that use topics."""

import numpy as np
from scipy import sparse
from scipy.special import digamma

from tagcast.models.baselines.base import normalize_rows
from tagcast.models.extras import import_extra
from tagcast.models.kernels.arrays import Scores

TOPIC_COUNT = 50
_MAX_DOCUMENT_SHARE = 0.1  # a more frequent word is a stop word
_MAX_TRAINING_POSTS = 30_000
_POSTS_PER_UPDATE, _MIN_UPDATE_COUNT, _MIN_PASS_COUNT = 2000, 5, 2
_INFERENCE_ITERATIONS, _INFERENCE_BATCH_SIZE = 10, 2048


def fit_lda(words: sparse.csr_array, seed: int, tags: sparse.csr_array | None = None) -> Scores:
    """Return P(term | topic), shape (K, terms), which is 0 for stop words.

    Args:
        words: The word counts of each post, oldest first, shape (N, V).
        seed: The seed of the initialization.
        tags: Further terms, shape (N, T), of which none is a stop word.
    """
    is_retained = (words > 0).sum(0) <= max(1, _MAX_DOCUMENT_SHARE * words.shape[0])
    counts = sparse.csr_array(words * is_retained)
    if tags is not None:
        counts = sparse.hstack([counts, tags], format="csr")
    counts = counts[-_MAX_TRAINING_POSTS:]
    counts.eliminate_zeros()
    post_count, term_count = counts.shape
    gensim = import_extra("gensim")
    model = gensim.models.LdaModel(
        list(gensim.matutils.Sparse2Corpus(sparse.csr_matrix(counts), documents_columns=False)),
        TOPIC_COUNT,
        gensim.utils.FakeDict(term_count),
        chunksize=_POSTS_PER_UPDATE,
        passes=max(_MIN_PASS_COUNT, _MIN_UPDATE_COUNT // (1 + post_count // _POSTS_PER_UPDATE)),
        eval_every=None,
        random_state=seed,
    )
    return (model.get_topics() * (counts.sum(0) > 0)).astype(np.float32)


def infer_topics(counts: sparse.csr_array, topic_terms: Scores) -> Scores:
    """Return the topic distribution of each row of `counts` (B, terms), shape (B, K).

    This is variational inference from a fixed start. Unlike gensim's, it is deterministic.
    """
    results = []
    for start in range(0, counts.shape[0], _INFERENCE_BATCH_SIZE):
        batch = counts[start : start + _INFERENCE_BATCH_SIZE]
        rows, likelihoods = batch.tocoo().row, topic_terms[:, batch.indices].T
        entries = sparse.csr_array(
            (batch.data, np.arange(batch.nnz), batch.indptr), shape=(batch.shape[0], batch.nnz)
        )
        concentrations = np.ones((batch.shape[0], TOPIC_COUNT))
        for _ in range(_INFERENCE_ITERATIONS):
            posteriors = normalize_rows(likelihoods * np.exp(digamma(concentrations))[rows])
            concentrations = 1 / TOPIC_COUNT + entries @ posteriors
        results.append(normalize_rows(concentrations))
    return np.concatenate(results).astype(np.float32)
