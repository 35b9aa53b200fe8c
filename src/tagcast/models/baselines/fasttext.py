"""The supervised fastText classifier (Joulin et al., 2017), with the author as a token."""

import numpy as np
from torch import Tensor, nn

from tagcast.models.baselines.base import split_words
from tagcast.models.baselines.neural import (
    DIM,
    NeuralBaseline,
    average_embeddings,
    create_embedding,
)
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import Keys

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class FastTextNetwork(nn.Module):
    """A linear layer over the mean embedding of the tokens."""

    def __init__(self, token_count: int, tag_count: int) -> None:
        super().__init__()
        self.embedding, self.output = create_embedding(token_count), nn.Linear(DIM, tag_count)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        return self.output(average_embeddings(self.embedding, tokens))


class FastText(NeuralBaseline):
    """Its tokens are word bigrams, words and the author."""

    max_length = 128
    network_class = FastTextNetwork

    @classmethod
    def tokenize(cls, batch: Batch) -> list[Keys]:
        # The multiplication keeps an author apart from a word with the same spelling.
        authors = batch.author_keys[:, None] * _HASH_MULTIPLIER
        return [
            np.concatenate([words[:-1] * _HASH_MULTIPLIER + words[1:], words, author])
            for words, author in zip(split_words(batch), authors, strict=True)
        ]
