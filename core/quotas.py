"""The memory and processor time that this process may use: the machine's, or less in a container or a batch job."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
_MEMORY_INFO = Path("/proc/meminfo")
# The names of each figure in versions 2 and 1 of control groups.
_LIMIT = ("memory.max", "memory.limit_in_bytes")
_USAGE = ("memory.current", "memory.usage_in_bytes")


def memory_bytes() -> int:
    return min([_physical_bytes(), *_memory_limits().values()])


def free_memory_bytes() -> int:
    """Cached files count as free."""
    free = [1024 * _figures(_MEMORY_INFO)["MemAvailable:"]]
    for group, limit in _memory_limits().items():
        figures = _figures(group / "memory.stat")
        prefix = "total_" if "total_active_file" in figures else ""
        cached = figures.get(f"{prefix}active_file", 0) + figures.get(f"{prefix}inactive_file", 0)
        free.append(limit - int(_words(group, *_USAGE)[0]) + cached)
    return min(free)


def cpu_quota() -> float:
    """Return how many cores' worth of time there is before the kernel throttles this process."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        words = _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if words and words[0].isdecimal():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def _physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@cache
def _memory_limits() -> dict[Path, int]:
    limits = {}
    for group in _groups("memory"):
        words = _words(group, *_LIMIT)
        if words and words[0].isdecimal() and int(words[0]) < _physical_bytes():
            limits[group] = int(words[0])
    return limits


def _groups(controller: str) -> Iterator[Path]:
    """Yield this process's control group and all above it. Slurm limits a job, and runs its tasks further down."""
    with suppress(FileNotFoundError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents):
                yield _GROUPS / controllers / group


def _words(group: Path, *files: str) -> list[str]:
    """Return the words of those files that are there."""
    words = []
    for file in files:
        with suppress(OSError):
            words += (group / file).read_text().split()
    return words


def _figures(file: Path) -> dict[str, int]:
    lines = map(str.split, file.read_text().splitlines())
    return {name: int(figure) for name, figure, *_ in lines}
