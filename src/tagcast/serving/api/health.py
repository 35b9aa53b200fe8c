"""Liveness, readiness and metrics."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tagcast.serving.api.common import TOKEN_OPTIONAL
from tagcast.serving.server import get_server

router = APIRouter()


@router.get("/healthz", operation_id="health_healthz_get")
async def check_liveness() -> dict[str, str]:
    """Return 200 while the process serves requests."""
    return {"status": "ok"}


@router.get(
    "/readyz",
    operation_id="readiness_readyz_get",
    responses={503: {"description": "No release is loaded."}},
)
async def check_readiness(request: Request) -> JSONResponse:
    """Return 200 once a release is loaded, even while the database is unavailable."""
    if recommender := get_server(request).reloader.loaded:
        return JSONResponse({"status": "ready", "release": recommender.version})
    return JSONResponse({"status": "no release is loaded", "release": None}, 503)


@router.get(
    "/metrics",
    operation_id="metrics_metrics_get",
    response_class=Response,
    openapi_extra=TOKEN_OPTIONAL,
)
def get_metrics(request: Request) -> Response:
    """Return the metrics in Prometheus's text format."""
    return Response(get_server(request).metrics.render_text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
