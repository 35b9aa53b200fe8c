"""Storing posts, and erasing a post or an author."""

from collections.abc import Callable
from typing import Annotated

import polars as pl
from fastapi import APIRouter, Body, Path, Query, Request, Response

from tagcast.ingestion.ingestor import Ingestor
from tagcast.limits import MAX_NAME_LENGTH
from tagcast.serving import schemas
from tagcast.serving.api.common import (
    ERROR_RESPONSES,
    TOKEN_REQUIRED,
    create_json_response,
    run_in_writer_thread,
)
from tagcast.serving.server import Server, get_server
from tagcast.storage.erasure import Erasure, erase_author, erase_post
from tagcast.storage.post_frames import INCOMING
from tagcast.storage.store import Store

_POST_SCHEMA = pl.Schema(
    [
        *((name, INCOMING[name]) for name in ("id", "user", "created_at", "edited_at", "text")),
        ("is_repost", pl.Boolean),
        *((name, pl.List(pl.String)) for name in ("extra_tags", "shown")),
    ]
)
_ERASURE_SYNC_TIMEOUT_SECONDS = 10

router = APIRouter()


@router.post(
    "/v1/posts",
    operation_id="add_posts_v1_posts_post",
    response_model=schemas.AddPostsResponse,
    responses=ERROR_RESPONSES,
    openapi_extra=TOKEN_REQUIRED,
)
async def add_posts(body: Annotated[schemas.AddPostsBody, Body()], request: Request) -> Response:
    """Store one post or several, durably. If every post is rejected, the status is 422."""
    if isinstance(body, schemas.AddPostsRequest):
        body = body.posts
    posts = body if isinstance(body, list) else [body]
    result = await run_in_writer_thread(_store_posts, get_server(request), posts)
    if posts and result.rejected == len(posts):
        detail = result.rejections[0].reason
        return create_json_response({"detail": detail, **result.model_dump()}, 422)
    return create_json_response(result)


@router.delete(
    "/v1/posts",
    operation_id="erase_post",
    status_code=202,
    responses=ERROR_RESPONSES,
    openapi_extra=TOKEN_REQUIRED,
)
async def delete_post(
    user: Annotated[str, Query(min_length=1, max_length=MAX_NAME_LENGTH)],
    post_id: Annotated[str, Query(alias="id", min_length=1, pattern=r"^[^\x00]*$")],
    request: Request,
) -> schemas.ErasureResponse:
    """Erase one post permanently. The remaining copies are cleared in the background."""
    return await run_in_writer_thread(
        _apply_erasure, get_server(request), lambda store: erase_post(store, post_id, user)
    )


@router.delete(
    "/v1/users/{user:path}",
    operation_id="erase_author_v1_users__user__delete",
    status_code=202,
    responses=ERROR_RESPONSES,
    openapi_extra=TOKEN_REQUIRED,
)
async def delete_author(
    user: Annotated[str, Path(min_length=1, max_length=MAX_NAME_LENGTH)], request: Request
) -> schemas.ErasureResponse:
    """Erase an author permanently. The remaining copies are cleared in the background."""
    return await run_in_writer_thread(
        _apply_erasure, get_server(request), lambda store: erase_author(store, user)
    )


def _store_posts(server: Server, posts: list[schemas.NewPost]) -> schemas.AddPostsResponse:
    rows = [
        vars(post) | {"id": None if post.id is None else str(post.id), "extra_tags": post.tags}
        for post in posts
    ]
    ingestor = Ingestor(server.get_store(), server.reloader.params.validation)
    result = ingestor.add_live_posts(pl.DataFrame(rows, _POST_SCHEMA))
    server.reloader.wait_for_sync()
    return schemas.AddPostsResponse(
        added=result.added,
        updated=result.updated,
        unchanged=result.unchanged,
        rejected=len(result.rejected),
        rejections=[
            schemas.Rejection(index=index, reason=reason) for index, reason in result.rejected
        ],
    )


def _apply_erasure(server: Server, erase: Callable[[Store], Erasure]) -> schemas.ErasureResponse:
    erasure = erase(server.get_store())
    server.reloader.wait_for_sync(_ERASURE_SYNC_TIMEOUT_SECONDS)
    server.erasure_task.trigger()
    return schemas.ErasureResponse(erasure=erasure.id, posts=erasure.posts)
