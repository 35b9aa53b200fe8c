"""The `gate:` and `releases:` sections of `params.yaml`."""

from pydantic import Field

from tagcast.settings import Settings


class GateSettings(Settings):
    """The thresholds of the release gate. Margins are differences in Hits@5."""

    # The non-inferiority margin: the lower bound of candidate minus champion must exceed -margin.
    margin: float = Field(default=0.01, ge=0, le=1)
    min_pairs: int = Field(default=200, ge=1)
    # A single model or a slice fails if the upper bound of its difference is below -slice_margin.
    slice_margin: float = Field(default=0.03, ge=0, le=1)
    min_slice_pairs: int = Field(default=100, ge=1)
    # After this many consecutive undecided periods, a nonnegative point estimate is sufficient.
    patience: int = Field(default=4, ge=1)
    # The share of new data that the same code and parameters need to be evaluated again.
    new_share: float = Field(default=0.25, gt=0, le=1)


class ReleaseSettings(Settings):
    """The registry name and the retention of releases."""

    # The name of the MLflow experiment and registered model.
    name: str = Field(default="tagcast", pattern=r"^[A-Za-z0-9_-]{1,64}$")
    # The number of runs and releases retained, besides the champion and the previous release.
    keep: int = Field(default=8, ge=0)
