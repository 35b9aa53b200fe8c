"""The metrics of an experiment, and their table and plot. Field names are JSON keys."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from tagcast.evaluation.metrics import estimate_difference, estimate_hits_at_k

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class ResultRow(NamedTuple):
    """One metric of one variant, with its 95% interval."""

    measure: str
    model: str
    variant: str
    estimate: float
    low: float | None = None
    high: float | None = None
    # The paired difference from the reference variant.
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    published: float | str | None = None


class ExperimentResult(NamedTuple):
    title: str
    finding: str  # as published
    method: str
    rows: list[ResultRow]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-serializable data."""
        return self._asdict() | {"rows": [row._asdict() for row in self.rows]}

    def to_frame(self) -> pl.DataFrame:
        """Return the rows as a frame, in which `published` is text."""
        rows = [(*row[:-1], row.published and str(row.published)) for row in self.rows]
        types = [pl.String] * 3 + [pl.Float64] * 6 + [pl.String]
        return pl.DataFrame(rows, list(zip(ResultRow._fields, types, strict=True)), orient="row")

    def format_table(self) -> str:
        """Return the result as plain text."""
        lines = [self.title, f"Published: {self.finding}", f"Here: {self.method}", ""]
        columns = self._format_columns()
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        return "\n".join(lines + ["  ".join(line).rstrip() for line in zip(*padded, strict=True)])

    def format_latex(self) -> str:
        """Return the rows as a LaTeX `tabular` environment, which needs no package."""
        columns = self._format_columns()
        header, *rows = (
            " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"
            for cells in list(zip(*columns, strict=True)) or [()]
        )
        begin = rf"\begin{{tabular}}{{{'l' * len(columns)}}}"
        return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])

    def _format_columns(self) -> list[tuple[str, ...]]:
        """Return the header and the cells of each column that is not empty."""
        cells = [("measure", "model", "variant", "ours (95%)", "difference (95%)", "published")]
        for row in self.rows:
            estimate = _format_interval("", row.estimate, row.low, row.high)
            gain = _format_interval("+", row.gain, row.gain_low, row.gain_high)
            cells.append((*row[:3], estimate, gain, str(row.published or "")))
        return [column for column in zip(*cells, strict=True) if any(column[1:])]

    def save_plot(self, file: Path) -> None:
        """Write an image with one panel for each measure. Published values are crosses."""
        from matplotlib.figure import Figure

        measures = list(dict.fromkeys(row.measure for row in self.rows))
        figure = Figure((6.5 * len(measures), 4.5), layout="constrained")
        figure.suptitle(self.title)
        panels = figure.subplots(1, len(measures), squeeze=False)[0]
        for axes, measure in zip(panels, measures, strict=True):
            rows = [row for row in self.rows if row.measure == measure]
            for model in dict.fromkeys(row.model for row in rows):
                _plot_series(axes, model, [row for row in rows if row.model == model])
            axes.set_xlabel(measure, parse_math=False)
            axes.invert_yaxis()
            axes.grid(alpha=0.3)
            axes.legend()
        figure.savefig(file, dpi=120)


def compare_variants(
    measure: str,
    model: str,
    hits_by_variant: Mapping[str, pl.DataFrame],
    reference: pl.DataFrame | None,
    published: Mapping[str, float] | None = None,
) -> list[ResultRow]:
    """Return one row for each variant.

    Args:
        measure: The name of the metric.
        model: The name of the model.
        hits_by_variant: Outputs of `mark_hits`, all with the same rows in the same order.
        reference: The output of `mark_hits` from which differences are computed, if any.
        published: The paper's value for each variant that has one.
    """
    rows = []
    for variant, hits in hits_by_variant.items():
        gain: Sequence[float | None] = (None, None, None)
        if reference is not None and hits is not reference:
            paired = hits.with_columns(reference=reference["rank"])
            gain = estimate_difference(paired, "rank", "reference")
        values = (*estimate_hits_at_k(hits, "rank"), *gain, (published or {}).get(variant))
        rows.append(ResultRow._make((measure, model, variant, *values)))
    return rows


def mark_hits(pairs: pl.DataFrame, k: int, by_post: bool = False) -> pl.DataFrame:
    """Set `rank` to 1 where it is at most `k`, and to null elsewhere.

    With `by_post`, the result has one row for each post, which is a hit if any of its tags is.
    """
    if by_post:
        posts = pairs.group_by("post", "user", "created_at", maintain_order=True)
        pairs = posts.agg(pl.col("rank").min())
    return pairs.with_columns(rank=pl.when(pl.col("rank") <= k).then(1))


def _plot_series(axes: Any, model: str, rows: list[ResultRow]) -> None:
    variants = [row.variant for row in rows]
    (points,) = axes.plot([row.estimate for row in rows], variants, "o", label=model)
    color = points.get_color()
    for row in rows:
        if row.low is not None and row.high is not None:
            axes.plot([row.low, row.high], [row.variant] * 2, color=color)
    published = {row.variant: row.published for row in rows if isinstance(row.published, float)}
    if published:
        values = list(published.values())
        axes.plot(values, list(published), "x", color=color, label=f"{model}, published")


def _format_interval(sign: str, value: float | None, low: float | None, high: float | None) -> str:
    if value is None:
        return ""
    return f"{value:{sign}.3f}" + ("" if low is None else f" ({low:{sign}.3f} to {high:{sign}.3f})")
