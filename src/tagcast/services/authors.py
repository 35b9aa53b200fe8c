"""Looks up authors by handle, for completion and for "did you mean" notes."""

from collections.abc import Iterable
from difflib import get_close_matches

import sqlalchemy as sa

from tagcast.storage.schema import aliases, authors, posts
from tagcast.storage.store import Store
from tagcast.text.handles import normalize_handle
from tagcast.text.hashtags import split_post

_MAX_COMPARED_HANDLES = 2_000
_RECENT_POST_COUNT = 2_000


def find_nearest_handles(user: str, handles: Iterable[str], count: int = 3) -> list[str]:
    """Return up to `count` of `handles` that resemble or contain `user`, nearest first.

    >>> find_nearest_handles("@Anna", ["ana", "bo", "anna_lee"])
    ['ana', 'anna_lee']
    """
    query = normalize_handle(user)[:64]
    bigrams = {query[index : index + 2] for index in range(len(query))}
    # difflib is slow, so it compares only the handles that share the most bigrams with `query`.
    candidates = sorted(handles, key=lambda handle: -sum(bigram in handle for bigram in bigrams))
    candidates = candidates[:_MAX_COMPARED_HANDLES]
    similar_handles = get_close_matches(query, candidates, count, cutoff=0.7)
    longer_handles = sorted((handle for handle in candidates if query in handle), key=len)
    return list(dict.fromkeys(similar_handles + longer_handles))[:count]


def search_handles(store: Store, text: str, count: int = 12) -> list[str]:
    """Return up to `count` stored handles that contain `text`, those that start with it first."""
    substring, handle = normalize_handle(text), aliases.c.alias
    query = (
        sa.select(handle)
        .where(aliases.c.kind == "handle", handle.contains(substring, autoescape=True))
        .order_by(handle.startswith(substring, autoescape=True).desc(), handle)
    )
    with store.connect() as connection:
        return list(connection.scalars(query.limit(count)))


def list_recent_authors(store: Store, count: int = 12) -> list[str]:
    """Return the stable names of the `count` authors with the most tagged recent posts."""
    recent = (
        sa.select(*posts.c["author_id", "tags", "is_repost"])
        .order_by(posts.c.created_at.desc())
        .limit(_RECENT_POST_COUNT)
        .subquery()
    )
    query = (
        sa.select(authors.c.name)
        .where(authors.c.id == recent.c.author_id, recent.c.tags.is_not(None), ~recent.c.is_repost)
        .group_by(authors.c.name)
        .order_by(sa.func.count().desc(), authors.c.name)
    )
    with store.connect() as connection:
        return list(connection.scalars(query.limit(count)))


def get_newest_draft(store: Store, author: str) -> str:
    """Return the newest tagged post of `author`, a stable name, without its tags and links."""
    query = (
        sa.select(posts.c.text)
        .where(
            posts.c.author_id == sa.select(authors.c.id).filter_by(name=author).scalar_subquery()
        )
        .where(posts.c.tags.is_not(None), ~posts.c.is_repost)
        .order_by(posts.c.created_at.desc())
    )
    with store.connect() as connection:
        text = connection.scalar(query.limit(1)) or ""
    return " ".join(split_post(text)[0].split())
