"""TopicWA (Ding, Zhang and Huang, 2012): word alignment with one table for each topic."""

from tagcast.models.baselines.base import Documents
from tagcast.models.baselines.ibm1 import Ibm1, assign_topics, fit_translations
from tagcast.models.baselines.lda import TOPIC_COUNT, fit_lda, infer_topics
from tagcast.models.kernels.arrays import Scores
from tagcast.models.weights import Tensors


class TopicWa(Ibm1):
    """Averages P(tag | word, topic) over the draft's words and its LDA topics."""

    @classmethod
    def train(cls, posts: Documents, seed: int) -> Tensors:
        topic_words, entries = fit_lda(posts.counts, seed), posts.counts.tocoo()
        posteriors = infer_topics(posts.counts, topic_words)[entries.row]
        # The offset gives a stop word the most probable topic of its post.
        posteriors *= topic_words.T[entries.col] + 1e-12
        sources = assign_topics(posts.counts, posteriors.argmax(1), TOPIC_COUNT)
        return fit_translations(posts, sources) | {"topic_words": topic_words}

    def predict(self, drafts: Documents) -> Scores:
        return self.translate(drafts, infer_topics(drafts.counts, self._tensors["topic_words"]))
