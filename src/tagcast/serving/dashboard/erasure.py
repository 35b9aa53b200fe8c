"""Erasing an author: a confirmation page that shows what is stored, then the erasure."""

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response

from tagcast.errors import ConflictError
from tagcast.services.authors import find_nearest_handles
from tagcast.serving.dashboard.forms import TextField
from tagcast.serving.dashboard.rendering import redirect_after_action, render_page
from tagcast.serving.server import get_server
from tagcast.storage.erasure import erase_author
from tagcast.storage.schema import aliases, authors, posts
from tagcast.storage.store import Store
from tagcast.text.handles import normalize_handle

_SYNC_TIMEOUT_SECONDS = 10

router = APIRouter(prefix="/data/erasure")


@router.post("/review")
def review_erasure(request: Request, user: TextField) -> Response:
    """Show what erasing `user` would delete. POST keeps the handle out of URLs and proxy logs."""
    store = get_server(request).workspace.get_store()
    author, post_count = _find_author(store, user)
    return render_page(
        request,
        "erasure.html",
        user=user.strip(),
        author=author,
        post_count=post_count,
        nearest_handles=[] if author else find_nearest_handles(user, store.get_aliases()),
    )


@router.post("")
def submit_erasure(request: Request, user: TextField, expected_author: TextField = "") -> Response:
    """Erase `user`, if that handle still belongs to `expected_author` ("" for no stored author)."""
    server = get_server(request)
    store = server.workspace.get_store()
    if _find_author(store, user)[0] != expected_author:
        raise ConflictError(
            "the posts stored under this handle have changed since the page was loaded; "
            "review the erasure again"
        )
    erase_author(store, user)
    server.erasure_task.trigger()
    server.reloader.wait_for_sync(_SYNC_TIMEOUT_SECONDS)
    return redirect_after_action("/data", "erase", anchor="erasure")


def _find_author(store: Store, user: str) -> tuple[str, int]:
    """Return the stable name and the post count of the author `user`, or ("", 0)."""
    post_count = sa.select(sa.func.count()).where(posts.c.author_id == authors.c.id)
    query = (
        sa.select(authors.c.name, post_count.scalar_subquery())
        .join(aliases, aliases.c.author_id == authors.c.id)
        .where(aliases.c.alias.in_([normalize_handle(user), user.strip()]))
    )
    with store.connect() as connection:
        row = connection.execute(query).first()
    return (row[0], row[1]) if row else ("", 0)
