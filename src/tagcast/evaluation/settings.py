"""The `windows:` section of `params.yaml`."""

from pydantic import Field

from tagcast.settings import Settings


class WindowSettings(Settings):
    """The sizes of the test (gate) and validation (tuning) splits, in (post, tag) pairs."""

    gate_pairs: int = Field(default=3000, ge=1)
    tuning_pairs: int = Field(default=6000, ge=1)
    # On small data, each of the two splits shrinks to this share of all pairs.
    max_share: float = Field(default=0.15, gt=0, le=0.4)
