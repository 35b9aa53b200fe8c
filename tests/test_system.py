"""The bottom layer: file operations and the CPU quota."""

import os

import pytest

from tagcast import cpu
from tagcast.filesystem import replace_atomically, write_atomically


def test_a_failed_replacement_leaves_the_file_and_no_temporary_file(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("old")
    with pytest.raises(RuntimeError), replace_atomically(file) as temporary_file:
        temporary_file.write_text("partial")
        raise RuntimeError
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(file, "old")]


def test_a_replacement_keeps_permissions_and_symbolic_links(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.write_text("old")
    file.chmod(0o640)
    link.symlink_to(file)

    write_atomically(link, "né")
    assert (link.is_symlink(), file.read_text("utf-8")) == (True, "né")
    assert file.stat().st_mode & 0o777 == 0o640
    write_atomically(file, b"secret", private=True)
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "150000 100000"}, 2),
        ({"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_thread_counts_follow_the_cpu_quota(tmp_path, monkeypatch, files, expected_count):
    for name, text in {**files, "cgroup": "0::/a/b\n"}.items():
        write_atomically(tmp_path / name, text)
    monkeypatch.setattr(cpu, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpu, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(os, "environ", {"POLARS_MAX_THREADS": "7"})

    cpu.configure_threads()

    assert cpu.get_cpu_count() == expected_count
    assert os.environ.get("OMP_NUM_THREADS", "16") == str(expected_count)
    assert (os.environ["OMP_WAIT_POLICY"], os.environ["POLARS_MAX_THREADS"]) == ("PASSIVE", "7")
