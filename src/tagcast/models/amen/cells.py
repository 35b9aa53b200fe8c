"""The paper's memory matrix in torch: batched writes and reads (section 2.2).

Shapes: B authors or drafts, W writes, N cells of dimension D.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tagcast.jit import jit_entry
from tagcast.models.amen.cell_state import MIN_DIVISOR, CellState
from tagcast.models.amen.layers import (
    Perceptron,
    create_embedding_table,
    lookup_embeddings,
    select_rows,
    to_device_tensor,
)
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.kernels.arrays import Ids, Offsets


class CellBatch(NamedTuple):
    """The rows of a `CellState` that one batch uses, as tensors."""

    cells: Tensor  # M, shape (B, N, D)
    write_weights: Tensor  # ω of the last write, shape (B, N)
    write_counts: Offsets  # shape (B,)

    @classmethod
    def from_state(cls, state: CellState, authors: Ids, reference: Tensor) -> "CellBatch":
        """Copy the rows of `authors` to the device of `reference`."""
        return cls(
            to_device_tensor(state.cells[authors], reference),
            to_device_tensor(state.write_weights[authors], reference),
            state.write_counts[authors],
        )

    def copy_to_state(self, state: CellState, authors: Ids) -> None:
        """Store the tensors, detached, in the rows of `authors`."""
        state.cells[authors] = self.cells.numpy(force=True)
        state.write_weights[authors] = self.write_weights.numpy(force=True)
        state.write_counts[authors] = self.write_counts


def compute_similarity(query: Tensor, cells: Tensor, kind: str) -> Tensor:
    """Return K of Eq. 7, shape (B, N). A zero vector has a similarity of 0.

    Args:
        query: Shape (B, D).
        cells: Shape (B, N, D).
        kind: The value of `amen.similarity`.
    """
    divisor = torch.linalg.vector_norm(query, dim=-1, keepdim=True)
    if kind == "squared_norm":
        divisor = divisor * divisor
    elif kind == "cosine":
        divisor = divisor * torch.linalg.vector_norm(cells, dim=-1)
    return (cells * query.unsqueeze(1)).sum(-1) / divisor.clamp_min(MIN_DIVISOR)


class MemoryGate(nn.Module):
    """The per-author gate on writes and reads (Eq. 10 and 16)."""

    def __init__(self, cell_count: int, author_count: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(2 * cell_count))
        self.authors = create_embedding_table(author_count, 2 * cell_count)

    def get_weights(self, author_indices: Ids) -> Tensor:
        """Return the shared weights plus each author's offset, shape (B, 2N)."""
        return self.shared + lookup_embeddings(author_indices, self.authors)

    def forward(self, similarities: Tensor, gate_weights: Tensor) -> Tensor:
        """Return gate values in (0, 1), shape (B, 1).

        Args:
            similarities: Similarity of the query to each cell, shape (B, N).
            gate_weights: Output of `get_weights`, shape (B, 2N).
        """
        sorted_similarities = similarities.sort(-1).values
        deviations = sorted_similarities - sorted_similarities.mean(-1, keepdim=True)
        features = torch.cat([sorted_similarities, deviations * deviations], -1)
        return (features * gate_weights).sum(-1, keepdim=True).sigmoid()


