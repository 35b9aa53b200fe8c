"""The Data page: volume, drift, batches, quarantined rows, tag rules and erasures."""

import hashlib
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Path, Query, Request, Response
from fastapi.responses import FileResponse

from tagcast.errors import NotFoundError
from tagcast.monitoring.records import Report
from tagcast.monitoring.report import read_report
from tagcast.releases.erasures import list_pending_erasures
from tagcast.services.batches import accept_batch, drop_batch
from tagcast.serving.dashboard.charts import Chart, create_chart, create_series
from tagcast.serving.dashboard.rendering import redirect_after_action, render_page
from tagcast.serving.dashboard.rising_tags import find_rising_tags
from tagcast.serving.dashboard.volume import VolumeCache
from tagcast.serving.jobs import call_service
from tagcast.serving.server import get_server
from tagcast.storage.batches import BatchStatus, list_batches, list_quarantined_rows
from tagcast.storage.erasure import list_uncleared_erasures
from tagcast.storage.rules import TagRule

_ROW_LIMIT = 10
_HELD_BATCH_LIMIT = 50
_BATCH_QUARANTINE_LIMIT = 200
_RISING_TAG_LIMIT = 8

router = APIRouter()


@router.get("/data")
def show_data(
    request: Request, batch_id: Annotated[int | None, Query(alias="batch", ge=1, lt=2**31)] = None
) -> Response:
    """Render the page. With `batch_id`, the quarantine lists only that batch's rows."""
    return render_data_page(request, batch_id=batch_id)


@router.get("/data-docs/{name}.html")
def get_data_docs_page(request: Request, name: str) -> Response:
    """Return the Great Expectations report `name`."""
    file = get_server(request).workspace.data_docs / f"{name}.html"
    if not (re.fullmatch(r"[\w-]{1,100}", name, re.ASCII) and file.is_file()):
        raise NotFoundError("this Data Docs page does not exist, or has been pruned")
    return FileResponse(file, headers={"Cache-Control": "no-cache"})


@router.post("/data/batches/{batch_id}/{action}")
def resolve_batch(
    request: Request,
    batch_id: Annotated[int, Path(ge=1)],
    action: Literal["accept", "drop"],
    expected_status: Annotated[BatchStatus, Form()] = "held",
) -> Response:
    """Accept a batch that is still held, or drop one whose status is still `expected_status`."""
    workspace = get_server(request).workspace
    if action == "accept":
        call_service(accept_batch, workspace, batch_id)
    else:
        call_service(drop_batch, workspace, batch_id, expected_status)
    return redirect_after_action("/data", action)


def render_data_page(
    request: Request,
    status: int = 200,
    batch_id: int | None = None,
    rule_form: dict[str, Any] | None = None,
    rule_error: str | None = None,
) -> Response:
    """Render the page. After a rejected rule, `rule_form` holds the submitted values."""
    server = get_server(request)
    workspace, recommender = server.workspace, server.reloader.loaded
    store, latest = workspace.get_store(), workspace.get_decision_log().get_latest()
    champion = latest.champion if latest else None
    volume_cache: VolumeCache = request.app.state.volume_cache
    is_volume_current = volume_cache.refresh_chart(store)
    report = read_report(store)
    quarantine_limit = _BATCH_QUARANTINE_LIMIT if batch_id else _ROW_LIMIT
    return render_page(
        request,
        "data.html",
        status,
        counts=store.get_counts(),
        volume_chart=volume_cache.chart,
        is_volume_current=is_volume_current,
        held_batches=list_batches(store, "held", limit=_HELD_BATCH_LIMIT),
        batches=list_batches(store, limit=_ROW_LIMIT),
        data_docs_pages={file.stem for file in workspace.data_docs.glob("*.html")},
        quarantined_rows=list_quarantined_rows(store, batch_id, quarantine_limit),
        selected_batch_id=batch_id,
        drift_chart=_create_drift_chart(report),
        has_drift=any(row.tags is not None or row.words is not None for row in report.drift),
        thresholds=server.reloader.params.monitoring,
        rising_tags=find_rising_tags(recommender, _RISING_TAG_LIMIT) if recommender else [],
        rules={hash_rule(rule): rule for rule in store.list_tag_rules()},
        rule_form=rule_form or {},
        rule_error=rule_error,
        uncleared_erasures=[
            erasure
            for erasure in list_uncleared_erasures(store)
            if erasure.cause == "request" or erasure.error
        ],
        has_erasure_in_weights=bool(champion and list_pending_erasures(store, champion)),
        now=datetime.now(UTC),
    )


def hash_rule(rule: TagRule) -> str:
    """Return a digest of every field of `rule`, by which a form refers to the rule it showed."""
    return hashlib.sha256(repr(rule).encode()).hexdigest()


def _create_drift_chart(report: Report) -> Chart | None:
    drift_times = [drift.end for drift in report.drift]
    period_times = [period.end for period in report.periods]
    series = [
        create_series("Drift of tags", 1, drift_times, [drift.tags for drift in report.drift]),
        create_series("Drift of words", 2, drift_times, [drift.words for drift in report.drift]),
        create_series("New tags", 3, period_times, [row.new_tag_share for row in report.periods]),
    ]
    return create_chart("lines", series, is_percentage=True)
