"""Scoped API tokens, stored as digests, and the dashboard sessions that were signed out."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Literal

import sqlalchemy as sa

from tagcast.errors import ConflictError, NotFoundError, TagcastError
from tagcast.limits import DEFAULT_RATE_LIMIT, MAX_NAME_LENGTH
from tagcast.storage.database import in_values
from tagcast.storage.schema import Key, UtcTime, metadata
from tagcast.storage.store import Store
from tagcast.text.handles import normalize_handle

# In ascending order: each scope includes those before it.
TokenScope = Literal["suggest", "write", "admin"]

TOKEN_PREFIX = "tagcast_"

api_tokens = sa.Table(
    "api_tokens",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", Key, nullable=False, unique=True),
    sa.Column("digest", Key, nullable=False),
    sa.Column("scope", sa.Text, nullable=False),
    sa.Column("author", Key),
    sa.Column("rate_limit", sa.Integer, nullable=False),
    sa.Column("created_at", UtcTime, nullable=False),
    sqlite_autoincrement=True,
)
_TOKEN_COLUMNS = api_tokens.c["id", "name", "scope", "author", "rate_limit", "created_at"]

revoked_sessions = sa.Table(
    "revoked_sessions",
    metadata,
    sa.Column("id", Key, primary_key=True),
    sa.Column("expires_at", UtcTime, nullable=False),
)


@dataclass(frozen=True)
class ApiToken:
    """A token's permissions, without its secret.

    Attributes:
        id: A small integer that is never reused.
        author: The normalized handle of the only author that the token may ask about, if any.
        rate_limit: Requests per minute.
    """

    id: int
    name: str
    scope: TokenScope
    author: str | None
    rate_limit: int
    created_at: datetime


def hash_token(secret: str) -> str:
    """Return the stored digest of `secret`. Its 256 random bits make a slow hash unnecessary."""
    return sha256(secret.encode()).hexdigest()


def create_token(
    store: Store,
    name: str,
    scope: TokenScope,
    author: str | None = None,
    rate_limit: int = DEFAULT_RATE_LIMIT,
) -> tuple[ApiToken, str]:
    """Store a new token, and return it with its secret, which cannot be recovered later.

    Args:
        author: The handle to which a `suggest` token is bound. It need not have posts yet.
        rate_limit: Requests per minute.
    """
    _check_name("the token's name", name)
    if author is not None:
        if scope != "suggest":
            raise TagcastError(f"only a suggest token can be bound to an author; scope is {scope}")
        author = normalize_handle(author)
        _check_name("the author's handle", author)
        if author in store.get_erased_authors():
            raise TagcastError(f"the author {author!r} was erased")
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    with store.write() as connection:
        if connection.scalar(sa.select(api_tokens.c.id).filter_by(name=name)):
            raise ConflictError(f"a token named {name!r} exists; revoke it or choose another name")
        insert = api_tokens.insert().values(
            name=name,
            digest=hash_token(secret),
            scope=scope,
            author=author,
            rate_limit=rate_limit,
            created_at=datetime.now(UTC),
        )
        return ApiToken(*connection.execute(insert.returning(*_TOKEN_COLUMNS)).one()), secret


def read_tokens(store: Store) -> dict[str, ApiToken]:
    """Return every token by the `hash_token` digest of its secret, oldest first."""
    query = sa.select(api_tokens.c.digest, *_TOKEN_COLUMNS).order_by(api_tokens.c.id)
    with store.connect() as connection:
        return {digest: ApiToken(*fields) for digest, *fields in connection.execute(query)}


def revoke_token(store: Store, name: str) -> None:
    """Delete the token called `name`. Raises `NotFoundError` if there is none."""
    _check_name("the token's name", name)
    with store.write() as connection:
        if not connection.execute(api_tokens.delete().filter_by(name=name)).rowcount:
            raise NotFoundError(f"there is no token named {name!r}; see `tagcast tokens list`")


def delete_author_tokens(connection: sa.Connection, handles: Iterable[str]) -> None:
    """Delete the tokens bound to any of the normalized `handles`, in the caller's transaction."""
    connection.execute(
        api_tokens.delete().where(in_values(connection, api_tokens.c.author, handles))
    )


def revoke_session(store: Store, session_id: str, expires_at: datetime) -> None:
    """Record `session_id` as signed out until `expires_at`, and delete expired records."""
    is_expired = revoked_sessions.c.expires_at < datetime.now(UTC)
    is_duplicate = revoked_sessions.c.id == session_id
    with store.write() as connection:
        connection.execute(revoked_sessions.delete().where(is_expired | is_duplicate))
        connection.execute(revoked_sessions.insert().values(id=session_id, expires_at=expires_at))


def read_revoked_session_ids(store: Store) -> frozenset[str]:
    """Return the ids of the sessions that were signed out."""
    with store.connect() as connection:
        return frozenset(connection.scalars(sa.select(revoked_sessions.c.id)))


def _check_name(description: str, value: str) -> None:
    if not (value.strip() and value.isprintable() and len(value) <= MAX_NAME_LENGTH):
        raise TagcastError(
            f"{description} must have 1 to {MAX_NAME_LENGTH} printable characters, "
            f"not {value[:50]!r}"
        )
