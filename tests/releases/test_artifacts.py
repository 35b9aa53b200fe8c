import json
import os
from pathlib import Path
from uuid import uuid4

import pytest

from tagcast.errors import TagcastError
from tagcast.releases.artifacts import ArtifactStore, CorruptArtifactError


@pytest.fixture
def source_directory(tmp_path):
    (tmp_path / "source" / "deep").mkdir(parents=True)
    (tmp_path / "source" / "deep" / "a.bin").write_bytes(bytes(range(256)))
    return tmp_path / "source"


@pytest.mark.parametrize("root", ["memory://{name}", "{directory}/odd [name] *?"])
def test_a_directory_is_stored_found_read_and_removed(root, source_directory, tmp_path):
    artifacts = ArtifactStore(root.format(name=uuid4().hex, directory=tmp_path))
    artifacts.put(source_directory, "runs/1", {"note.txt": "é"})

    assert artifacts.find("runs/*") == ["runs/1"]
    with artifacts.open("runs/1") as copy:
        assert (copy / "deep" / "a.bin").read_bytes() == bytes(range(256))
        assert (copy / "note.txt").read_text("utf-8") == "é"
    artifacts.remove("runs/1")
    artifacts.remove("runs/1")
    assert not artifacts.verify_checksums("runs/1")


@pytest.mark.parametrize("name", ["deep/a.bin", "manifest.json"])
@pytest.mark.parametrize("content", [None, b"", b"{}", b"[]", bytes(range(255)) + b"\0"])
def test_any_corruption_is_detected(name, content, source_directory, tmp_path):
    artifacts = ArtifactStore(str(tmp_path / "root"))
    artifacts.put(source_directory, "x")
    file = tmp_path / "root" / "x" / name
    file.unlink() if content is None else file.write_bytes(content)

    with (
        pytest.raises(CorruptArtifactError, match="root/x is missing or damaged"),
        artifacts.open("x"),
    ):
        pass


def test_a_newer_format_is_refused_and_not_reported_as_corrupt(source_directory, tmp_path):
    artifacts = ArtifactStore(str(tmp_path / "root"))
    artifacts.put(source_directory, "x")
    (tmp_path / "root" / "x" / "manifest.json").write_text(json.dumps({"format": 2}))

    with pytest.raises(TagcastError, match="newer tagcast"):
        artifacts.verify_checksums("x")


def test_a_large_file_is_read_at_load_only_if_its_size_or_time_changed(source_directory, tmp_path):
    (source_directory / "large.bin").write_bytes(bytes(2 << 20))
    artifacts = ArtifactStore(str(tmp_path / "root"))
    artifacts.put(source_directory, "x")
    file = tmp_path / "root" / "x" / "large.bin"
    modified_ns = file.stat().st_mtime_ns
    file.write_bytes(b"\1" * (2 << 20))

    os.utime(file, ns=(0, modified_ns + 10**9))
    with pytest.raises(CorruptArtifactError, match=r"large\.bin"), artifacts.open("x"):
        pass
    os.utime(file, ns=(0, modified_ns))
    with artifacts.open("x") as directory:
        assert directory == file.parent
    assert not artifacts.verify_checksums("x")


@pytest.mark.parametrize("is_posix", [True, False])
def test_files_are_linked_and_directories_opened_only_on_posix(
    source_directory, tmp_path, monkeypatch, is_posix
):
    opened_paths, open_descriptor = [], os.open

    def record_open(path, *arguments, **options):
        opened_paths.append(Path(path))
        return open_descriptor(path, *arguments, **options)

    monkeypatch.setattr("tagcast.filesystem._IS_POSIX", is_posix)
    monkeypatch.setattr(os, "open", record_open)
    artifacts = ArtifactStore(str(tmp_path / "root"))
    artifacts.put(source_directory, "x", link=True)

    assert artifacts.verify_checksums("x")
    assert any(path.is_dir() for path in opened_paths) == is_posix
    assert (tmp_path / "root/x/deep/a.bin").samefile(source_directory / "deep/a.bin") == is_posix
