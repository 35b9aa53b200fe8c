"""Runs expectations with Great Expectations, on frames of numbers that contain no text or name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from tagcast.storage.batches import CheckOutcome, ValidationCheck

if TYPE_CHECKING:
    from great_expectations.core import ExpectationSuiteValidationResult

BETWEEN = "ExpectColumnValuesToBeBetween"
_SUITE_NAME = "tagcast"


@dataclass(frozen=True)
class ExpectationSpec:
    """One expectation, described without importing Great Expectations.

    Attributes:
        class_name: A class in `great_expectations.expectations`, which receives `arguments`.
        failure_template: A format string over `count`, the number of unexpected rows, and the
            columns of the first unexpected row.
    """

    name: str
    class_name: str
    arguments: dict[str, Any]
    description: str
    failure_template: str
    warn_only: bool = False


@dataclass(frozen=True)
class DataDocsPage:
    """The page to write for a suite.

    Attributes:
        counts: Labels and counts that describe the validated posts.
        has_row_per_post: False if the validated frame contains aggregates. The page then omits
            Great Expectations' row counts, which a reader would take for counts of posts.
    """

    file: Path
    counts: dict[str, int]
    has_row_per_post: bool


def run_suite(
    frame: pl.DataFrame, expectations: Sequence[ExpectationSpec], page: DataDocsPage | None
) -> list[ValidationCheck]:
    """Validate `frame`, write `page` if given, and return one check for each expectation."""
    suite_result = _validate_frame(frame, expectations)
    results = {result.expectation_config.meta["name"]: result for result in suite_result.results}  # type: ignore[union-attr]
    checks = []
    for expectation in expectations:
        result = results[expectation.name]
        if not result.result:
            raise RuntimeError(f"{expectation.name} could not run: {result.exception_info}")
        check = ValidationCheck(expectation.name, "passed")
        if not result.success:
            indices = result.result.get("partial_unexpected_index_list")
            row = frame.row(indices[0], named=True) if indices else {}
            count = result.result.get("unexpected_count")
            outcome: CheckOutcome = "warning" if expectation.warn_only else "failed"
            detail = expectation.failure_template.format(count=count, **row)
            check = ValidationCheck(expectation.name, outcome, detail)
        checks.append(check)
        if page and not page.has_row_per_post:
            values = frame[expectation.arguments["column"]]
            result.result = {"observed_value": _format_range(values)}
    if page:
        from tagcast.ingestion.validation.data_docs import write_page

        write_page(page.file, suite_result, checks, page.counts)
    return checks


def _format_range(ratios: pl.Series) -> str:
    if not (values := ratios.drop_nulls().to_list()):
        return "too few such posts to measure"
    return " to ".join(dict.fromkeys(f"{ratio:.1%}" for ratio in (min(values), max(values))))


def _validate_frame(
    frame: pl.DataFrame, expectations: Sequence[ExpectationSpec]
) -> ExpectationSuiteValidationResult:
    import great_expectations as gx
    from great_expectations.data_context.types import base

    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(mode="ephemeral", project_config=config)
    asset = context.data_sources.add_pandas(_SUITE_NAME).add_dataframe_asset(_SUITE_NAME)
    batch = asset.add_batch_definition_whole_dataframe(_SUITE_NAME).get_batch(
        {"dataframe": frame.to_pandas()}
    )
    suite = [
        getattr(gx.expectations, expectation.class_name)(
            **expectation.arguments,
            description=f"{expectation.name}: {expectation.description}",
            severity="warning" if expectation.warn_only else "critical",
            meta={"name": expectation.name},
        )
        for expectation in expectations
    ]
    result = batch.validate(gx.ExpectationSuite(_SUITE_NAME, suite), result_format="SUMMARY")
    result.meta["run_id"] = gx.RunIdentifier(run_name=_SUITE_NAME, run_time=datetime.now(UTC))
    return result
