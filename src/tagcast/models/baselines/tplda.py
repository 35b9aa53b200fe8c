"""TPLDA, after Zhang, Gong, Sun and Huang (2014): a personalized, time-aware topic model."""

import numpy as np
from scipy.special import softmax

from tagcast.models.baselines.base import Documents, normalize_rows, sum_by_group
from tagcast.models.baselines.ibm1 import Ibm1, assign_topics, fit_translations
from tagcast.models.baselines.lda import TOPIC_COUNT
from tagcast.models.kernels.arrays import DAY, MISSING_ID, Scores
from tagcast.models.weights import Tensors

_ITERATION_COUNT = 20
_SMOOTHING = 0.1  # the pseudo-count of every distribution


class TpLda(Ibm1):
    """A post has one topic, drawn from its author's or its week's distribution.

    Each tag comes from that topic or, equally likely, is a translation of a word under it.
    """

    @classmethod
    def train(cls, posts: Documents, seed: int) -> Tensors:
        times = posts.batch.times
        _, weeks = np.unique((times[-1] - times) // (7 * DAY), return_inverse=True)
        posteriors = np.random.default_rng(seed).dirichlet(np.ones(TOPIC_COUNT), len(times))
        for _ in range(_ITERATION_COUNT):
            author_topics = _estimate(sum_by_group(posts.authors, posteriors))
            week_topics = _estimate(sum_by_group(weeks, posteriors))
            topic_words = _estimate(posteriors.T @ posts.counts)
            topic_tags = _estimate(posteriors.T @ posts.labels)
            logits = np.log(author_topics[posts.authors] + week_topics[weeks])
            logits += posts.counts @ np.log(topic_words.T) + posts.labels @ np.log(topic_tags.T)
            posteriors = softmax(logits, axis=1)
        topics = posteriors.argmax(1).repeat(np.diff(posts.counts.indptr))
        return fit_translations(posts, assign_topics(posts.counts, topics, TOPIC_COUNT)) | {
            "author_topics": author_topics,
            "last_week_topics": week_topics[0],
            "word_log_likelihoods": np.log(topic_words.T).copy(),
            "topic_tags": topic_tags,
        }

    def predict(self, drafts: Documents) -> Scores:
        tensors, is_known = self._tensors, drafts.authors[:, None] != MISSING_ID
        priors = tensors["author_topics"][drafts.authors] * is_known + tensors["last_week_topics"]
        topics = softmax(np.log(priors) + drafts.counts @ tensors["word_log_likelihoods"], axis=1)
        return self.translate(drafts, topics) + topics @ tensors["topic_tags"]


def _estimate(expected_counts: np.ndarray) -> np.ndarray:
    return normalize_rows(expected_counts + _SMOOTHING)
