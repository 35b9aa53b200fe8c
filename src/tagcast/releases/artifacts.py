"""The artifact store: immutable directories, each with a manifest of checksums."""

import filecmp
import json
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tagcast.errors import TagcastError, TransientError
from tagcast.filesystem import flush_to_disk, link_or_copy, remove_path

MANIFEST = "manifest.json"
FORMAT = 1
# `open` does not read a larger file whose size and modification time are those in the manifest.
_MAX_ALWAYS_VERIFIED_BYTES = 1 << 20


class CorruptArtifactError(TagcastError):
    """An artifact directory is missing, or does not match its manifest."""


class ArtifactStore:
    """Artifacts under `root`, a local directory or a URL such as `s3://bucket/prefix`.

    Every `path` argument is relative to `root`.
    """

    def __init__(self, root: str) -> None:
        self.is_local = "://" not in root
        self.root = str(Path(root).expanduser().resolve()) if self.is_local else root.rstrip("/")

    def get_uri(self, path: str) -> str:
        """Return the absolute path or the URL of `path`."""
        return f"{self.root}/{path}"

    def put(
        self,
        directory: Path | None,
        path: str,
        texts: Mapping[str, str] | None = None,
        link: bool = False,
        sibling: Path | None = None,
    ) -> None:
        """Store the files of `directory`, if there is one, and `texts` at `path`.

        The manifest is written last, so a partial copy is never read.

        Args:
            texts: The content of additional files, by name.
            link: Use hard links where possible. Only for data that can be rebuilt, since
                corruption of a source file then reaches the artifact.
            sibling: A local directory. Its equal files are the source of local ones.
        """
        files = _list_files(directory) if directory else {}
        checksums = {name: _compute_checksum(file) for name, file in files.items()}
        stats = {}
        with self._open_filesystem() as filesystem:
            if self.is_local:
                Path(self.root).mkdir(mode=0o700, parents=True, exist_ok=True)
            for name, file in files.items():
                uri = self.get_uri(f"{path}/{name}")
                if self.is_local:
                    Path(uri).parent.mkdir(parents=True, exist_ok=True)
                    if sibling and _are_equal(file, sibling / name):
                        file = sibling / name
                    (link_or_copy if link else shutil.copyfile)(file, uri)
                    stats[name] = _get_size_and_time(Path(uri))
                else:
                    filesystem.put_file(str(file), uri)
            for name, text in (texts or {}).items():
                filesystem.pipe_file(self.get_uri(f"{path}/{name}"), text.encode())
                checksums[name] = zlib.crc32(text.encode())
            manifest = json.dumps({"format": FORMAT, "files": checksums, "stats": stats})
            filesystem.pipe_file(self.get_uri(f"{path}/{MANIFEST}"), manifest.encode())
        if self.is_local:  # The decision log is durable, so what it refers to must be too.
            target = Path(self.get_uri(path))
            for entry in (*target.rglob("*"), target, target.parent):
                flush_to_disk(entry)

    @contextmanager
    def open(self, path: str, read_all: bool = False) -> Iterator[Path]:
        """Yield `path` as a verified local directory; a remote one's copy lasts for the block.

        Args:
            read_all: Also verify the checksums of large files that appear to be unmodified.

        Raises:
            CorruptArtifactError: A file is missing or modified.
        """
        if self.is_local:
            yield self._verify_directory(Path(self.get_uri(path)), path, read_all)
            return
        with tempfile.TemporaryDirectory(prefix="tagcast-") as temporary_directory:
            with self._open_filesystem() as filesystem:
                if filesystem.exists(self.get_uri(f"{path}/{MANIFEST}")):
                    filesystem.get(self.get_uri(path) + "/", temporary_directory, recursive=True)
            yield self._verify_directory(Path(temporary_directory), path, read_all)

    def verify_checksums(self, path: str) -> bool:
        """Return whether `path` exists and every byte of it matches its manifest."""
        try:
            with self.open(path, read_all=True):
                return True
        except CorruptArtifactError:
            return False

    def find(self, pattern: str) -> list[str]:
        """Return the paths that match a glob `pattern`, such as `runs/*`."""
        if self.is_local:  # The root's own name may contain glob characters.
            return [
                path.relative_to(self.root).as_posix() for path in Path(self.root).glob(pattern)
            ]
        with self._open_filesystem() as filesystem:
            depth, matches = pattern.count("/") + 1, filesystem.glob(self.get_uri(pattern))
            return ["/".join(match.split("/")[-depth:]) for match in matches]

    def remove(self, path: str) -> None:
        """Delete `path` if it exists, or raise `TransientError` if that fails."""
        with self._open_filesystem() as filesystem:
            if self.is_local:
                remove_path(Path(self.get_uri(path)))
            elif filesystem.exists(self.get_uri(path)):
                filesystem.rm(self.get_uri(path), recursive=True)

    @contextmanager
    def _open_filesystem(self) -> Iterator[Any]:
        import fsspec

        options = {"auto_mkdir": True} if self.is_local else {"use_listings_cache": False}
        try:
            yield fsspec.url_to_fs(self.root, **options)[0]
        except Exception as error:  # Each storage client has its own exception types.
            raise TransientError(f"cannot use the artifact root {self.root}: {error}") from error

    def _verify_directory(self, directory: Path, path: str, read_all: bool) -> Path:
        try:
            manifest = json.loads((directory / MANIFEST).read_bytes())
            if manifest["format"] > FORMAT:
                raise TagcastError(
                    f"{self.get_uri(path)} was written by a newer tagcast; upgrade to read it"
                )
            stats = {} if read_all else manifest.get("stats", {})
            for name, checksum in manifest["files"].items():
                current = _get_size_and_time(directory / name)
                is_trusted = current[0] > _MAX_ALWAYS_VERIFIED_BYTES and current == stats.get(name)
                if not is_trusted and _compute_checksum(directory / name) != checksum:
                    raise ValueError(f"the checksum of {name} does not match")
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise CorruptArtifactError(
                f"{self.get_uri(path)} is missing or damaged ({error})"
            ) from error
        return directory


def _list_files(directory: Path) -> dict[str, Path]:
    """Return the files under `directory`, except its manifest, by relative path."""
    files = [
        file for file in directory.rglob("*") if file.is_file() and file != directory / MANIFEST
    ]
    return {file.relative_to(directory).as_posix(): file for file in sorted(files)}


def _are_equal(file: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(file, other, shallow=False)


def _get_size_and_time(file: Path) -> list[int]:
    stat = file.stat()
    return [stat.st_size, stat.st_mtime_ns]


def _compute_checksum(file: Path) -> int:
    """Return the CRC-32 of `file`."""
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