class CellWriter(nn.Module):
    """Writes posts to their authors' cells (Eq. 6-12)."""

    def __init__(self, settings: AmenSettings, author_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.key = Perceptron(settings.write_input_dim, settings.cell_width, torch.sigmoid)
        self.erase = nn.Linear(settings.write_input_dim, settings.cell_width)
        self.add = nn.Linear(settings.write_input_dim, settings.cell_width)
        self.address = nn.Linear(2 * settings.cells, settings.cells)
        self.gate = MemoryGate(settings.cells, author_count)

    def forward(
        self, batch: CellBatch, write_rows: Offsets, author_indices: Ids, inputs: Tensor
    ) -> tuple[CellBatch, Tensor, Offsets]:
        """Apply the writes in order. Step t applies the t-th write of all authors in parallel.

        Args:
            batch: The cells before the writes. Every row must receive at least one write.
            write_rows: The row of `batch` that each write modifies, shape (W,).
            author_indices: Vocabulary index of each row's author, shape (B,).
            inputs: x ⊕ h of each write, shape (W, write_input_dim).

        Returns:
            The cells after the writes; a snapshot of the cells before each write, shape
            (W, N, D), in execution order; and the index of each write's snapshot, shape (W,).
        """
        settings = self.settings
        row_order, write_order, step_sizes, steps, counts = _schedule_writes(
            write_rows, len(batch.write_counts)
        )
        sequence_numbers = (batch.write_counts[write_rows] + steps)[write_order]
        # An author's first N writes each overwrite one cell; with memory="latest", all writes do.
        overwrites = (sequence_numbers < settings.cells) | (settings.memory == "latest")
        one_hot = sequence_numbers[:, None] % settings.cells == np.arange(settings.cells)
        inputs = select_rows(inputs, write_order)
        overwrite_mask = to_device_tensor(overwrites[:, None], inputs)
        erase = self.erase(inputs).sigmoid().masked_fill(overwrite_mask, 1)  # Eq. 11
        add = self.add(inputs).tanh()
        operands = (
            self.key(inputs),  # Eq. 6
            erase,
            add * erase if settings.bounded_cells else add,
            self.gate.get_weights(author_indices[write_rows[write_order]]),
            overwrite_mask,
            to_device_tensor((one_hot & overwrites[:, None]).astype(np.float32), inputs),
        )
        rows = to_device_tensor(row_order, inputs)
        cells, write_weights = batch.cells[rows], batch.write_weights[rows]
        snapshots, finished = [], []
        split_operands = (operand.split_with_sizes(step_sizes.tolist()) for operand in operands)
        for step_operands in zip(*split_operands, strict=True):
            active_count = len(step_operands[0])
            if active_count < len(cells):
                finished.append((cells[active_count:], write_weights[active_count:]))
                cells, write_weights = cells[:active_count], write_weights[:active_count]
            snapshots.append(cells)
            cells, write_weights = self._apply_write(cells, write_weights, *step_operands)
        if finished:
            inverse_order = rows.argsort()
            cells, write_weights = (
                torch.cat(parts)[inverse_order]
                for parts in zip((cells, write_weights), *finished[::-1], strict=True)
            )
        updated = CellBatch(cells, write_weights, batch.write_counts + counts)
        return updated, torch.cat(snapshots), write_order.argsort()

    def _apply_write(
        self,
        cells: Tensor,
        previous_weights: Tensor,
        key: Tensor,
        erase: Tensor,
        add: Tensor,
        gate_weights: Tensor,
        overwrite_mask: Tensor,
        one_hot: Tensor,
    ) -> tuple[Tensor, Tensor]:
        similarities = compute_similarity(key, cells, self.settings.similarity)  # Eq. 7
        address_inputs = torch.cat([previous_weights, similarities.softmax(-1)], -1)  # Eq. 8
        strength = weights = self.address(address_inputs).softmax(-1)  # Eq. 9
        if self.settings.write_gate:
            strength = weights * self.gate(similarities, gate_weights)  # Eq. 10
        strength = torch.where(overwrite_mask, one_hot, strength).unsqueeze(-1)
        cells = cells + strength * (add.unsqueeze(1) - cells * erase.unsqueeze(1))  # Eq. 12
        return cells, torch.where(overwrite_mask, one_hot, weights)


class CellReader(nn.Module):
    """Reads an author's cells by attention (Eq. 13-17)."""

    def __init__(self, settings: AmenSettings, author_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.query = Perceptron(settings.content_dim, settings.cell_width, torch.relu)
        self.key = Perceptron(settings.cell_width, settings.cell_width, torch.relu)
        self.gate = MemoryGate(settings.cells, author_count)

    def forward(
        self, content: Tensor, cells: Tensor, write_counts: Offsets, author_indices: Ids
    ) -> Tensor:
        """Return the gated read vector r of each draft, shape (B, D).

        An empty cell gets no attention, and enters the gate with a similarity of 0.

        Args:
            content: The content vector x of each draft, shape (B, content_dim).
            cells: The cells of each draft's author, shape (B, N, D).
            write_counts: The number of writes that those cells have received, shape (B,).
            author_indices: Vocabulary index of each draft's author, shape (B,).
        """
        settings, keys = self.settings, self.key(cells)  # Eq. 13
        logits = similarities = compute_similarity(self.query(content), keys, settings.similarity)
        if write_counts.min() < settings.cells:
            is_empty = to_device_tensor(np.arange(settings.cells) >= write_counts[:, None], content)
            similarities = similarities.masked_fill(is_empty, 0)
            logits = logits.masked_fill(is_empty, -1e9)
        weights = logits.softmax(-1)  # Eq. 15
        if settings.out_of_memory_gate:  # Eq. 16
            weights = weights * self.gate(similarities, self.gate.get_weights(author_indices))
        return (weights.unsqueeze(1) @ cells).squeeze(1)  # Eq. 17


@jit_entry
def _schedule_writes(
    write_rows: Offsets, row_count: int
) -> tuple[Offsets, Offsets, Offsets, Offsets, Offsets]:
    """Group writes into steps, with rows sorted by descending write count.

    The rows that are active in a step are then a prefix of the sorted rows.

    Returns:
        The sorted rows, the writes in execution order, the number of writes in each step, the
        step of each write, and the number of writes of each row.
    """
    counts, steps = np.zeros(row_count, np.int64), np.empty(len(write_rows), np.int64)
    for write, row in enumerate(write_rows):
        steps[write] = counts[row]
        counts[row] += 1
    step_sizes = np.bincount(steps)
    step_starts = np.cumsum(step_sizes) - step_sizes
    # Counting sort: `step_sizes[n]` rows have more than n writes.
    row_order, row_ranks = np.empty(row_count, np.int64), np.empty(row_count, np.int64)
    bucket_ends = step_sizes.copy()
    for row in range(row_count - 1, -1, -1):
        bucket_ends[counts[row] - 1] -= 1
        row_ranks[row] = bucket_ends[counts[row] - 1]
        row_order[row_ranks[row]] = row
    write_order = np.empty(len(write_rows), np.int64)
    for write, row in enumerate(write_rows):
        write_order[step_starts[steps[write]] + row_ranks[row]] = write
    return row_order, write_order, step_sizes, steps, counts
