"""Renders templates. Every value is escaped, and no template may mark one as safe."""

import os
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tagcast.serving.jobs import Job, get_job
from tagcast.serving.server import Server, get_server
from tagcast.workspace.paths import Workspace

JOB_NAME = "dashboard"
MODEL_TITLES = {"fusion": "Fusion", "amen": "AMEN", "pmhrec": "PM-HRec", "recent": "Recent tags"}
PAGE_TITLES = {
    "/": "Overview",
    "/try": "Try it",
    "/import": "Import",
    "/data": "Data",
    "/models": "Models",
    "/releases": "Releases",
}

_UNIT_SECONDS = {
    "year": 365 * 86_400,
    "month": 30 * 86_400,
    "day": 86_400,
    "hour": 3_600,
    "minute": 60,
}


def render_page(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    """Render `template` with `context` and the variables that base.html needs."""
    server = get_server(request)
    html = _environment.get_template(template).render(
        current_page=get_parent_page(request.scope["path"]),
        workspace_name=server.workspace.root.name,
        is_signed_in=request.state.is_signed_in,
        has_release=server.reloader.loaded is not None,
        find_job=partial(find_job, server.workspace),
        completed_action=request.query_params.get("done"),
        mlflow_url=_get_link_url("TAGCAST_MLFLOW_URL") or _get_link_url("MLFLOW_TRACKING_URI"),
        airflow_url=_get_link_url("TAGCAST_AIRFLOW_URL"),
        **context,
    )
    return HTMLResponse(html.encode(errors="replace"), status, {"Cache-Control": "no-store"})


def render_error_page(request: Request, message: str, status: int) -> Response:
    """Render `message` with the HTTP `status`, and a link to the page that sent the request."""
    return render_page(request, "error.html", status, message=message)


def redirect_after_action(path: str, action: str, anchor: str = "") -> Response:
    """Redirect to the element `anchor` of the page `path`, which confirms `action`."""
    return RedirectResponse(f"{path}?done={action}{anchor and '#'}{anchor}", 303)


def get_parent_page(path: str) -> str:
    """Return the key of `PAGE_TITLES` to which a URL path belongs.

    >>> get_parent_page("/data/rules"), get_parent_page("//example.org")
    ('/data', '/')
    """
    page = "/".join(path.split("/")[:2])
    return page if page in PAGE_TITLES else "/"


def get_load_error(server: Server) -> str | None:
    """Return why `server` has not loaded the champion, or None if it has or there is none."""
    if server.reloader.loaded:
        return None
    latest = server.workspace.get_decision_log().get_latest()
    if latest is None or latest.champion is None:
        return None
    return server.reloader.problem or "the champion is still loading"


def find_job(workspace: Workspace) -> Job | None:
    """Return the dashboard's running or last job. A read-only workspace has none."""
    try:
        return get_job(workspace, JOB_NAME)
    except OSError:
        return None


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `count` followed by `noun` or its `plural`.

    >>> format_count(1, "post"), format_count(1200, "batch", "batches")
    ('1 post', '1,200 batches')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _format_size(size_bytes: int) -> str:
    """Return `size_bytes` with a binary unit.

    >>> _format_size(20), _format_size(1_572_864), _format_size(50 * 2**30)
    ('20 bytes', '1.5 MB', '50 GB')
    """
    exponent = min(3, max(0, size_bytes.bit_length() - 1) // 10)
    return f"{round(size_bytes / 1024**exponent, 1):g} {('bytes', 'kB', 'MB', 'GB')[exponent]}"


def _format_age(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    for unit, unit_seconds in _UNIT_SECONDS.items():
        if seconds >= unit_seconds * (1 if unit == "minute" else 2):
            return f"{format_count(int(seconds // unit_seconds), unit)} ago"
    return "just now"


def _format_percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.1%}"


def _format_points(difference: float) -> str:
    return f"{100 * difference:+.1f}".replace("-", "−")


def _format_date(time: date) -> str:
    return f"{time.day} {time:%b %Y}"


def _format_sentence(text: str) -> str:
    """Capitalize `text`, unless it starts with a file name or an identifier, and end it."""
    if text.partition(" ")[0].rstrip(",").isalpha():
        text = text[0].upper() + text[1:]
    return text if text[-1:] in ".?…" else f"{text}."


def _get_link_url(variable: str) -> str | None:
    """Return the environment variable's value if it is an HTTP URL without credentials."""
    url = os.environ.get(variable, "")
    return url.rstrip("/") if url.startswith(("http://", "https://")) and "@" not in url else None


_environment = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals |= {"page_titles": PAGE_TITLES, "model_titles": MODEL_TITLES}
_environment.filters |= {
    "format_age": _format_age,
    "format_count": format_count,
    "format_date": _format_date,
    "format_number": "{:,}".format,
    "format_percent": _format_percent,
    "format_points": _format_points,
    "format_sentence": _format_sentence,
    "format_size": _format_size,
}
