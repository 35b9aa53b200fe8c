"""The display name of each tag."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from tagcast.models.kernels.arrays import Mask
from tagcast.text.hashtags import normalize_prefix

_COUNTS = pl.Schema({"spelling": pl.String, "count": pl.Int64})


class Spellings:
    """Displays each tag in its most frequent spelling; on a tie, the first to reach the count."""

    def __init__(self) -> None:
        self.display_names: list[str] = []  # by tag id
        self._loaded_counts = _COUNTS.to_frame()
        self._prefix_keys = pl.Series(dtype=pl.String)

    @cached_property
    def _counts(self) -> dict[str, int]:
        """Built on first use: it is large, and suggesting does not need it."""
        return dict(self._loaded_counts.iter_rows())

    def add(self, tags: Iterable[int], spellings: Iterable[str]) -> None:
        """Count one occurrence of each of `tags`, written as in `spellings`."""
        names, counts = self.display_names, self._counts
        for tag, spelling in zip(tags, spellings, strict=True):
            counts[spelling] = counts.get(spelling, 0) + 1
            if tag == len(names):
                names.append(spelling)
            elif counts[spelling] > counts[names[tag]]:
                names[tag] = spelling

    def match_prefix(self, prefix: str) -> Mask:
        """Return a mask, by tag id, of the tags that start with `prefix`."""
        if new_names := self.display_names[len(self._prefix_keys) :]:
            new_keys = pl.Series([normalize_prefix(name) for name in new_names])
            self._prefix_keys = pl.concat([self._prefix_keys, new_keys], rechunk=True)
        key = (
            normalize_prefix(prefix).encode(errors="replace").decode()
        )  # Polars rejects surrogates
        return np.array(self._prefix_keys.str.starts_with(key), dtype=np.bool_)

    def save(self, directory: Path) -> None:
        """Write two Parquet files to `directory`."""
        names = pl.DataFrame({"spelling": self.display_names}, {"spelling": pl.String})
        names.write_parquet(directory / "display_names.parquet")
        counts = {"spelling": list(self._counts), "count": list(self._counts.values())}
        pl.DataFrame(counts, _COUNTS).write_parquet(directory / "spellings.parquet")

    def load(self, directory: Path) -> None:
        """Read what `save` wrote to `directory`."""
        names = pl.read_parquet(directory / "display_names.parquet", glob=False)
        self.display_names = names["spelling"].to_list()
        self._loaded_counts = pl.read_parquet(directory / "spellings.parquet", glob=False)
