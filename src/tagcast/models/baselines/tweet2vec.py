"""Tweet2Vec (Dhingra et al., 2016): a bidirectional GRU over characters."""

import numpy as np
import torch
from torch import Tensor, nn

from tagcast.models.baselines.neural import DIM, NeuralBaseline
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import Keys


class Tweet2VecNetwork(nn.Module):
    """A linear layer over the final states of both directions."""

    def __init__(self, token_count: int, tag_count: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(token_count, DIM, padding_idx=0)
        self.forward_gru = nn.GRU(DIM, DIM, batch_first=True)
        self.reverse_gru = nn.GRU(DIM, DIM, batch_first=True)
        self.output = nn.Linear(2 * DIM, tag_count)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        # Both GRUs read right-padded rows: on a CPU, the backward pass over a packed sequence is
        # quadratic in its length.
        last_indices = (tokens > 0).sum(-1).clamp(min=1) - 1
        reverse_indices = (last_indices[:, None] - torch.arange(tokens.shape[1])).clamp(min=0)
        outputs = (
            self.forward_gru(self.embedding(tokens))[0],
            self.reverse_gru(self.embedding(tokens.gather(1, reverse_indices)))[0],
        )
        rows = torch.arange(len(tokens))
        return self.output(torch.cat([states[rows, last_indices] for states in outputs], -1))


class Tweet2Vec(NeuralBaseline):
    """Its tokens are the code points of the normalized words, with a space after each word."""

    max_length = 280
    network_class = Tweet2VecNetwork

    @classmethod
    def tokenize(cls, batch: Batch) -> list[Keys]:
        words = batch.words
        characters = np.insert(words.code_points.astype(np.uint64), words.spans[:, 1], ord(" "))
        starts = np.append(0, words.spans[:, 1] + np.arange(1, len(words.spans) + 1))
        return np.split(characters, starts[words.offsets[1:-1]])[::2]
