"""Saves model state as NumPy files, under names that each class declares."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A large array with fewer nonzero values than this share, such as a small workspace's hash
# table, is saved as indices and values.
_MAX_SPARSE_SHARE, _MIN_SPARSE_BYTES = 0.15, 1 << 18
_SAMPLE_ROW_COUNT = 4_096  # enough to recognize most dense arrays


@dataclass(frozen=True)
class _StoredName:
    name: str


def stored_as(name: str) -> Any:
    """Declare, in the body of an `ArrayState`, that an attribute is saved under `name`.

    The attribute holds an array, an `ArrayState`, a list or dict of `ArrayState`, or None.
    """
    return _StoredName(name)


class ArrayState:
    """State whose attributes declared with `stored_as` can be saved and loaded."""

    def save(self, directory: Path) -> None:
        """Write one file for each array to `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        arrays = list(self._iter_arrays(""))
        for owner in {owner for owner, _, _ in arrays}:
            owner.compact()
        for owner, attribute, name in arrays:
            _save_array(getattr(owner, attribute), directory / name)

    def load(self, directory: Path) -> None:
        """Map the files in `directory` copy-on-write, so that processes share the pages."""
        for owner, attribute, name in list(self._iter_arrays("")):
            setattr(owner, attribute, _load_array(directory / name))

    def compact(self) -> None:
        """Release unused capacity. `save` calls this first."""

    def get_layout(self) -> dict[str, str]:
        """Return the dtype and row shape of each array, by its stored name."""
        arrays = {name: getattr(owner, key) for owner, key, name in self._iter_arrays("")}
        return {name: f"{array.dtype} {array.shape[1:]}" for name, array in arrays.items()}

    def _iter_arrays(self, prefix: str) -> Iterator[tuple["ArrayState", str, str]]:
        for attribute, value in vars(self).items():
            declaration = getattr(type(self), attribute, None)
            if not isinstance(declaration, _StoredName) or value is None:
                continue
            name = prefix + declaration.name
            if isinstance(value, np.ndarray):
                yield self, attribute, name
            elif isinstance(value, ArrayState):
                yield from value._iter_arrays(f"{name}.")
            elif value is not None:
                for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                    yield from part._iter_arrays(f"{name}.{key}.")


def _save_array(array: NDArray[Any], stem: Path) -> None:
    if (
        array.nbytes >= _MIN_SPARSE_BYTES
        and np.count_nonzero(array[:_SAMPLE_ROW_COUNT]) < 0.5 * array[:_SAMPLE_ROW_COUNT].size
        and np.count_nonzero(array) < _MAX_SPARSE_SHARE * array.size
    ):
        indices = np.flatnonzero(array).astype(np.min_scalar_type(array.size))
        np.savez(f"{stem}.npz", shape=array.shape, indices=indices, values=array.flat[indices])
    else:
        np.save(f"{stem}.npy", array, allow_pickle=False)


def _load_array(stem: Path) -> NDArray[Any]:
    if not Path(f"{stem}.npz").exists():
        return np.asarray(np.load(f"{stem}.npy", mmap_mode="c", allow_pickle=False))
    with np.load(f"{stem}.npz", allow_pickle=False) as sparse:
        values = sparse["values"]
        array = np.zeros(sparse["shape"], values.dtype)
        array.flat[sparse["indices"]] = values
    return array
