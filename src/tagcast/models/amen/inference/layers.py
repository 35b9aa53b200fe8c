"""Dense layers for small batches, and shape-checked access to stored weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tagcast.errors import TagcastError
from tagcast.jit import jit_entry
from tagcast.models.amen.inputs import Vocabularies
from tagcast.models.kernels.arrays import Scores
from tagcast.models.weights import Tensors

ArrayFunction = Callable[[Scores], Scores]

_ROW_BLOCK_SIZE = 16


class DenseLayer(NamedTuple):
    weights: Scores  # (input_dim, output_dim)
    bias: Scores

    def __call__(self, inputs: Scores) -> Scores:
        return _apply_affine(inputs, self.weights, self.bias)


class WeightReader:
    """Reads weights by name. Compiled code has no bounds checks, so every shape is checked here."""

    def __init__(self, tensors: Tensors) -> None:
        for name, array in tensors.items():
            if not np.isfinite(array).all():
                raise TagcastError(f"AMEN's weights are invalid: {name} has a non-finite value")
        self._tensors = tensors
        self.vocabularies = Vocabularies.from_tensors(tensors)

    def read_array(self, name: str, *shape: int) -> Scores:
        """Return the tensor `name`, or raise a TagcastError unless it has this `shape`."""
        array = self._tensors.get(name)
        if array is None or array.shape != shape:
            actual = "is missing" if array is None else f"has shape {array.shape}"
            raise TagcastError(
                f"AMEN's weights do not match its settings: {name} {actual}, expected {shape}"
            )
        return np.asarray(array, np.float32)

    def read_dense(
        self, name: str, input_dim: int, output_dim: int, has_bias: bool = True
    ) -> DenseLayer:
        """Return the `nn.Linear` that was stored as `name`."""
        weights = self.read_array(f"{name}.weight", output_dim, input_dim).T.copy()
        if not has_bias:
            return DenseLayer(weights, np.zeros(output_dim, np.float32))
        return DenseLayer(weights, self.read_array(f"{name}.bias", output_dim).copy())

    def read_perceptron(
        self, name: str, input_dim: int, output_dim: int, activation: ArrayFunction
    ) -> ArrayFunction:
        """Return the `Perceptron` that was stored as `name` (Eq. 6 and 13)."""
        first = self.read_dense(f"{name}.first", input_dim, output_dim)
        second = self.read_dense(f"{name}.second", output_dim, output_dim)
        return lambda inputs: np.tanh(second(activation(first(inputs))))


def relu(values: Scores) -> Scores:
    """Return max(`values`, 0), element-wise."""
    return np.maximum(values, 0)


def sigmoid(values: Scores) -> Scores:
    """Return the logistic function of `values`, computed with tanh, which cannot overflow."""
    return np.tanh(values * 0.5) * 0.5 + 0.5


@jit_entry
def _apply_affine(inputs: Scores, weights: Scores, bias: Scores) -> Scores:
    """Return `inputs @ weights + bias`. BLAS would start threads, which stall a loaded server."""
    outputs = np.empty((len(inputs), len(bias)), np.float32)
    output_dim, unrolled_end = len(bias), len(weights) // 4 * 4
    for start in range(0, len(inputs), _ROW_BLOCK_SIZE):
        end = min(start + _ROW_BLOCK_SIZE, len(inputs))
        for row in range(start, end):
            for j in range(output_dim):
                outputs[row, j] = bias[j]
        for i in range(0, unrolled_end, 4):
            for row in range(start, end):
                a, b = inputs[row, i], inputs[row, i + 1]
                c, d = inputs[row, i + 2], inputs[row, i + 3]
                for j in range(output_dim):
                    outputs[row, j] += (a * weights[i, j] + b * weights[i + 1, j]) + (
                        c * weights[i + 2, j] + d * weights[i + 3, j]
                    )
        for i in range(unrolled_end, len(weights)):
            for row in range(start, end):
                a = inputs[row, i]
                for j in range(output_dim):
                    outputs[row, j] += a * weights[i, j]
    return outputs
