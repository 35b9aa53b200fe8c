"""The state that the readers of one file share, and the report that they fill in."""

from dataclasses import dataclass, field
from enum import Enum, auto

from tagcast.ingestion.files.errors import NotPostsError
from tagcast.ingestion.files.options import ReadOptions


class Origin(Enum):
    """How a file was selected, which sets the evidence required to read it as posts."""

    # Named by the user, or a known post file of an account download.
    EXPLICIT = auto()
    # Found in a directory or an archive.
    DISCOVERED = auto()
    # Found next to the files of an account download, of which it may be a part.
    BESIDE_DOWNLOAD = auto()


@dataclass(frozen=True)
class TableColumns:
    """The headers of one table, and the header that was used for each post field."""

    name: str
    available: list[str]
    used: dict[str, str]


@dataclass(frozen=True)
class SkippedFile:
    """A file, directory or sheet that was not read. `error` is set if it had to be opened."""

    name: str
    reason: str
    error: NotPostsError | None = field(default=None, compare=False)


@dataclass
class ReadReport:
    """What the readers used and omitted.

    Attributes:
        formats: The names of the formats that were read, without duplicates.
        sheets: The sheet names of the workbooks that were opened.
        private_count: The number of records omitted because they are not public.
        has_private_files: Whether the input is an account download or includes a private file.
        deleted_posts: The author id (or handle) and post id of each post listed as deleted.
    """

    formats: list[str] = field(default_factory=list)
    tables: list[TableColumns] = field(default_factory=list)
    sheets: list[str] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    private_count: int = 0
    has_private_files: bool = False
    deleted_posts: list[tuple[str, str]] = field(default_factory=list)

    def add_format(self, name: str) -> None:
        """Append `name` to `formats` unless it is already there."""
        if name not in self.formats:
            self.formats.append(name)


@dataclass(frozen=True)
class ReadContext:
    """The arguments of every format's reader.

    Attributes:
        name: The file's name in reports.
        handles: The handle of each author id, for records that have only the id. Readers add
            the handles that they find.
    """

    name: str
    options: ReadOptions
    report: ReadReport
    origin: Origin = Origin.EXPLICIT
    handles: dict[str, str] = field(default_factory=dict)
