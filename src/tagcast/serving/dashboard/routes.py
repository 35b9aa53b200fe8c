"""Registers the dashboard's routes and static files."""

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from tagcast.serving.dashboard import (
    data,
    erasure,
    imports,
    job,
    models,
    overview,
    releases,
    sign_in,
    sources,
    tag_rules,
    try_it,
)
from tagcast.serving.dashboard.maintenance import run_maintenance
from tagcast.serving.dashboard.rendering import render_page
from tagcast.serving.dashboard.volume import VolumeCache
from tagcast.serving.server import get_server

_PAGE_MODULES = (
    overview,
    try_it,
    imports,
    job,
    sources,
    data,
    tag_rules,
    erasure,
    models,
    releases,
)
# JavaScript libraries are served from installed packages, so no page needs the internet.
_STATIC_DIRECTORIES = {
    "/static": ("tagcast.serving.dashboard", "static"),
    "/plotly": ("plotly", "package_data"),
    "/swagger": ("fastapi_offline", "static"),
}


def add_dashboard(app: FastAPI) -> None:
    """Add the dashboard's pages, static files and periodic tasks to `app`."""
    app.state.volume_cache = VolumeCache()
    router = APIRouter(lifespan=run_maintenance, dependencies=[Depends(_check_database)])
    for module in _PAGE_MODULES:
        router.include_router(module.router)
    app.include_router(router, include_in_schema=False)
    app.include_router(sign_in.router, include_in_schema=False)
    app.add_api_route("/docs", _show_api_docs, include_in_schema=False)
    for path, package in _STATIC_DIRECTORIES.items():
        app.mount(path, StaticFiles(packages=[package]))


def _check_database(request: Request) -> None:
    get_server(request).reloader.check_database()


def _show_api_docs(request: Request) -> Response:
    return render_page(request, "docs.html")
