"""The Try it page: the draft editor, which embeds /widget.js, and sheet tagging."""

import re
import shutil
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Form, Query, Request, Response, UploadFile
from pydantic import AwareDatetime

from tagcast.errors import TagcastError
from tagcast.ingestion.files.options import ReadOptions
from tagcast.limits import MAX_NAME_LENGTH, MAX_TEXT_LENGTH
from tagcast.recommender import load_champion
from tagcast.services import sheets
from tagcast.services.authors import list_recent_authors, search_handles
from tagcast.serving.dashboard.forms import NO_NUL_PATTERN, TextField
from tagcast.serving.dashboard.rendering import get_load_error, render_page
from tagcast.serving.jobs import call_service
from tagcast.serving.server import get_server
from tagcast.workspace.paths import Workspace

MAX_SHEET_BYTES = 32 * 2**20

_FORM_OVERHEAD_BYTES = 2**16
_SHEET_TIMEOUT_SECONDS = 300
_MAX_NOTES_HEADER_LENGTH = 3000  # nginx allows 4 kB of response headers by default

router = APIRouter(prefix="/try")
# Each sheet loads a copy of the model, so sheets are tagged one at a time.
_sheet_lock = Lock()


@router.get("")
def show_editor(request: Request) -> Response:
    """Render the page. For posts older than one period, the date defaults to the newest one's."""
    server = get_server(request)
    recommender, default_date = server.reloader.loaded, None
    if recommender and recommender.release:
        newest_time = datetime.fromtimestamp(recommender.state.interactions.newest_time[0], UTC)
        if datetime.now(UTC) - newest_time > recommender.release.period:
            default_date = newest_time.date()
    return render_page(
        request,
        "try.html",
        recommender=recommender,
        load_error=get_load_error(server),
        authors=list_recent_authors(server.workspace.get_store()),
        default_date=default_date,
        sheet_suffixes=list(sheets.OUTPUT_SUFFIXES),
        max_text_length=MAX_TEXT_LENGTH,
        max_sheet_bytes=MAX_SHEET_BYTES,
    )


@router.get("/authors")
def search_authors(
    request: Request,
    like: Annotated[str, Query(max_length=MAX_NAME_LENGTH, pattern=NO_NUL_PATTERN)] = "",
) -> dict[str, list[str]]:
    """Return the stored handles that contain `like`."""
    return {"handles": search_handles(get_server(request).workspace.get_store(), like)}


@router.post("/sheet", max_body_size=MAX_SHEET_BYTES + _FORM_OVERHEAD_BYTES)
def tag_sheet(
    request: Request,
    sheet: UploadFile,
    user: TextField = "",
    model: TextField = "",
    text_column: TextField = "",
    at: Annotated[AwareDatetime | None, Form()] = None,
    date_order: Annotated[Literal["day-first", "month-first"] | None, Form()] = None,
) -> Response:
    """Return `sheet` with suggested tags added, and notes in the header `X-Notes`.

    `user` and `at` apply to rows without an author or a date. `text_column` is the header of the
    drafts, if it is not detected. The server keeps no copy.
    """
    server, client_path = get_server(request), Path(sheet.filename or "")
    input_suffix = client_path.suffix.lower()
    if input_suffix not in sheets.OUTPUT_SUFFIXES:
        raise TagcastError(f"the file name must end in one of {', '.join(sheets.OUTPUT_SUFFIXES)}")
    stem = re.sub(r"[^\w .-]", "_", client_path.stem[:50]).lstrip(".") or "sheet"
    columns = {"text": text_column.strip()} if text_column.strip() else {}
    options = ReadOptions(user=user.strip() or None, columns=columns, date_order=date_order)
    with _sheet_lock, TemporaryDirectory(prefix="tagcast-") as directory:
        input_file = Path(directory, stem + input_suffix)
        output_file = Path(directory, f"{stem}-tagged{sheets.OUTPUT_SUFFIXES[input_suffix]}")
        with input_file.open("wb") as file:
            shutil.copyfileobj(sheet.file, file)
        try:
            # A small file can decompress to more than the available memory, so a child reads it.
            result = call_service(
                _tag_sheet_with_champion,
                server.workspace,
                model or server.reloader.recommender.model,
                input_file,
                output_file,
                options,
                default_time=at,
                timeout_seconds=_SHEET_TIMEOUT_SECONDS,
            )
        except TagcastError as error:
            error.args = (str(error).replace(f"{directory}/", ""),)
            raise
        content = output_file.read_bytes()
    if unknown_authors := result.unknown_authors:
        handles = ", ".join(unknown_authors[:5]) + " and others" * (len(unknown_authors) > 5)
        result.notes.insert(0, f"No hashtag of {handles} is known: their tags are not personal.")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(output_file.name)}",
        "X-Notes": _encode_notes(result.notes),
    }
    return Response(content, headers=headers, media_type="application/octet-stream")


def _tag_sheet_with_champion(
    workspace: Workspace, model: str, *args: Any, **kwargs: Any
) -> sheets.SheetResult:
    return sheets.tag_sheet(load_champion(workspace, model), *args, **kwargs)


def _encode_notes(notes: list[str]) -> str:
    """Percent-encode as many `notes` as fit in a response header, one per line."""
    lines: list[str] = []
    for note in notes:
        if len(quote("\n".join([*lines, note]))) > _MAX_NOTES_HEADER_LENGTH:
            lines.append(f"{len(notes) - len(lines)} more notes are not shown.")
            break
        lines.append(note)
    return quote("\n".join(lines))
