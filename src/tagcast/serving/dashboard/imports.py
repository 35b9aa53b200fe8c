"""The Import page: uploading a file, previewing its posts and starting its import."""

from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Literal
from zoneinfo import available_timezones

from anyio import to_thread
from fastapi import APIRouter, Form, Header, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from tagcast.errors import TagcastError
from tagcast.ingestion.files.options import FIELDS, ReadOptions
from tagcast.limits import MAX_NAME_LENGTH
from tagcast.monitoring.operational_checks import get_source_freshness
from tagcast.monitoring.report import read_report
from tagcast.services import uploads
from tagcast.services.ingest import preview_file
from tagcast.services.workflows import import_upload
from tagcast.serving.dashboard.forms import NO_NUL_PATTERN
from tagcast.serving.dashboard.job import start_workflow
from tagcast.serving.dashboard.rendering import redirect_after_action, render_page
from tagcast.serving.jobs import call_service
from tagcast.serving.server import get_server

_PREVIEW_TIMEOUT_SECONDS = 600

OptionValue = Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=NO_NUL_PATTERN)]

router = APIRouter(prefix="/import")


class ImportForm(BaseModel):
    """The fields of the preview page. An empty value selects automatic detection.

    A `*_column` value is "=" followed by a header. "=" alone means that no column is used.
    """

    user: OptionValue = ""
    date_order: Literal["", "day-first", "month-first"] = ""
    timezone: OptionValue = ""
    encoding: OptionValue = ""
    sheet: OptionValue = ""
    text_column: OptionValue = ""
    user_column: OptionValue = ""
    created_at_column: OptionValue = ""
    id_column: OptionValue = ""
    is_repost_column: OptionValue = ""
    tags_column: OptionValue = ""
    action: Literal["train", "store"] = "train"

    def to_read_options(self) -> ReadOptions:
        """Return the options. Raises `TagcastError` for an unknown time zone or encoding."""
        columns = {field: getattr(self, f"{field}_column") for field in FIELDS}
        return ReadOptions(
            user=self.user.strip() or None,
            columns={field: value.removeprefix("=") for field, value in columns.items() if value},
            date_order=self.date_order or None,
            timezone=self.timezone or None,
            encoding=self.encoding or None,
            sheet=self.sheet or None,
        )


@router.get("")
def show_import_page(request: Request) -> Response:
    """Render the upload form and the crawl sources."""
    return render_import_page(request)


@router.put("/uploads", status_code=201, max_body_size=uploads.MAX_UPLOAD_BYTES)
async def upload_file(
    request: Request,
    name: Annotated[str, Query(max_length=1000)],
    content_length: Annotated[int, Header(ge=0)] = 0,
) -> dict[str, str]:
    """Stream the request body to disk as the file `name`, and return the URL of its preview."""
    workspace = get_server(request).workspace
    with uploads.create_upload(workspace, name, content_length) as (upload_id, file):
        try:
            async for chunk in request.stream():
                await to_thread.run_sync(file.write, chunk)
        except ClientDisconnect:
            raise TagcastError("the upload was interrupted") from None
    return {"url": f"/import/uploads/{upload_id}"}


@router.get("/uploads/{upload_id}")
def show_preview(
    request: Request, upload_id: str, form: Annotated[ImportForm, Query()]
) -> Response:
    """Render the first posts of an upload, as they are read with the options in `form`."""
    with uploads.open_upload(get_server(request).workspace, upload_id) as file:
        # A small file can decompress to more than the available memory, so a child reads it.
        preview = call_service(
            preview_file, file, form.to_read_options(), timeout_seconds=_PREVIEW_TIMEOUT_SECONDS
        )
        size_bytes = file.stat().st_size
    return render_page(
        request,
        "preview.html",
        upload_id=upload_id,
        file_name=file.name,
        size_bytes=size_bytes,
        form=form,
        preview=preview,
        posts=preview.posts.to_dicts(),
        timezones=_list_timezones(),
        max_idle_minutes=uploads.MAX_IDLE_SECONDS // 60,
    )


@router.post("/uploads/{upload_id}")
def start_import(request: Request, upload_id: str, form: Annotated[ImportForm, Form()]) -> Response:
    """Import an upload in the background, with the options in `form`."""
    with uploads.open_upload(get_server(request).workspace, upload_id):
        should_train = form.action == "train"
        return start_workflow(
            request, import_upload, upload_id, form.to_read_options(), should_train
        )


@router.post("/uploads/{upload_id}/discard")
def discard_upload(request: Request, upload_id: str) -> Response:
    """Delete an upload without importing it."""
    uploads.delete_upload(get_server(request).workspace, upload_id)
    return redirect_after_action("/import", "discard")


def render_import_page(
    request: Request,
    status: int = 200,
    source_form: BaseModel | None = None,
    source_error: str | None = None,
) -> Response:
    """Render the page. After a rejected source, `source_form` holds the submitted values."""
    workspace = get_server(request).workspace
    store, params = workspace.get_store(), workspace.read_params()
    freshness = get_source_freshness(store, params, read_report(store), datetime.now(UTC))
    return render_page(
        request,
        "import.html",
        status,
        counts=store.get_counts(),
        is_demo=store.is_demo(),
        # An upload's id grants access to its preview.
        uploads=uploads.list_uploads(workspace) if request.state.is_signed_in else {},
        max_upload_bytes=uploads.MAX_UPLOAD_BYTES,
        sources=list(zip(params.sources, freshness, strict=True)),
        crawl_settings=params.crawl,
        source_form=source_form.model_dump() if source_form else {},
        source_error=source_error,
    )


@cache
def _list_timezones() -> list[str]:
    return sorted(name for name in available_timezones() if "/" in name and "Etc/" not in name)
