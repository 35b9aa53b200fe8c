"""Suggestions: for one draft, for a batch, for Mastodon's clients, and the widget's script."""

from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from tagcast.errors import LimitExceededError
from tagcast.limits import MAX_K, MAX_NAME_LENGTH
from tagcast.serving import schemas
from tagcast.serving.access import WIDGET_PATH, AccessDeniedError
from tagcast.serving.api.common import ERROR_RESPONSES, TOKEN_OPTIONAL, create_json_response
from tagcast.serving.batcher import ResponseFields
from tagcast.serving.server import get_server
from tagcast.text.handles import normalize_handle
from tagcast.text.hashtags import normalize_tag

# Other clients are served between two chunks of a batch.
_DRAFT_CHUNK_SIZE = 64
_MASTODON_MAX_LIMIT = 40
_WIDGET_FILE = Path(__file__).with_name("widget.js")

router = APIRouter()


class _SuggestRoute(APIRoute):
    """Parses a valid body directly, since FastAPI's dependency resolution doubles the overhead."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Return a handler that leaves other content types and all errors to FastAPI's own."""
        default_handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            if request.headers.get("content-type") != "application/json":
                return await default_handler(request)
            try:
                draft = schemas.SuggestRequest.model_validate_json(await request.body())
            except ValidationError:
                return await default_handler(request)
            except ClientDisconnect:
                return Response(status_code=400)
            return await suggest_tags(draft, request)

        return handle_request


async def suggest_tags(draft: schemas.SuggestRequest, request: Request) -> Response:
    """Return hashtags for one draft, best first. The draft is neither stored nor logged."""
    _apply_author_binding(request, draft)
    return create_json_response(await get_server(request).batcher.submit(draft))


router.add_api_route(
    "/v1/suggest",
    suggest_tags,
    methods=["POST"],
    operation_id="suggest_v1_suggest_post",
    response_model=schemas.SuggestResponse,
    responses=ERROR_RESPONSES,
    openapi_extra=TOKEN_OPTIONAL,
    route_class_override=_SuggestRoute,
)


@router.post(
    "/v1/suggest/batch",
    operation_id="suggest_batch_v1_suggest_batch_post",
    response_model=schemas.BatchSuggestResponse,
    responses=ERROR_RESPONSES,
    openapi_extra=TOKEN_OPTIONAL,
)
async def suggest_tags_for_batch(batch: schemas.BatchSuggestRequest, request: Request) -> Response:
    """Return hashtags for each draft. Each draft counts as a request toward the rate limit."""
    server, drafts = get_server(request), batch.drafts
    for draft in drafts:
        _apply_author_binding(request, draft)
    if request.state.api_token and len(drafts) > 1:
        server.rate_limiter.acquire(request.state.api_token, len(drafts) - 1, allow_debt=True)
    results: list[ResponseFields] = []
    for start in range(0, len(drafts), _DRAFT_CHUNK_SIZE):
        futures = list(map(server.batcher.submit, drafts[start : start + _DRAFT_CHUNK_SIZE]))
        try:
            for future in futures:
                results.append(await future)
        except LimitExceededError as error:
            raise LimitExceededError(f"drafts.{len(results)}: {error}") from None
        finally:
            for future in futures:
                future.cancel()
    return create_json_response({"results": results})


@router.get(
    "/api/v2/search",
    operation_id="search_hashtags",
    responses=ERROR_RESPONSES,
    openapi_extra=TOKEN_OPTIONAL,
)
async def search_hashtags(
    request: Request,
    query: Annotated[str, Query(alias="q", max_length=MAX_NAME_LENGTH)],
    search_type: Annotated[Literal["hashtags"], Query(alias="type")] = "hashtags",
    limit: Annotated[int, Query(ge=0)] = 20,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> schemas.MastodonSearchResponse:
    """Complete the hashtag prefix `q`, in the shape of Mastodon's search. `limit` is capped at 40.

    The result is personal only if the token is bound to an author.
    """
    end = min(offset + min(limit, _MASTODON_MAX_LIMIT), MAX_K)
    draft = schemas.SuggestRequest(text="", prefix=query, k=max(end, 1))
    _apply_author_binding(request, draft)
    suggestions = (await get_server(request).batcher.submit(draft))["suggestions"]
    tags = [suggestion["tag"] for suggestion in suggestions[offset:end]]
    return schemas.MastodonSearchResponse(
        hashtags=[
            schemas.MastodonTag(
                id=normalize_tag(tag), name=tag, url=f"{request.base_url}tags/{quote(tag.lower())}"
            )
            for tag in tags
        ]
    )


@router.get(WIDGET_PATH, include_in_schema=False)
async def get_widget_script() -> Response:
    """Return the script that defines `<tagcast-suggestions>`. Any page may load it."""
    headers = {"Access-Control-Allow-Origin": "*", "Cache-Control": "max-age=300"}
    return FileResponse(_WIDGET_FILE, headers=headers, media_type="text/javascript")


def _apply_author_binding(request: Request, draft: schemas.SuggestRequest) -> None:
    """If the request's token is bound to an author, default `draft.user` to it and allow no other.

    Raises:
        AccessDeniedError: `draft.user` is not one of that author's handles.
    """
    token = request.state.api_token
    if token is None or token.author is None:
        return
    if draft.user and normalize_handle(draft.user) != token.author:
        resolve_author = get_server(request).reloader.recommender.resolve_author
        author = resolve_author(token.author)
        if author is None or resolve_author(draft.user) != author:
            raise AccessDeniedError(403, f"user: the token is bound to the author {token.author!r}")
    draft.user = token.author
