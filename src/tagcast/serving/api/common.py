"""What the API's routes share: OpenAPI declarations, JSON responses and the writer threads."""

from collections.abc import Callable
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Response
from pydantic_core import to_json

from tagcast.serving.schemas import ErrorResponse

Result = TypeVar("Result")

ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorResponse, "description": description}
    for status, description in {
        400: "The body cannot be parsed.",
        401: "The token is missing, unknown or revoked.",
        403: "The token's scope or author, the Host header or the Origin header is not allowed.",
        404: "The object does not exist.",
        413: "The body is too large, or a draft has too many hashtags.",
        422: "The request is invalid; `detail` says why.",
        429: "The token's rate limit is exceeded; see Retry-After.",
        503: "No release is loaded yet, or the database is unavailable.",
    }.items()
}
TOKEN_REQUIRED: dict[str, Any] = {"security": [{"token": []}]}
TOKEN_OPTIONAL: dict[str, Any] = {"security": [{}, {"token": []}]}

# Writers queue for the database, and must leave threads free for the dashboard.
_writer_limiter = CapacityLimiter(4)


async def run_in_writer_thread(function: Callable[..., Result], *args: Any) -> Result:
    """Call `function(*args)`, which writes to the store, outside the event loop."""
    return await to_thread.run_sync(function, *args, limiter=_writer_limiter)


def create_json_response(content: object, status: int = 200) -> Response:
    """Serialize `content` without FastAPI's validation against the response model."""
    return Response(to_json(content), status, media_type="application/json")
