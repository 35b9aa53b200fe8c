"""Decides from their paths which files of a directory or an archive are opened."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from tagcast.ingestion.files.context import Origin, SkippedFile
from tagcast.ingestion.files.errors import ReadError
from tagcast.ingestion.files.failures import wrap_file_errors
from tagcast.ingestion.files.members import Member
from tagcast.ingestion.formats import registry
from tagcast.ingestion.formats.base import Download, DownloadFormat
from tagcast.ingestion.formats.privacy import find_private_prefix

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz")
_SIGNATURE_SEARCH_SIZE = 2**16
_PRIVATE_NAME_REASON = "the name indicates private messages"


@dataclass(frozen=True)
class FileSource:
    """The input of one batch: a file, an archive, or an extracted account download.

    Attributes:
        path: The file, or the root directory of `download`.
        argument: The path in which `find_files` found it.
        skipped: The files that belong to it and are not opened. If `is_skipped`, only itself.
        private_paths: The files and directories of it that may hold private data.
    """

    path: Path
    argument: Path
    origin: Origin = Origin.EXPLICIT
    download: Download | None = None
    skipped: list[SkippedFile] = field(default_factory=list)
    is_skipped: bool = False
    private_paths: list[Path] = field(default_factory=list)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def is_named_file(self) -> bool:
        """Whether the user named this file, as opposed to a directory that contains it."""
        return self.path == self.argument and not self.path.is_dir()

    @property
    def name(self) -> str:
        """The last component of `path`, as valid Unicode."""
        return self.path.resolve().name.encode(errors="replace").decode()


@dataclass
class DownloadMatch:
    """A download among a list of files.

    Attributes:
        root: The relative path of its root directory: empty, or ending in "/".
        owns_subdirectories: Whether it has the platform's directory layout, unlike loose files.
        unopened_names: The relative paths of its other files, or of their directories.
    """

    format: DownloadFormat
    root: str
    post_members: list[Member] = field(default_factory=list)
    owns_subdirectories: bool = False
    unopened_names: dict[str, None] = field(default_factory=dict)

    def add_unopened(self, name: str) -> None:
        """Record the outermost directory of `name` without a post file, or else `name` itself.

        The paths inside a directory of messages name the account's contacts.
        """
        post_names = [str(member.name) for member in self.post_members]
        directories = (name[: match.end()] for match in re.finditer("/", name))
        unopened = (
            directory
            for directory in directories
            if len(directory) > len(self.root)
            and not any(post_name.startswith(directory) for post_name in post_names)
        )
        self.unopened_names[next(unopened, name)] = None

    def list_skipped(self) -> list[SkippedFile]:
        """Return `unopened_names` for a report, relative to the root."""
        reason = f"not public posts of the {self.format.name}"
        return [SkippedFile(name.removeprefix(self.root), reason) for name in self.unopened_names]


@dataclass
class Selection:
    """The classification of the files of a directory or an archive.

    Attributes:
        candidates: Files outside any download that are opened to see whether they hold posts.
        private_names: Relative paths that are not opened because of their names.
        unsupported_names: Relative paths that have the suffix of no format.
    """

    downloads: list[DownloadMatch]
    candidates: list[tuple[Member, Origin]] = field(default_factory=list)
    private_names: dict[str, None] = field(default_factory=dict)
    unsupported_names: list[str] = field(default_factory=list)

    def list_private(self) -> list[SkippedFile]:
        """Return `private_names` for a report."""
        return [SkippedFile(name, _PRIVATE_NAME_REASON) for name in self.private_names]


def find_files(paths: Iterable[Path | str | FileSource]) -> list[FileSource]:
    """Return the sources in `paths`, without duplicates. A directory is searched recursively.

    Raises:
        ReadError: If a path does not exist, or is a directory without a supported file.
    """
    sources: dict[tuple[Path, str | None], FileSource] = {}
    for path in paths:
        for source in [path] if isinstance(path, FileSource) else _list_sources(Path(path)):
            # Loose files of several downloads can have the same root.
            pattern = source.download.format.post_pattern if source.download else None
            key = (source.path.resolve(), pattern)
            if key not in sources or source.is_named_file:
                sources[key] = source
    return list(sources.values())


def select_members(members: list[Member], is_archive: bool) -> Selection:
    """Classify `members`, whose names are relative. At most their first bytes are read.

    In an archive that contains a download, no other file is a candidate.
    """
    members = [member for member in members if not any(map(_is_hidden, member.name.parts))]
    selection = Selection(_match_downloads(members))
    post_names = {member.name for it in selection.downloads for member in it.post_members}
    suffixes = [suffix for format_ in registry.FILE_FORMATS for suffix in format_.suffixes]
    suffixes += () if is_archive else _ARCHIVE_SUFFIXES
    innermost_first = sorted(selection.downloads, key=lambda it: -len(it.root))
    for member in (member for member in members if member.name not in post_names):
        name = str(member.name)
        enclosing = [it for it in innermost_first if name.startswith(it.root)]
        owner = next((it for it in enclosing if is_archive or _is_owned(it, name)), None)
        if owner or (is_archive and innermost_first):
            (owner or innermost_first[0]).add_unopened(name)
        elif private_prefix := find_private_prefix(name):
            selection.private_names[private_prefix] = None
        elif PurePosixPath(name.lower().removesuffix(".gz")).suffix not in suffixes:
            selection.unsupported_names.append(name)
        else:
            origin = Origin.BESIDE_DOWNLOAD if enclosing else Origin.DISCOVERED
            selection.candidates.append((member, origin))
    return selection


def create_archive_download(match: DownloadMatch, members: list[Member], name: str) -> Download:
    """Return the download of `match` in the archive `name`, whose files are `members`."""

    def glob_members(pattern: str) -> list[Member]:
        return [
            member
            for member in members
            if str(member.name).startswith(match.root)
            and PurePosixPath("/", str(member.name).removeprefix(match.root)).match(f"/{pattern}")
        ]

    return _create_download(match, PurePosixPath(match.root).name or name, glob_members)


def _create_download(
    match: DownloadMatch, name: str, glob: Callable[[str], list[Member]]
) -> Download:
    return Download(match.format, name, match.format.select_members(match.post_members), glob)


def _create_disk_download(match: DownloadMatch, root: Path) -> Download:
    def glob_files(pattern: str) -> list[Member]:
        return [Member.from_path(path) for path in sorted(root.glob(pattern)) if path.is_file()]

    return _create_download(match, root.resolve().name, glob_files)


def _list_sources(path: Path) -> list[FileSource]:
    if not path.exists():
        raise ReadError(f"{path}: no such file or directory.")
    if not path.is_dir() and not path.is_file():
        raise ReadError(f"{path}: not a regular file. Save it to a file first.")
    with wrap_file_errors(path):
        sources = _list_directory_sources(path) if path.is_dir() else [_create_file_source(path)]
    if not sources:
        raise ReadError(f"{path}: the directory holds no table, JSON file or archive.")
    return sources


def _create_file_source(path: Path) -> FileSource:
    """Return the source for one file. A download's post file gets its owner from the download."""
    for match in _match_downloads([Member.from_path(path.absolute())]):
        if match.post_members:
            return FileSource(path, path, download=_create_disk_download(match, Path(match.root)))
    return FileSource(path, path)


