"""The paper's memory matrix at inference: sequential writes and reads (section 2.2).

Shapes: B drafts, N cells of dimension D.
"""

from typing import NamedTuple

import numpy as np

from tagcast.jit import jit_entry, jit_internal
from tagcast.models.amen.cell_state import MIN_DIVISOR, CellState
from tagcast.models.amen.inference.layers import WeightReader, relu, sigmoid
from tagcast.models.amen.settings import AmenSettings
from tagcast.models.batch import Batch
from tagcast.models.kernels.arrays import Ids, Offsets, Scores, ensure_capacity
from tagcast.models.serialization import ArrayState, stored_as

# The exponents of the query's norm and of the cell's norm in the divisor of K.
_NORM_EXPONENTS = {"squared_norm": (2.0, 0.0), "norm": (1.0, 0.0), "cosine": (1.0, 1.0)}


class ReadResult(NamedTuple):
    vectors: Scores  # r, shape (B, D)
    attention: Scores  # ω, shape (B, N)
    gate_values: Scores  # g, shape (B,)


class CellMemory(ArrayState):
    """Every author's cells, with the forward passes of `CellWriter` and `CellReader`."""

    state: CellState = stored_as("state")
    keys: Scores = stored_as("keys")

    def __init__(self, settings: AmenSettings, reader: WeightReader) -> None:
        input_dim, cell_dim = settings.write_input_dim, settings.cell_width
        self._settings, self._authors = settings, reader.vocabularies.authors
        self._write_key = reader.read_perceptron("writer.key", input_dim, cell_dim, sigmoid)
        self._erase = reader.read_dense("writer.erase", input_dim, cell_dim)
        self._add = reader.read_dense("writer.add", input_dim, cell_dim)
        self._address = reader.read_dense("writer.address", 2 * settings.cells, settings.cells)
        self._query = reader.read_perceptron("reader.query", settings.content_dim, cell_dim, relu)
        self._read_key = reader.read_perceptron("reader.key", cell_dim, cell_dim, relu)
        self._write_gate_weights, self._read_gate_weights = (
            reader.read_array(f"{name}.gate.authors", len(self._authors), 2 * settings.cells)
            + reader.read_array(f"{name}.gate.shared", 2 * settings.cells)
            for name in ("writer", "reader")
        )
        self._output = reader.read_dense("from_memory", cell_dim, settings.tag_width, False)
        self.state = CellState(settings)
        self.keys = np.zeros_like(self.state.cells)  # M' of Eq. 13, updated on write

    def write(self, posts: Batch, content: Scores, tag_vectors: Scores) -> None:
        """Write `posts` to their authors' cells, in order (Eq. 6-12).

        Args:
            posts: Posts with at least one tag each.
            content: x of each post, shape (post_count, content_dim).
            tag_vectors: h of every known tag, indexed by tag id.
        """
        settings, state = self._settings, self.state
        state.reserve_rows(int(posts.authors.max()) + 1)
        self.keys = ensure_capacity(self.keys, len(state.cells))
        inputs, write_posts = self._create_write_inputs(posts, content, tag_vectors)
        author_indices = self._authors.get_indices(posts.author_keys)[write_posts]
        _write_cells(
            state.cells,
            state.write_weights,
            state.write_counts,
            posts.authors[write_posts],
            self._write_key(inputs),  # Eq. 6
            sigmoid(self._erase(inputs)),  # Eq. 11
            np.tanh(self._add(inputs)),
            *self._address,
            self._write_gate_weights.take(author_indices, 0),
            settings.write_gate,
            settings.bounded_cells,
            settings.memory == "latest",
            _NORM_EXPONENTS[settings.similarity],
        )
        authors = list(set(posts.authors.tolist()))
        cells = state.cells.take(authors, 0)
        self.keys[authors] = self._read_key(cells.reshape(-1, cells.shape[-1])).reshape(cells.shape)

    def read(self, drafts: Batch, content: Scores) -> ReadResult:
        """Read each draft's author's cells with `content`, shape (B, content_dim) (Eq. 13-17)."""
        return ReadResult(
            *_read_cells(
                self.state.cells,
                self.keys,
                self.state.write_counts,
                drafts.authors,
                self._query(content),
                self._read_gate_weights.take(self._authors.get_indices(drafts.author_keys), 0),
                self._settings.out_of_memory_gate,
                _NORM_EXPONENTS[self._settings.similarity],
            )
        )

    def project_to_tags(self, vectors: Scores) -> Scores:
        """Map cells or read vectors, shape (B, D), to the tag space, shape (B, tag_width)."""
        return self._output(vectors)

    def _create_write_inputs(
        self, posts: Batch, content: Scores, tag_vectors: Scores
    ) -> tuple[Scores, Offsets]:
        """Return x ⊕ h for each write, and the index of each write's post."""
        offsets, write_posts = posts.tag_offsets, np.arange(len(content))
        if self._settings.written_tags != "vectors":
            return content, write_posts
        vectors, tag_counts = tag_vectors.take(posts.tags, 0), offsets[1:] - offsets[:-1]
        if self._settings.write_each_tag:
            write_posts = write_posts.repeat(tag_counts)
            content = content[write_posts]
        elif len(vectors) > len(content):
            vectors = np.add.reduceat(vectors, offsets[:-1])
            vectors /= tag_counts[:, None]
        return np.concatenate([content, vectors], 1), write_posts


