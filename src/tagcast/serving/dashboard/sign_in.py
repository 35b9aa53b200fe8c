"""Starts a dashboard session, from the admin token or a sign-in link, and ends it."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from tagcast.serving.dashboard.rendering import get_parent_page, render_page
from tagcast.serving.server import get_server
from tagcast.serving.sessions import SESSION_LIFETIME
from tagcast.storage.credentials import revoke_session

router = APIRouter()


@router.get("/sign-in")
def get_sign_in_page(request: Request, back: str = "/", code: str | None = None) -> Response:
    """Render the form or, given the `code` of a sign-in link, start a session."""
    if code is None:
        return render_sign_in_page(request, back)
    if request.state.is_signed_in:
        return RedirectResponse(get_parent_page(back), 303)
    if not get_server(request).session_signer.is_valid_sign_in_code(code):
        error = "This link has expired. Enter the token, or restart the server for a new link."
        return render_sign_in_page(request, back, 401, error)
    return _start_session(request, back)


@router.post("/sign-in")
def sign_in(
    request: Request, token: Annotated[str, Form()] = "", back: Annotated[str, Form()] = "/"
) -> Response:
    """Start a session if `token` is the admin token, and redirect to the page `back`."""
    if not get_server(request).policy.is_admin_token(token):
        return render_sign_in_page(request, back, 401, "That is not the token.")
    return _start_session(request, back)


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    """Revoke the session on every worker and replica, and delete its cookie."""
    server = get_server(request)
    if session_id := server.session_signer.get_session_id(request.headers.get("cookie", "")):
        revoke_session(server.get_store(), session_id, datetime.now(UTC) + SESSION_LIFETIME)
    response = RedirectResponse("/", 303)
    response.delete_cookie(server.session_signer.cookie_name)
    return response


def render_sign_in_page(
    request: Request, back: str, status: int = 200, error: str | None = None
) -> Response:
    """Render the form, which leads to the page that contains the path `back`."""
    return render_page(request, "sign_in.html", status, back=get_parent_page(back), error=error)


def _start_session(request: Request, back: str) -> Response:
    signer = get_server(request).session_signer
    # Behind a proxy that terminates TLS, only these headers show the browser's scheme.
    schemes = (request.headers.get(name, "") for name in ("origin", "x-forwarded-proto"))
    response = RedirectResponse(get_parent_page(back), 303)
    response.set_cookie(
        signer.cookie_name,
        signer.create_cookie_value(),
        max_age=int(SESSION_LIFETIME.total_seconds()),
        secure=any(scheme.startswith("https") for scheme in schemes),
        httponly=True,
        samesite="strict",
    )
    return response
