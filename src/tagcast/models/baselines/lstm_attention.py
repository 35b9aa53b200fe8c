"""The topical attention-based LSTM (Li, Liu, Jiang and Zhang, 2016)."""

import numpy as np
from torch import Tensor, nn

from tagcast.models.baselines.base import Documents
from tagcast.models.baselines.lda import TOPIC_COUNT, fit_lda, infer_topics
from tagcast.models.baselines.neural import (
    DIM,
    ContextReader,
    NeuralBaseline,
    attend,
    create_embedding,
)
from tagcast.models.weights import Tensors


class LstmAttentionNetwork(nn.Module):
    """Pools an LSTM's states by additive attention, whose query is the text's topics (B, K)."""

    def __init__(self, token_count: int, tag_count: int) -> None:
        super().__init__()
        self.embedding = create_embedding(token_count)
        self.lstm = nn.LSTM(DIM, DIM, batch_first=True)
        self.query, self.key = nn.Linear(TOPIC_COUNT, DIM), nn.Linear(DIM, DIM)
        self.attention, self.output = nn.Linear(DIM, 1), nn.Linear(DIM, tag_count)

    def forward(self, tokens: Tensor, topics: Tensor) -> Tensor:
        states = self.lstm(self.embedding(tokens))[0]
        logits = self.attention((self.query(topics)[:, None] + self.key(states)).tanh())
        return self.output(attend(logits[..., 0], states, tokens > 0))


class LstmAttention(NeuralBaseline):
    """Its `context` is the LDA topic distribution of the text."""

    network_class = LstmAttentionNetwork

    @classmethod
    def fit_context(cls, posts: Documents, seed: int) -> tuple[Tensors, ContextReader]:
        topic_words = fit_lda(posts.counts, seed)
        topics = infer_topics(posts.counts, topic_words)
        return {"topic_words": topic_words}, lambda rows: topics[rows]

    def get_context(self, drafts: Documents) -> np.ndarray:
        return infer_topics(drafts.counts, self._tensors["topic_words"])
