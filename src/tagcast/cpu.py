"""The number of CPUs that this process may use, and the thread settings that follow from it."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


def get_cpu_count() -> int:
    """Return the CPUs in the affinity mask, or the cgroup's CPU quota rounded up if it is lower."""
    return min([_count_assigned_cpus(), *(math.ceil(quota) for quota in _read_cpu_quotas())])


def configure_threads() -> None:
    """Set defaults in the environment for libraries that are not imported yet.

    OpenMP ignores a cgroup's quota, and its idle threads busy-wait, which slows training several
    times over when other processes share the CPUs. Variables that are already set stay.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if (cpu_count := get_cpu_count()) < _count_assigned_cpus():
        for name in _THREAD_COUNT_VARIABLES:
            os.environ.setdefault(name, str(cpu_count))


def _count_assigned_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _read_cpu_quotas() -> Iterator[float]:
    """Yield the quota, in CPUs, of each cgroup that limits this process."""
    group = Path()
    with suppress(OSError):
        for line in _PROCESS_CGROUPS.read_text("utf-8").splitlines():
            if line.startswith("0::/"):
                group = Path(line.removeprefix("0::/"))
    version_1_files = [_CGROUP_ROOT / "cpu" / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
    version_2_files = [[_CGROUP_ROOT / path / "cpu.max"] for path in (group, *group.parents)]
    for files in (version_1_files, *version_2_files):
        with suppress(OSError, ValueError):  # Without a limit, the quota is "max" or -1.
            quota, period = map(int, " ".join(file.read_text("utf-8") for file in files).split())
            if quota > 0:
                yield quota / period
