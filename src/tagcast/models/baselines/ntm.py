"""A neural Turing machine (Graves, Wayne and Danihelka, 2014) over an author's posts."""

import torch
from torch import Tensor, nn

from tagcast.models.baselines.neural import (
    DIM,
    HistoryBaseline,
    average_embeddings,
    create_embedding,
    trim_padding,
)

_CELL_COUNT = 5


class ContentHead(nn.Module):
    """Addresses the memory by cosine similarity, with a learned key strength."""

    def __init__(self) -> None:
        super().__init__()
        self.key, self.strength = nn.Linear(DIM, DIM), nn.Linear(DIM, 1)

    def forward(self, content: Tensor, memory: Tensor) -> Tensor:
        """Return weights (B, N, 1) over `memory` (B, N, D) for `content` (B, D)."""
        similarities = torch.cosine_similarity(self.key(content)[:, None], memory, dim=-1)
        strength = 1 + nn.functional.softplus(self.strength(content))
        return (strength * similarities).softmax(-1)[..., None]


class NtmNetwork(nn.Module):
    """Writes each earlier post by erasing and adding, then reads with the draft."""

    def __init__(self, token_count: int, tag_count: int) -> None:
        super().__init__()
        self.embedding = create_embedding(token_count)
        self.initial_memory = nn.Parameter(0.1 * torch.randn(_CELL_COUNT, DIM))
        self.write_head, self.read_head = ContentHead(), ContentHead()
        self.erase, self.add = nn.Linear(DIM, DIM), nn.Linear(DIM, DIM)
        self.output = nn.Linear(2 * DIM, tag_count)

    def forward(self, tokens: Tensor, history: Tensor) -> Tensor:
        posts = average_embeddings(self.embedding, trim_padding(history))  # (B, H, D)
        erasures, additions = self.erase(posts).sigmoid(), self.add(posts).tanh()
        is_post = history[..., 0] > 0
        memory = self.initial_memory.expand(len(tokens), -1, -1)
        for step in is_post.any(0).nonzero()[:, 0].tolist():
            weights = self.write_head(posts[:, step], memory) * is_post[:, step, None, None]
            memory = memory * (1 - weights * erasures[:, step, None])
            memory = memory + weights * additions[:, step, None]
        draft = average_embeddings(self.embedding, tokens)
        read_vector = (self.read_head(draft, memory) * memory).sum(1)
        return self.output(torch.cat([draft, read_vector], -1))


class Ntm(HistoryBaseline):
    """Its memory is written from the author's last 16 posts, in training and in prediction."""

    history_size = 16
    network_class = NtmNetwork
