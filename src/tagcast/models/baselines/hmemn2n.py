"""HMemN2N (Huang, Zhang, Gong and Huang, 2016): a memory network with hierarchical attention."""

from torch import Tensor, nn

from tagcast.models.baselines.neural import (
    DIM,
    HistoryBaseline,
    attend,
    average_embeddings,
    create_embedding,
    trim_padding,
)

_HOP_COUNT = 2


class HMemN2NNetwork(nn.Module):
    """Each hop attends over the words of each earlier post, and then over those posts."""

    def __init__(self, token_count: int, tag_count: int) -> None:
        super().__init__()
        self.embedding, self.values = create_embedding(token_count), create_embedding(token_count)
        self.query, self.key = nn.Linear(DIM, DIM), nn.Linear(DIM, DIM)
        self.attention, self.output = nn.Linear(DIM, 1), nn.Linear(DIM, tag_count)

    def forward(self, tokens: Tensor, history: Tensor) -> Tensor:
        history = trim_padding(history)
        keys, values, mask = self.embedding(history), self.values(history), history > 0
        state = average_embeddings(self.embedding, tokens)
        for _ in range(_HOP_COUNT):
            posts = attend((keys * state[:, None, None]).sum(-1), values, mask)  # (B, H, D)
            logits = self.attention((self.query(state)[:, None] + self.key(posts)).tanh())
            state = state + attend(logits[..., 0], posts, mask.any(-1))
        return self.output(state)


class HMemN2N(HistoryBaseline):
    """Its memory is the author's last five posts."""

    history_size = 5
    network_class = HMemN2NNetwork
