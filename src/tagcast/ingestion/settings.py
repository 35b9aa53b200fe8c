"""The `validation` section of `params.yaml`."""

from pydantic import Field

from tagcast.settings import Settings


class ValidationSettings(Settings):
    """The thresholds at which a row is quarantined and a batch is held."""

    # Four times X's longest post.
    max_text_length: int = Field(default=100_000, ge=1)
    # Bad rows, or rows that reuse another post's id, hold a batch when they reach both limits.
    bad_rows: int = Field(default=20, ge=1)
    bad_share: float = Field(default=0.2, gt=0, le=1)
    # Near-identical posts hold a batch when they reach both limits in one calendar week.
    flood_posts: int = Field(default=500, ge=2)
    flood_share: float = Field(default=0.05, gt=0, le=1)
    # A week is missing its hashtags when it has under `tagged_ratio` of the tagged posts that the
    # eight previous weeks predict, and at least `expected_tagged` were expected.
    tagged_ratio: float = Field(default=0.25, ge=0, le=1)
    expected_tagged: int = Field(default=50, ge=1)
    # A week with this many times the usual volume, or this many times less, causes a warning.
    volume_factor: float = Field(default=6, gt=1)
