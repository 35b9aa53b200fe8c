"""The errors that users see, and the one test of whether a retry may succeed.

| Error                | HTTP status |
| -------------------- | ----------- |
| `NotFoundError`      | 404         |
| `ConflictError`      | 409         |
| `LimitExceededError` | 413         |
| any transient error  | 503         |
| other `TagcastError` | 422         |
"""

import json

# The environment variable that names a file to which a failing command writes `serialize_error`.
ERROR_FILE_VARIABLE = "TAGCAST_ERROR_FILE"


class TagcastError(Exception):
    """An expected failure. The message names the cause and, where there is one, the fix.

    Attributes:
        transient: Whether the same call may succeed later. Read it through `is_transient`. An
            error that depends on a response, such as an HTTP status, sets it per instance.
        cli_hint: Advice that names command-line options. Only the CLI prints it.
    """

    transient: bool = False
    cli_hint: str = ""


class TransientError(TagcastError):
    """A dependency is unavailable or busy, or a process was killed: a retry may succeed."""

    transient = True


class NotFoundError(TagcastError):
    """The named batch, release, rule or other object does not exist."""


class ConflictError(TagcastError):
    """The state has changed since the caller read it, or does not allow the action."""


class LimitExceededError(TagcastError):
    """The input exceeds a documented size limit."""


_SERIALIZED_TYPES: dict[str, type[TagcastError]] = {
    "not_found": NotFoundError,
    "conflict": ConflictError,
    "limit_exceeded": LimitExceededError,
}


def is_transient(error: BaseException) -> bool:
    """Return whether a retry may succeed, as it may after any `OSError` or `MemoryError`."""
    if isinstance(error, TagcastError):
        return error.transient
    return isinstance(error, OSError | MemoryError)


def serialize_error(error: TagcastError | OSError) -> str:
    """Encode the message and category of `error` as JSON, for a parent process."""
    names = (name for name, type_ in _SERIALIZED_TYPES.items() if isinstance(error, type_))
    category = "transient" if is_transient(error) else next(names, "other")
    return json.dumps({"category": category, "message": str(error)})


def deserialize_error(text: str) -> TagcastError:
    """Decode the output of `serialize_error`.

    >>> deserialize_error(serialize_error(ConflictError("batch 3 is already accepted")))
    ConflictError('batch 3 is already accepted')
    >>> deserialize_error(serialize_error(OSError("No space left on device")))
    TransientError('No space left on device')
    """
    fields = json.loads(text)
    types = _SERIALIZED_TYPES | {"transient": TransientError}
    return types.get(fields["category"], TagcastError)(fields["message"])
