"""The Overview page: the health verdict, live quality, sources and alerts."""

from collections.abc import Iterator
from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from tagcast.monitoring.alerts import list_alerts
from tagcast.monitoring.health import get_health
from tagcast.monitoring.operational_checks import get_source_freshness, refresh_ingestion_alerts
from tagcast.monitoring.records import Health, Quality
from tagcast.monitoring.report import read_report
from tagcast.releases.records import Interval, Release
from tagcast.serving.dashboard.charts import Chart, create_chart, create_series
from tagcast.serving.dashboard.decisions import list_visible_decisions
from tagcast.serving.dashboard.rendering import render_page
from tagcast.serving.server import get_server

_MIN_DAILY_PAIRS = 30  # with a lower median, the chart shows periods instead of days
_MIN_ESTIMATE_PAIRS = 20  # with fewer, the tile shows the count instead of a percentage
_DECISION_LIMIT = 50

router = APIRouter()


@router.get("/")
def show_overview(request: Request) -> Response:
    """Render the page. An empty workspace redirects to the Import page."""
    server = get_server(request)
    store, params = server.workspace.get_store(), server.reloader.params
    report, latest = read_report(store), server.workspace.get_decision_log().get_latest()
    counts = store.get_counts()
    if not (counts.posts or counts.held_batches or latest):
        return RedirectResponse("/import", 303)
    refresh_ingestion_alerts(server.workspace)
    health = get_health(store, params, report)
    champion = latest.champion if latest else None
    if champion and (load_error := server.reloader.problem):
        health = _add_load_error(health, load_error)
    daily_pairs = sorted(day.pairs for day in report.days if day.pairs)
    is_daily = bool(daily_pairs) and daily_pairs[len(daily_pairs) // 2] >= _MIN_DAILY_PAIRS
    decisions = list_visible_decisions(store, _DECISION_LIMIT)
    champion_changes = (row for row in decisions if row.verdict in ("promoted", "rolled_back"))
    return render_page(
        request,
        "overview.html",
        health=health,
        latest=latest,
        champion_change=next(champion_changes, None),
        decisions=decisions[:5],
        live=report.recent if report.recent and report.recent.champion else None,
        min_estimate_pairs=_MIN_ESTIMATE_PAIRS,
        live_chart=_create_quality_chart(report.days if is_daily else report.periods, champion),
        is_daily=is_daily,
        checked_at=report.checked_at,
        latency=server.metrics.get_latency("/v1/suggest"),
        counts=counts,
        is_demo=store.is_demo(),
        sources=get_source_freshness(store, params, report, datetime.now(UTC)),
        alerts=list_alerts(store, limit=5),
    )


def _add_load_error(health: Health, load_error: str) -> Health:
    return Health(
        verdict="critical",
        cause=f"This server is out of sync with production: {load_error}",
        advice="It retries automatically, and answers from the loaded release until then.",
        concerns=health.concerns,
    )


def _create_quality_chart(windows: list[Quality], champion: Release | None) -> Chart | None:
    def get_values(model: str, field: str = "estimate") -> list[float | None]:
        intervals: list[Interval | None] = [getattr(window, model) for window in windows]
        return [getattr(interval, field, None) for interval in intervals]

    times = [window.start for window in windows]
    bounds = get_values("champion", "low"), get_values("champion", "high")
    series = [
        create_series("Champion", 1, times, get_values("champion"), bounds),
        create_series("Previous release", 2, times, get_values("previous")),
        create_series("Baseline (recent tags)", 0, times, get_values("baseline"), is_dashed=True),
    ]
    markers = list(_iter_release_markers(windows, champion))
    return create_chart("lines", series, markers, is_percentage=True)


def _iter_release_markers(
    windows: list[Quality], champion: Release | None
) -> Iterator[tuple[datetime, str]]:
    """Yield the time at which each release was first scored. An unscored champion comes last."""
    previous_versions: list[int] = []
    for window in windows:
        new_versions = [version for version in window.releases if version not in previous_versions]
        if new_versions:
            yield window.start, ", ".join(map(str, new_versions))
        previous_versions = window.releases or previous_versions
    if windows and champion and champion.version not in previous_versions:
        yield windows[-1].end, str(champion.version)
