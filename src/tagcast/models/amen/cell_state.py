"""The paper's memory matrix of every author: N cells of dimension D."""

import numpy as np

from tagcast.models.amen.settings import AmenSettings
from tagcast.models.kernels.arrays import Offsets, Scores, ensure_capacity
from tagcast.models.serialization import ArrayState, stored_as

MIN_DIVISOR = 1e-6  # the lower bound of the divisor of K (Eq. 7)


class CellState(ArrayState):
    """Indexed by author id. The last row stays zero, and serves unknown authors (id -1)."""

    cells: Scores = stored_as("cells")
    write_weights: Scores = stored_as("write_weights")
    write_counts: Offsets = stored_as("write_counts")

    def __init__(self, settings: AmenSettings) -> None:
        self.cells = np.zeros((1, settings.cells, settings.cell_width), np.float32)  # M
        self.write_weights = np.zeros((1, settings.cells), np.float32)  # the last ω
        self.write_counts = np.zeros(1, np.int64)

    def reserve_rows(self, author_count: int) -> None:
        """Grow the arrays to hold `author_count` authors and the zero row."""
        self.cells = ensure_capacity(self.cells, author_count + 1)
        self.write_weights = ensure_capacity(self.write_weights, author_count + 1)
        self.write_counts = ensure_capacity(self.write_counts, author_count + 1)
