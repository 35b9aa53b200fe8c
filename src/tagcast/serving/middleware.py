"""What every request passes through: authorization, security headers and latency metrics."""

from collections.abc import Mapping
from math import ceil
from time import perf_counter
from typing import get_args

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tagcast.errors import TagcastError
from tagcast.serving import access
from tagcast.serving.access import AccessDeniedError
from tagcast.serving.error_responses import create_error_response
from tagcast.serving.server import Server
from tagcast.storage.credentials import ApiToken, TokenScope

# Plotly and Swagger UI write inline styles. Nothing may load from elsewhere, or run inline.
_CONTENT_SECURITY_POLICY = (
    b"default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    b"object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_API_HEADERS = [(b"x-content-type-options", b"nosniff")]
_PAGE_HEADERS = [
    *_API_HEADERS,
    (b"content-security-policy", _CONTENT_SECURITY_POLICY),
    (b"referrer-policy", b"same-origin"),
]
_AUTHENTICATE_HEADERS = {"WWW-Authenticate": "Bearer"}
_SCOPE_RANKS = {scope: rank for rank, scope in enumerate(get_args(TokenScope))}


class AccessMiddleware:
    """Refuses unauthorized requests, and sets two attributes of `request.state` for the routes.

    `is_signed_in` says whether the request has an active session. `api_token` is its scoped
    token, or None if it has the admin token or needs none.
    """

    def __init__(self, app: ASGIApp, server: Server) -> None:
        self._app, self._server = app, server

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, status = perf_counter(), 500
        is_api = scope["path"].startswith(access.API_PATH_PREFIXES)
        security_headers = _API_HEADERS if is_api else _PAGE_HEADERS

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), *security_headers]
            await send(message)

        app = self._app
        try:
            await self._authorize_request(scope, is_api)
        except TagcastError as error:
            app = create_error_response(Request(scope), error)
        try:
            return await app(scope, receive, send_with_headers)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self._server.metrics.record_request(route, status, perf_counter() - start_time)

    async def _authorize_request(self, scope: Scope, is_api: bool) -> None:
        policy, path, state = self._server.policy, scope["path"], scope.setdefault("state", {})
        state["api_token"], state["is_signed_in"] = None, False
        headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
        }
        policy.check_host_and_origin(path, headers)
        is_cross_origin = access.is_cross_origin(headers)
        if "cookie" in headers and not is_cross_origin:
            state["is_signed_in"] = await self._has_active_session(headers)
        if path in access.PUBLIC_PATHS:
            return

        required_scope = access.get_required_scope(path)
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            if not policy.is_admin_token(secret):
                state["api_token"] = await self._authorize_token(secret.strip(), required_scope)
            return

        is_read = access.is_read_request(scope["method"], path)
        if state["is_signed_in"] and (is_read or not is_api):
            return
        is_local_read = is_read and policy.is_local_request(scope["http_version"], headers)
        if is_local_read and (required_scope == "suggest" or not is_cross_origin):
            return
        raise AccessDeniedError(
            401,
            f"this needs a token with the {required_scope} scope, as `Authorization: Bearer TOKEN`",
            _AUTHENTICATE_HEADERS,
        )

    async def _has_active_session(self, headers: Mapping[str, str]) -> bool:
        session_id = self._server.session_signer.get_session_id(headers["cookie"])
        return bool(session_id and await self._server.credentials.is_session_active(session_id))

    async def _authorize_token(self, secret: str, required_scope: TokenScope) -> ApiToken:
        token = await self._server.credentials.find_token(secret)
        if token is None:
            raise AccessDeniedError(401, "the token is unknown or revoked", _AUTHENTICATE_HEADERS)
        if _SCOPE_RANKS[token.scope] < _SCOPE_RANKS[required_scope]:
            raise AccessDeniedError(
                403, f"this needs the {required_scope} scope, and the token's is {token.scope}"
            )
        if wait_seconds := ceil(self._server.rate_limiter.acquire(token)):
            raise AccessDeniedError(
                429,
                f"the token's rate limit is {token.rate_limit:,} requests per minute; "
                f"try again in {wait_seconds} s",
                {"Retry-After": str(wait_seconds)},
            )
        return token
