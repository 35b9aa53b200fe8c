"""Reads the public posts of a file, an archive or an account download as `INCOMING` frames."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import polars as pl

from tagcast.ingestion.files import limits
from tagcast.ingestion.files.context import Origin, ReadContext, ReadReport, SkippedFile
from tagcast.ingestion.files.discovery import (
    FileSource,
    create_archive_download,
    find_files,
    select_members,
)
from tagcast.ingestion.files.errors import (
    NotPostsError,
    PrivateFileError,
    create_private_account_error,
)
from tagcast.ingestion.files.failures import wrap_file_errors
from tagcast.ingestion.files.members import Member, open_archive, split_into_chunks
from tagcast.ingestion.files.options import ReadOptions
from tagcast.ingestion.formats import registry
from tagcast.ingestion.formats.base import Download
from tagcast.ingestion.formats.rows import create_incoming_frame

__all__ = ["create_no_posts_error", "find_files", "format_skipped", "read_posts"]

_MAX_LISTED_FILES = 10


def read_posts(
    source: FileSource | Path, options: ReadOptions | None = None, report: ReadReport | None = None
) -> Iterator[pl.DataFrame]:
    """Yield the public posts of `source` as non-empty `INCOMING` frames of bounded size.

    Args:
        source: A result of `find_files`, or a path, all of whose sources are read.
        options: Defaults to `ReadOptions()`.
        report: Receives the columns that were used and the files that were skipped.

    Raises:
        ReadError: If a file is unreadable, or a path that the user named has no public post. A
            file that was found in a directory and holds no posts is skipped instead.
    """
    options, report = options or ReadOptions(), report or ReadReport()
    sources, row_count = find_files([source]), 0
    for item in sources:
        report.skipped += item.skipped
        report.has_private_files |= bool(item.private_paths)
        if item.is_skipped:
            continue
        context = ReadContext(item.name, options, report, item.origin)
        frames = _read_source(item, context)
        if not item.is_named_file:
            frames = _skip_unrecognized(frames, context)
        with wrap_file_errors(item.name):
            for frame in filter(len, frames):
                row_count += len(frame)
                yield frame
    if not row_count and (not isinstance(source, FileSource) or source.is_named_file):
        raise create_no_posts_error(sources[0].argument.resolve().name, report)


def create_no_posts_error(name: str, report: ReadReport) -> NotPostsError:
    """Return the error for the file or directory `name`, in which no public post was found."""
    errors = [(skipped.name, skipped.error) for skipped in report.skipped if skipped.error]
    # An error that an option can resolve is the most useful.
    for file_name, error in sorted(errors, key=lambda item: item[1].option is None)[:1]:
        location = name if file_name == name else f"{name}: {file_name}"
        message = f"{location}: {str(error).rstrip('.')}."
        return NotPostsError(message, error.option, error.field, error.cli_hint)
    message = f"{name}: it holds no posts."
    if report.private_count:
        message = f"{name}: it holds no public posts, and {report.private_count:,} private records."
    return NotPostsError(" ".join([message, *format_skipped(report.skipped)]))


def format_skipped(skipped: list[SkippedFile]) -> list[str]:
    """Return one sentence per reason, which lists the names that were skipped for it."""
    names_by_reason: dict[str, list[str]] = {}
    for item in dict.fromkeys(skipped):
        # `repr` escapes control characters and undecodable bytes.
        names_by_reason.setdefault(item.reason, []).append(repr(item.name)[1:-1])
    sentences = []
    for reason, names in names_by_reason.items():
        omitted_count = len(names) - _MAX_LISTED_FILES
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        sentences.append(f"Skipped ({reason}): {', '.join(names[:_MAX_LISTED_FILES])}{suffix}.")
    return sentences


def _read_source(source: FileSource, context: ReadContext) -> Iterator[pl.DataFrame]:
    if source.download:
        yield from _read_download(source.download, context)
        return
    with open_archive(source.path) as members:
        if members is None:
            yield from _read_member(Member.from_path(source.path), context)
        else:
            yield from _read_archive(members, context)


def _read_archive(members: list[Member], context: ReadContext) -> Iterator[pl.DataFrame]:
    report, selection = context.report, select_members(members, is_archive=True)
    report.has_private_files |= bool(selection.private_names or selection.downloads)
    report.skipped += selection.list_private()
    report.skipped += [
        SkippedFile(name, "unsupported type") for name in selection.unsupported_names
    ]
    for match in selection.downloads:
        report.skipped += match.list_skipped()
        download = create_archive_download(match, members, context.name)
        yield from _skip_unrecognized(_read_download(download, context), context)
    for member, origin in selection.candidates:
        member_context = replace(context, name=str(member.name), origin=origin)
        with wrap_file_errors(member.name):
            yield from _skip_unrecognized(_read_member(member, member_context), member_context)


def _read_download(download: Download, context: ReadContext) -> Iterator[pl.DataFrame]:
    format_, report = download.format, context.report
    report.add_format(format_.name)
    if not download.post_members:
        raise NotPostsError(f"the {format_.name} has no posts. {format_.missing_posts_advice}")
    owner, user = format_.find_owner(download), context.options.user
    if owner and owner.is_private:
        raise create_private_account_error()
    if owner and not (owner.is_display_name and user):
        user = owner.name
    # Columns that were specified for other files do not apply to a download.
    columns = context.options.columns if context.name == download.post_members[0].name.name else {}
    context = replace(
        context,
        options=replace(context.options, user=user, columns=columns),
        origin=Origin.EXPLICIT,
        handles={owner.author_id: owner.name} if owner and owner.author_id else {},
    )
    if format_.read:
        chunks = split_into_chunks(format_.read(download, context), lambda row: len(row.text or ""))
        yield from map(create_incoming_frame, chunks)
        return
    for member in download.post_members:
        name = member.name.name
        with nullcontext() if name == context.name else wrap_file_errors(name):
            yield from _read_member(member, replace(context, name=name))


def _read_member(member: Member, context: ReadContext) -> Iterator[pl.DataFrame]:
    # Reading this far triggers the compression ratio limit before any time is spent on parsing.
    member.read_head(limits.RATIO_CHECK_THRESHOLD + 1)
    format_ = next(format_ for format_ in registry.FILE_FORMATS if format_.matches(member))
    try:
        for frame in format_.read(member, context):
            context.report.add_format(format_.name)
            yield frame
    except PrivateFileError:
        context.report.has_private_files = True
        raise


def _skip_unrecognized(
    frames: Iterator[pl.DataFrame], context: ReadContext
) -> Iterator[pl.DataFrame]:
    """Yield `frames`. If they end in `NotPostsError` before the first, report the file skipped."""
    report = context.report
    table_count, skipped_count, has_rows = len(report.tables), len(report.skipped), False
    try:
        for frame in filter(len, frames):
            has_rows = True
            yield frame
    except NotPostsError as error:
        if has_rows:
            raise
        for table in report.tables[table_count:]:
            table.used.clear()
        # The rest of the message lists headers or keys, which do not belong in a log.
        reason = str(error).partition(". ")[0].rstrip(".")
        report.skipped.append(SkippedFile(context.name, reason, error))
    if not has_rows and len(report.skipped) == skipped_count:
        report.skipped.append(SkippedFile(context.name, "no public posts"))
