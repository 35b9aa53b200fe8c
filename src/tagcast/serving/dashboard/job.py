"""The progress page of the dashboard's background job. One job runs at a time."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from tagcast.errors import ConflictError
from tagcast.services.workflows import train_and_promote
from tagcast.serving.dashboard.rendering import JOB_NAME, render_page
from tagcast.serving.jobs import cancel_job, get_job, start_job
from tagcast.serving.server import get_server

router = APIRouter(prefix="/import")


@router.get("/progress")
def show_progress(request: Request) -> Response:
    """Render the progress of the running job, or the outcome of the last one."""
    server = get_server(request)
    job = get_job(server.workspace, JOB_NAME)
    if job is None:
        return RedirectResponse("/import", 303)
    recommender, result = server.reloader.loaded, job.result or {}
    # The server loads a promoted release shortly after the job has finished.
    is_loading = bool(result.get("champion")) and recommender is None
    return render_page(
        request,
        "progress.html",
        job=job,
        result=result,
        elapsed_seconds=((job.finished_at or datetime.now(UTC)) - job.started_at).total_seconds(),
        is_loading=is_loading,
        load_error=server.reloader.problem,
        has_posts=server.workspace.get_store().get_counts().posts > 0,
    )


@router.post("/train")
def start_training(request: Request) -> Response:
    """Retrain on the stored posts."""
    return start_workflow(request, train_and_promote)


@router.post("/cancel")
def cancel_workflow(request: Request, started_at: Annotated[datetime, Form()]) -> Response:
    """Kill the running job, if it is the one that started at `started_at`."""
    workspace = get_server(request).workspace
    job = get_job(workspace, JOB_NAME)
    if job is None or job.started_at != started_at:
        raise ConflictError("the work that this page showed has already ended")
    cancel_job(workspace, JOB_NAME)
    return RedirectResponse("/import/progress", 303)


def start_workflow(request: Request, workflow: Callable[..., Any], *args: Any) -> Response:
    """Start `workflow(workspace, *args)` as the background job, and redirect to its progress.

    Raises:
        ConflictError: A job is running.
    """
    workspace = get_server(request).workspace
    try:
        start_job(workspace, JOB_NAME, workflow, workspace, *args)
    except ConflictError:
        raise ConflictError(
            "another import, crawl or training is running; try again when it has finished"
        ) from None
    return RedirectResponse("/import/progress", 303)
