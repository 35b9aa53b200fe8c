"""Converts expected errors to responses: a page for a browser, and JSON for other clients."""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from tagcast.errors import ConflictError, LimitExceededError, NotFoundError, is_transient
from tagcast.serving.access import AccessDeniedError
from tagcast.serving.dashboard.rendering import render_error_page
from tagcast.serving.dashboard.sign_in import render_sign_in_page

_STATUS_BY_ERROR_TYPE = {NotFoundError: 404, ConflictError: 409, LimitExceededError: 413}
_MAX_REPORTED_FIELDS = 5


def create_error_response(request: Request, error: Exception) -> Response:
    """Return the response for a `TagcastError` or a `RequestValidationError`."""
    accepts_html = "text/html" in request.headers.get("accept", "")
    if isinstance(error, AccessDeniedError):
        if accepts_html and error.status == 401:
            return render_sign_in_page(request, request.scope["path"], 401)
        return JSONResponse({"detail": str(error)}, error.status, error.headers)

    if isinstance(error, RequestValidationError):
        message = _describe_invalid_fields(error)
    else:
        message = str(error)
    message = message.encode(errors="replace").decode()
    status = _get_status(error)
    if accepts_html:
        return render_error_page(request, message, status)
    return JSONResponse({"detail": message}, status, {"Retry-After": "5"} if status == 503 else {})


def _get_status(error: Exception) -> int:
    if is_transient(error):
        return 503
    for error_type, status in _STATUS_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return status
    return 422


def _describe_invalid_fields(error: RequestValidationError) -> str:
    """Name the invalid fields. Unlike FastAPI's default response, this never repeats a draft."""
    if isinstance(error.body, bytes):
        return "send JSON, with the header Content-Type: application/json"
    return "; ".join(
        f"{'.'.join(map(str, details['loc'][1:]))[:100] or 'body'}: {details['msg']}"
        for details in error.errors()[:_MAX_REPORTED_FIELDS]
    )
