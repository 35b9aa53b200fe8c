"""Builds the JSON chart specifications that static/charts.js draws."""

from collections.abc import Sequence
from datetime import date
from typing import Any, Literal

Chart = dict[str, Any]
Series = dict[str, Any]
Values = Sequence[float | None]


def create_chart(
    kind: Literal["lines", "bars"],
    series: list[Series],
    markers: Sequence[tuple[date, str]] = (),
    is_percentage: bool = False,
) -> Chart | None:
    """Return a chart specification, or None if no series has a value.

    Args:
        kind: Line chart or stacked bar chart.
        series: Outputs of `create_series`. Series without values are omitted.
        markers: Time and version label of each release, drawn as vertical lines.
        is_percentage: Whether to format values in [0, 1] as percentages.
    """
    series = [item for item in series if any(value is not None for value in item["y"])]
    if not series:
        return None
    return {
        "kind": kind,
        "series": series,
        "markers": [{"x": time.isoformat(), "label": label} for time, label in markers],
        "isPercentage": is_percentage,
    }


def create_series(
    name: str,
    color_index: int,
    times: Sequence[date],
    values: Values,
    interval: tuple[Values, Values] | None = None,
    is_dashed: bool = False,
) -> Series:
    """Return the specification of one series.

    Args:
        name: Legend label.
        color_index: Selects the CSS property `--series-N`: 1 to 6, or 0 for gray.
        times: x coordinates.
        values: y coordinates, one for each of `times`. None leaves a gap.
        interval: Lower and upper confidence bounds, one for each of `times`.
        is_dashed: Whether to draw a dashed line.
    """
    return {
        "name": name,
        "colorIndex": color_index,
        "x": [time.isoformat() for time in times],
        "y": values,
        "interval": interval,
        "isDashed": is_dashed,
    }
