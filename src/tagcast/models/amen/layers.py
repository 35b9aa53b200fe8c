"""Torch layers and helpers that the modules of the network share."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional


class Perceptron(nn.Module):
    """Two linear layers, with `activation` after the first and tanh after the second (Eq. 6)."""

    def __init__(
        self, input_dim: int, output_dim: int, activation: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.first = nn.Linear(input_dim, output_dim)
        self.second = nn.Linear(output_dim, output_dim)
        self.activation = activation

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs`, shape (..., input_dim), to shape (..., output_dim)."""
        return self.second(self.activation(self.first(inputs))).tanh()


def create_embedding_table(row_count: int, embedding_dim: int) -> nn.Parameter:
    """Return a zero-initialized parameter of shape (row_count, embedding_dim)."""
    return nn.Parameter(torch.zeros(row_count, embedding_dim))


def lookup_embeddings(indices: NDArray[Any], table: Tensor) -> Tensor:
    """Return the rows of `table` at `indices`. Row 0, for unknown keys, gets no gradient."""
    return functional.embedding(to_device_tensor(indices, table), table, padding_idx=0)


def to_device_tensor(array: NDArray[Any], reference: Tensor) -> Tensor:
    """Convert `array` to a tensor on the device of `reference`, without a stream synchronization.

    CUDA stages pageable memory before the call returns, so the caller may then modify `array`.
    """
    tensor = torch.from_numpy(array)
    return tensor if reference.is_cpu else tensor.to(reference.device, non_blocking=True)


def select_rows(tensor: Tensor, indices: NDArray[Any]) -> Tensor:
    """Return `tensor[indices]`, with a backward pass that is faster than indexing's."""
    return tensor.index_select(0, to_device_tensor(indices, tensor))
