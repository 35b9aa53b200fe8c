"""Previews and stores files of posts: for the CLI, the inbox and the dashboard."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import polars as pl
from tqdm import tqdm

from tagcast.errors import TagcastError, is_transient
from tagcast.ingestion.files import limits
from tagcast.ingestion.files.column_mapping import format_columns
from tagcast.ingestion.files.context import Origin, ReadReport, SkippedFile, TableColumns
from tagcast.ingestion.files.discovery import FileSource, find_files
from tagcast.ingestion.files.errors import REASON_HINTS, ReadError
from tagcast.ingestion.files.options import ReadOptions
from tagcast.ingestion.files.reader import create_no_posts_error, format_skipped, read_posts
from tagcast.ingestion.ingestor import Ingestor
from tagcast.ingestion.settings import ValidationSettings
from tagcast.ingestion.validation.rows import check_rows
from tagcast.services.erasure import try_clear_erased_copies
from tagcast.storage.batches import IngestBatch, check_demo_separation
from tagcast.storage.erasure import erase_deleted_posts
from tagcast.storage.post_frames import POST
from tagcast.storage.staging import summarize_rejections
from tagcast.workspace.paths import Workspace

_PREVIEW_SCHEMA = {name: dtype for name, dtype in POST.items() if name != "id"}
_MAX_REPORTED_REASONS = 3


@dataclass
class FilePreview:
    """How the start of a file would be ingested.

    Attributes:
        posts: The first valid posts: `user`, `created_at`, `text`, `is_repost` and `tags`.
        problems: The line number and the reason of the first rows that would be quarantined.
        problem_count: The number of such rows in the part that was read.
        error: Why the file cannot be ingested with the given options, if so.

    The other attributes are those of `ReadReport`, for the part that was read.
    """

    posts: pl.DataFrame
    formats: list[str]
    tables: list[TableColumns]
    sheets: list[str]
    skipped: list[SkippedFile]
    private_count: int
    problems: list[tuple[int | None, str]]
    problem_count: int
    error: ReadError | None


@dataclass
class IngestReport:
    """The result of `ingest_files`.

    Attributes:
        batches: One batch for each source that could be read.
        errors: One message for each source that could not. None names a command-line option.
        cli_hints: The command-line advice for `errors`.
        reasons: The result of `summarize_rejections` for `batches`.
        checked_live: The batch of the posts that were sent over HTTP since the last call.
        tables: The columns that were used in each table of `batches`.
        private_count: The number of records that were omitted because they are not public.
        private_paths: The files and directories that hold non-public data, which was not stored.
    """

    batches: list[IngestBatch] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    cli_hints: list[str] = field(default_factory=list)
    reasons: pl.DataFrame = field(default_factory=pl.DataFrame)
    checked_live: IngestBatch | None = None
    tables: list[TableColumns] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    private_count: int = 0
    private_paths: list[Path] = field(default_factory=list)

    @property
    def held(self) -> list[IngestBatch]:
        """The batches that failed their checks."""
        return [batch for batch in self.batches if batch.held]

    def get_totals(self) -> dict[str, int]:
        """Return the `added`, `updated`, `unchanged` and `rejected` counts of all batches."""
        names = ("added", "updated", "unchanged", "rejected")
        return {name: sum(getattr(batch, name) for batch in self.batches) for name in names}

    def add_error(self, error: TagcastError) -> None:
        """Record that a source could not be read."""
        self.errors.append(str(error))
        self.cli_hints.append(error.cli_hint)

    def format_summary(self, with_values: bool = False, with_cli_hints: bool = False) -> str:
        """Return everything except what `raise_if_incomplete` reports.

        Args:
            with_values: Quote the invalid cells. They may be post text, so not for logs.
            with_cli_hints: Name the options that would let quarantined rows be read.
        """
        stored = [batch for batch in self.batches if not batch.held]
        lines = [batch.format_summary() for batch in (*stored, self.checked_live) if batch]
        lines += format_read_details(self.tables, self.skipped, self.private_count)
        for row in self.reasons.head(_MAX_REPORTED_REASONS).iter_rows(named=True):
            location = "" if row["line"] is None else f", first at line {row['line']}"
            # `repr` escapes the control characters of a cell.
            reason = repr(row["reason" if with_values else "kind"])[1:-1]
            lines.append(f"{row['rows']:,} quarantined{location}: {reason}")
            lines += get_reason_hints(row["kind"]) if with_cli_hints else []
        return "\n".join(lines)

    def raise_if_incomplete(self) -> None:
        """Raise `TagcastError` if a source was unreadable or a batch was held."""
        if messages := self.errors + [batch.format_summary() for batch in self.held]:
            error = TagcastError("\n".join(messages))
            error.cli_hint = "\n".join(dict.fromkeys(filter(None, self.cli_hints)))
            raise error


def create_ingestor(workspace: Workspace) -> Ingestor:
    """Return an ingestor for the store and the validation settings of `workspace`."""
    return Ingestor(workspace.get_store(), workspace.read_params().validation, workspace.data_docs)


def preview_file(
    path: Path | str, options: ReadOptions | None = None, row_count: int = 10
) -> FilePreview:
    """Read up to about `CHUNK_ROWS` rows of a file, archive or directory, and store nothing.

    Args:
        row_count: The maximum length of the result's `posts` and `problems`.

    Returns:
        The preview. For an unreadable file it has `error`, and the headers if they were found.
    """
    report, error, frames = ReadReport(), None, []
    try:
        for frame in read_posts(Path(path), options, report):
            frames.append(frame)
            if sum(map(len, frames)) >= limits.CHUNK_ROWS:
                break
    except ReadError as read_error:
        error = read_error
    posts, problems = pl.DataFrame(schema=_PREVIEW_SCHEMA), []
    if frames:
        valid_rows, invalid_rows = check_rows(pl.concat(frames), ValidationSettings())
        posts = valid_rows.head(row_count).with_columns(
            user=pl.coalesce("handle", "account"), tags=pl.col("tags").str.split(" ").fill_null([])
        )
        problems = invalid_rows.select("line", "reason").rows()
    return FilePreview(
        posts.select(list(_PREVIEW_SCHEMA)),
        report.formats,
        [table for table in report.tables if table.used or error],
        report.sheets,
        report.skipped,
        report.private_count,
        problems[:row_count],
        len(problems),
        error,
    )


def ingest_files(
    workspace: Workspace,
    paths: Iterable[Path | str | FileSource],
    options: ReadOptions | None = None,
    live: bool = False,
    on_progress: Callable[[int], None] | None = None,
) -> IngestReport:
    """Store each source in `paths` as a batch. A held or unreadable one does not stop the others.

    Args:
        live: Whether the posts are new traffic, which monitoring scores.
        on_progress: Called with the number of rows read so far from the current source.
    """
    sources, ingestor = find_files(paths), create_ingestor(workspace)
    if sources:
        with ingestor.store.read() as connection:
            check_demo_separation(connection, demo=False)
    report = IngestReport(checked_live=ingestor.check_live_batch())
    deleted_posts, recognized = [], []
    reports_by_argument: dict[Path, ReadReport] = defaultdict(ReadReport)
    for source in sources:
        read_report = ReadReport()
        try:
            frames = _track_progress(read_posts(source, options, read_report), source, on_progress)
            if (first_frame := next(frames, None)) is not None:
                frames = chain([first_frame], frames)
                report.batches.append(ingestor.ingest_chunks(frames, source.name, live))
                report.tables += [table for table in read_report.tables if table.used]
                recognized.append(source)
        except TagcastError as error:
            if is_transient(error):
                raise
            report.add_error(error)
            recognized.append(source)
        else:
            report.skipped += read_report.skipped
        report.private_count += read_report.private_count
        report.private_paths += _list_private_paths(source, read_report, source in recognized[-1:])
        reports_by_argument[source.argument].skipped += read_report.skipped
        reports_by_argument[source.argument].private_count += read_report.private_count
        deleted_posts += read_report.deleted_posts
    for argument, read_report in reports_by_argument.items():
        if all(source.argument != argument for source in recognized):
            report.add_error(create_no_posts_error(argument.resolve().name, read_report))
    report.reasons = summarize_rejections(ingestor.store, [batch.id for batch in report.batches])
    if erase_deleted_posts(ingestor.store, deleted_posts):
        try_clear_erased_copies(workspace, force=True)
    return report


def format_read_details(
    tables: list[TableColumns], skipped: list[SkippedFile], private_count: int
) -> list[str]:
    """Return lines that state the columns that were used and what was not read."""
    names_by_columns = defaultdict(list)
    for table in tables:
        if table.used:
            names_by_columns[format_columns(table.used)].append(repr(table.name)[1:-1])
    lines = [
        f"Columns of {names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)}: {columns}."
        for columns, names in names_by_columns.items()
    ]
    lines += format_skipped(skipped)
    return lines + [f"Left out as not public: {private_count:,}."] * bool(private_count)


def get_reason_hints(reason: str) -> list[str]:
    """Return the command-line advice for a row that was quarantined for `reason`."""
    return [hint for pattern, hint in REASON_HINTS.items() if pattern in reason]


def _list_private_paths(source: FileSource, report: ReadReport, is_recognized: bool) -> list[Path]:
    if source.private_paths:
        return source.private_paths
    is_part_of_download = source.origin is Origin.BESIDE_DOWNLOAD and not is_recognized
    has_private_data = report.has_private_files or report.private_count or is_part_of_download
    return [source.path] if has_private_data else []


def _track_progress(
    frames: Iterable[pl.DataFrame], source: FileSource, on_progress: Callable[[int], None] | None
) -> Iterator[pl.DataFrame]:
    row_count = 0
    with tqdm(
        desc=f"Reading {source.name}", unit=" rows", delay=1, leave=False, disable=None
    ) as bar:
        for frame in frames:
            yield frame
            row_count += frame.height
            bar.update(frame.height)
            if on_progress:
                on_progress(row_count)
