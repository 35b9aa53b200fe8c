"""The base classes and the training loop of the neural baselines. They run on the CPU."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from tagcast.models.base import ModelContext
from tagcast.models.baselines.base import Documents, TrainedBaseline, find_known, split_words
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import MISSING_ID, Ids, Keys, Scores, ensure_capacity
from tagcast.models.serialization import stored_as
from tagcast.models.weights import Tensors

DIM = 64  # of embeddings and hidden states
_MAX_EPOCHS, _EARLY_STOPPING_EPOCHS = 20, 3
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE, _MIN_STEPS_PER_EPOCH = 4, 128, 16
_LEARNING_RATE = 0.01
_HOLDOUT_SHARE = 0.1

ContextReader = Callable[[np.ndarray], np.ndarray]  # from post indices to a network's `context`


class NeuralBaseline(TrainedBaseline):
    """A softmax classifier. Its network maps `tokens` (B, L) and `context` to logits (B, T).

    Token indices are shifted by 1, so that 0 is padding.
    """

    network_class: ClassVar[type[nn.Module]]  # takes the token count, with padding, and tag count
    max_length: ClassVar[int] = 64  # the last tokens of a text that are read

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        tensors = context.tensors
        with torch.random.fork_rng(devices=[]):
            network = self.network_class(len(tensors["token_keys"]) + 1, len(tensors["tag_keys"]))
        network.load_state_dict({key: torch.tensor(tensors[key]) for key in network.state_dict()})
        self._network = network.eval()

    @classmethod
    def fit_context(cls, posts: Documents, seed: int) -> tuple[Tensors, ContextReader]:
        """Return any weights that `get_context` needs, and the context of the training posts."""
        return {}, lambda rows: np.empty((len(rows), 0))

    def get_context(self, drafts: Documents) -> np.ndarray:
        """Return the network's second input for `drafts`. The default is empty."""
        return np.empty((len(drafts.tokens), 0))

    @classmethod
    def train(cls, posts: Documents, seed: int) -> Tensors:
        tensors, read_context = cls.fit_context(posts, seed)
        tokens = pad_tokens(posts.tokens, cls.max_length)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = cls.network_class(len(posts.vocabulary) + 1, posts.labels.shape[1])

            def forward(rows: np.ndarray) -> tuple[Tensor, Tensor]:
                logits = _run_network(network, tokens[rows], read_context(rows))
                return logits, torch.from_numpy(posts.labels[rows].toarray())

            return tensors | _train_network(network, forward, len(tokens), seed)

    def predict(self, drafts: Documents) -> Scores:
        tokens = pad_tokens(drafts.tokens, self.max_length)
        with torch.no_grad():
            return _run_network(self._network, tokens, self.get_context(drafts)).softmax(-1).numpy()


class HistoryBaseline(NeuralBaseline):
    """Its `context` is the author's latest posts, tags included: (B, H, L), oldest first."""

    history_size: ClassVar[int]
    histories: Ids = stored_as("histories")  # by author

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self.histories = np.zeros((1, self.history_size, self.max_length), np.int32)

    @classmethod
    def list_vocabulary_tokens(cls, batch: Batch) -> list[Keys]:
        return split_words(batch, with_tags=True)

    @classmethod
    def fit_context(cls, posts: Documents, seed: int) -> tuple[Tensors, ContextReader]:
        rows = find_known(posts.vocabulary, split_words(posts.batch, with_tags=True))
        tokens = pad_tokens([*rows, rows[0][:0]], cls.max_length)  # the last row is empty
        indices = pl.DataFrame({"author": posts.authors}).with_row_index()
        earlier_posts = indices.select(
            pl.col("index").shift(lag, fill_value=len(rows)).over("author").alias(str(lag))
            for lag in range(cls.history_size, 0, -1)
        ).to_numpy()
        return {}, lambda batch_rows: tokens[earlier_posts[batch_rows]]

    def observe(self, posts: Batch) -> None:
        self.histories = ensure_capacity(self.histories, int(posts.authors.max()) + 1)
        rows = find_known(self._vocabularies[0], split_words(posts, with_tags=True))
        for author, tokens in zip(posts.authors, pad_tokens(rows, self.max_length), strict=True):
            self.histories[author] = np.vstack([self.histories[author, 1:], tokens])

    def get_context(self, drafts: Documents) -> np.ndarray:
        authors = drafts.batch.authors
        return self.histories[authors] * (authors != MISSING_ID)[:, None, None]


def pad_tokens(rows: Sequence[Ids], length: int) -> Ids:
    """Return the last `length` indices of each of `rows`, plus 1, padded on the right with 0."""
    tokens = np.zeros((len(rows), length), np.int32)
    for target, row in zip(tokens, rows, strict=True):
        target[: len(row)] = row[-length:] + 1
    return tokens


def trim_padding(tokens: Tensor) -> Tensor:
    """Remove the columns of `tokens` (..., L) that are padding in every row, but for the first."""
    return tokens[..., : max(1, int((tokens > 0).sum(-1).max()))]


def create_embedding(token_count: int) -> nn.Embedding:
    """Return small random embeddings, of which the one for padding is zero."""
    embedding = nn.Embedding(token_count, DIM, padding_idx=0)
    embedding.weight.data *= 0.1
    return embedding


def average_embeddings(embedding: nn.Embedding, tokens: Tensor) -> Tensor:
    """Return the mean embedding of `tokens` (..., L) without padding, shape (..., DIM)."""
    return embedding(tokens).sum(-2) / (tokens > 0).sum(-1, keepdim=True).clamp(min=1)


def attend(logits: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` (..., N, D) weighted by the softmax of `logits` (..., N).

    Only positions where `mask` is true count. The result is zero if there is none.
    """
    weights = logits.masked_fill(~mask, -1e9).softmax(-1) * mask
    return (weights[..., None] * values).sum(-2)


def _run_network(network: nn.Module, tokens: Ids, context: np.ndarray) -> Tensor:
    return network(trim_padding(torch.from_numpy(tokens)), torch.from_numpy(context))


def _train_network(
    network: nn.Module,
    forward: Callable[[np.ndarray], tuple[Tensor, Tensor]],
    post_count: int,
    seed: int,
) -> Tensors:
    """Minimize cross-entropy, and return the epoch with the best reciprocal rank on a holdout.

    `forward` maps post indices to their logits and labels, both of shape (B, T).
    """
    generator = np.random.default_rng(seed)
    holdout, rows = np.split(generator.permutation(post_count), [int(post_count * _HOLDOUT_SHARE)])
    holdout = holdout if len(holdout) else rows
    batch_size = min(max(len(rows) // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE, fused=True)
    best_score, best_epoch, best_tensors = -1.0, 0, {}
    for epoch in range(_MAX_EPOCHS):
        network.train()
        for batch in _split_rows(generator.permutation(rows), batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(*forward(batch)).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 5.0)
            optimizer.step()
        network.eval()
        with torch.no_grad():
            batches = _split_rows(holdout, _MAX_BATCH_SIZE)
            score = sum(_sum_reciprocal_ranks(*forward(batch)) for batch in batches)
        if score > best_score:
            best_score, best_epoch = score, epoch
            best_tensors = {key: it.numpy().copy() for key, it in network.state_dict().items()}
        elif epoch - best_epoch >= _EARLY_STOPPING_EPOCHS:
            break
    return best_tensors


def _split_rows(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, len(rows), size))


def _sum_reciprocal_ranks(logits: Tensor, labels: Tensor) -> float:
    rows, tags = labels.nonzero(as_tuple=True)
    return float((1 / (logits[rows] >= logits[rows, tags, None]).sum(-1)).sum())