def _list_directory_sources(directory: Path) -> list[FileSource]:
    members = [
        Member(PurePosixPath(path.relative_to(directory).as_posix()), partial(path.open, "rb"))
        for path in _walk_directory(directory)
    ]
    selection = select_members(members, is_archive=False)
    sources = [
        FileSource(directory / m.name, directory, origin) for m, origin in selection.candidates
    ]
    for match in selection.downloads:
        root = directory / match.root
        names = [*(str(member.name) for member in match.post_members), *match.unopened_names]
        sources.append(
            FileSource(
                root,
                directory,
                download=_create_disk_download(match, root),
                skipped=match.list_skipped(),
                private_paths=[directory / name for name in names],
            )
        )
    for skipped in selection.list_private():
        path = directory / skipped.name
        sources.append(
            FileSource(path, directory, skipped=[skipped], is_skipped=True, private_paths=[path])
        )
    return sorted(sources, key=lambda source: source.path)


def _walk_directory(directory: Path) -> Iterator[Path]:
    for path in sorted(directory.iterdir()):
        if _is_hidden(path.name):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _walk_directory(path)
        elif path.is_file():
            yield path


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))


def _match_downloads(members: list[Member]) -> list[DownloadMatch]:
    by_root: dict[tuple[DownloadFormat, str], DownloadMatch] = {}
    for member in members:
        name = str(member.name)
        for format_ in registry.DOWNLOAD_FORMATS:
            post_match = _match_path_end(format_.post_pattern, name)
            if post_match and not _has_signature(member, format_.signature):
                post_match = None
            if match := post_match or _match_path_end(format_.marker_pattern, name):
                root = name[: match.start()]
                download = by_root.setdefault((format_, root), DownloadMatch(format_, root))
                download.owns_subdirectories |= "/" in match[0]
                download.post_members += [member] if post_match else []
                break
    downloads = list(by_root.values())
    return [it for it in downloads if not any(_is_part_of(it, other) for other in downloads)]


def _is_part_of(inner: DownloadMatch, outer: DownloadMatch) -> bool:
    """Return whether `inner` is a stray marker or a message attachment inside `outer`."""
    if inner is outer or not inner.root.startswith(outer.root):
        return False
    is_attachment = find_private_prefix(inner.root.removeprefix(outer.root)) is not None
    return is_attachment or (bool(outer.post_members) and not inner.post_members)


def _match_path_end(pattern: str | None, name: str) -> re.Match[str] | None:
    return re.search(f"(?<![^/])(?:{pattern})$", name) if pattern else None


def _has_signature(member: Member, signature: bytes | None) -> bool:
    if signature is None:
        return True
    try:
        with wrap_file_errors(member.name):
            head = member.read_head(_SIGNATURE_SEARCH_SIZE)
    except ReadError:
        return False  # Reading the file reports the error, without stopping the other files.
    # Dropping the NUL bytes makes ASCII text in UTF-16 searchable.
    return re.search(signature, head.replace(b"\0", b"")) is not None


def _is_owned(download: DownloadMatch, name: str) -> bool:
    """Return whether the file `name`, under the root of `download`, is a part of it."""
    if download.owns_subdirectories and "/" in name.removeprefix(download.root):
        return True
    # No format reads JavaScript by itself, so such files are the rest of an X archive.
    if name.endswith(".js") and any(m.name.suffix == ".js" for m in download.post_members):
        return True
    return _match_path_end(download.format.marker_pattern, name) is not None
