"""Errors of the file readers. A message names no command-line option; `cli_hint` does."""

from tagcast.errors import TagcastError

UNDECODABLE_REASON = "not UTF-8: save the file as UTF-8, or specify its encoding"
UNKNOWN_ZONE_REASON = "the time zone abbreviation is ambiguous or unknown"
INVALID_REPOST_FLAG_REASON = "neither yes nor no in the repost column"

# Command-line advice for each reason above, which may also be the reason of a quarantined row.
REASON_HINTS = {
    UNDECODABLE_REASON: "Give --encoding NAME. Excel on Windows writes cp1252.",
    UNKNOWN_ZONE_REASON: "Give --timezone ZONE, such as America/Chicago.",
    INVALID_REPOST_FLAG_REASON: "To ignore the repost column, give --column is_repost=",
}


class ReadError(TagcastError):
    """A file cannot be read with the given `ReadOptions`.

    Attributes:
        option: The attribute of `ReadOptions` that can resolve the error, if any.
        field: The post field to specify, if `option` is "columns".
    """

    def __init__(
        self, message: str, option: str | None = None, field: str | None = None, cli_hint: str = ""
    ) -> None:
        super().__init__(message)
        self.option = option
        self.field = field
        self.cli_hint = cli_hint


class NotPostsError(ReadError):
    """A file is not recognized as posts. Inside a directory or an archive, it is skipped."""


class PrivateFileError(NotPostsError):
    """A file holds private messages. No option makes it readable."""


def create_encoding_error(prefix: str = "") -> ReadError:
    """Return the error for undecodable bytes, with `prefix` before its message."""
    hint = REASON_HINTS[UNDECODABLE_REASON]
    return ReadError(prefix + UNDECODABLE_REASON, "encoding", cli_hint=hint)


def create_private_account_error() -> PrivateFileError:
    """Return the error for the download of an account that only its followers can view."""
    return PrivateFileError("the account is private, and only public posts are stored")


def create_missing_author_error(message: str) -> ReadError:
    """Return the error for posts that name no author."""
    return ReadError(message, "user", cli_hint="Give --user NAME.")