@jit_entry
def _write_cells(
    cells: Scores,
    write_weights: Scores,
    write_counts: Offsets,
    authors: Ids,
    keys: Scores,
    erase: Scores,
    add: Scores,
    address_weights: Scores,
    address_bias: Scores,
    gate_weights: Scores,
    has_gate: bool,
    is_bounded: bool,
    always_overwrites: bool,
    exponents: tuple[float, float],
) -> None:
    cell_count, cell_dim = cells.shape[1:]
    similarities, previous = np.empty(cell_count, np.float32), np.empty(cell_count, np.float32)
    for write, author in enumerate(authors):
        weights, sequence_number = write_weights[author], write_counts[author]
        write_counts[author] += 1
        if sequence_number < cell_count or always_overwrites:
            for cell in range(cell_count):
                weights[cell] = cell == sequence_number % cell_count
            for j in range(cell_dim):
                cells[author, sequence_number % cell_count, j] = add[write, j]
            continue
        for cell in range(cell_count):  # Eq. 7
            similarities[cell] = _compute_similarity(keys[write], cells[author, cell], exponents)
            previous[cell] = weights[cell]
        gate = _compute_gate(similarities, gate_weights[write]) if has_gate else 1.0  # Eq. 10
        _apply_softmax(similarities)  # Eq. 8
        for cell in range(cell_count):
            weights[cell] = address_bias[cell]
            for other in range(cell_count):
                weights[cell] += previous[other] * address_weights[other, cell]
                weights[cell] += similarities[other] * address_weights[cell_count + other, cell]
        _apply_softmax(weights)  # Eq. 9
        for cell in range(cell_count):
            strength, values = np.float32(gate * weights[cell]), cells[author, cell]
            for j in range(cell_dim):
                added = add[write, j] * erase[write, j] if is_bounded else add[write, j]
                values[j] += strength * (added - values[j] * erase[write, j])  # Eq. 12


@jit_entry
def _read_cells(
    cells: Scores,
    keys: Scores,
    write_counts: Offsets,
    authors: Ids,
    queries: Scores,
    gate_weights: Scores,
    has_gate: bool,
    exponents: tuple[float, float],
) -> tuple[Scores, Scores, Scores]:
    """An empty cell gets no attention, and enters the gate with a similarity of 0."""
    cell_count, cell_dim = cells.shape[1:]
    vectors = np.zeros((len(authors), cell_dim), np.float32)
    attention = np.zeros((len(authors), cell_count), np.float32)
    gates = np.zeros(len(authors), np.float32)
    for draft, author in enumerate(authors):
        weights, filled_count = attention[draft], min(write_counts[author], cell_count)
        for cell in range(filled_count):  # Eq. 14
            weights[cell] = _compute_similarity(queries[draft], keys[author, cell], exponents)
        gates[draft] = _compute_gate(weights, gate_weights[draft]) if has_gate else 1.0  # Eq. 16
        _apply_softmax(weights[:filled_count])  # Eq. 15
        for cell in range(filled_count):
            for j in range(cell_dim):
                vectors[draft, j] += gates[draft] * weights[cell] * cells[author, cell, j]  # Eq. 17
    return vectors, attention, gates


@jit_internal
def _compute_similarity(query: Scores, cell: Scores, exponents: tuple[float, float]) -> float:
    product = query_square = cell_square = np.float32(0)
    for j in range(len(query)):
        product += query[j] * cell[j]
        query_square += query[j] * query[j]
        cell_square += cell[j] * cell[j]
    divisor = np.sqrt(query_square ** exponents[0] * cell_square ** exponents[1])
    return float(product) / max(divisor, MIN_DIVISOR)


@jit_internal
def _compute_gate(similarities: Scores, gate_weights: Scores) -> float:
    """Eq. 10 and 16. A similarity is multiplied by the weights at its rank in sorted order."""
    mean = logit = 0.0
    for value in similarities:
        mean += value / len(similarities)
    for cell, value in enumerate(similarities):
        rank = 0
        for other in range(len(similarities)):
            rank += similarities[other] < value or (similarities[other] == value and other < cell)
        deviation_weight = gate_weights[len(similarities) + rank]
        logit += gate_weights[rank] * value + deviation_weight * (value - mean) ** 2
    return 1 / (1 + np.exp(-logit))


@jit_internal
def _apply_softmax(values: Scores) -> None:
    maximum, total = -np.inf, 0.0
    for value in values:
        maximum = max(maximum, value)
    for index in range(len(values)):
        values[index] = np.exp(values[index] - maximum)
        total += values[index]
    for index in range(len(values)):
        values[index] /= total
