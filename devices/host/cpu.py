"""What Linux says about this machine's processor."""

import contextlib
import itertools
import os
import platform
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from tunefleet.core.quotas import cpu_quota
from tunefleet.devices.host.processes import threads_of
from tunefleet.workloads.facts import DeviceFacts

Core = tuple[int, ...]
"""The logical CPUs of one physical core."""

_USUAL_NAMES = {"pni": "sse3", "sse4_1": "sse41", "sse4_2": "sse42", "asimd": "neon"}


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


@cache
def _cpuinfo() -> dict[str, str]:
    first_cpu = _read("/proc/cpuinfo").split("\n\n")[0]
    pairs = (line.partition(":") for line in first_cpu.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def cpu_name() -> str:
    return _cpuinfo().get("model name") or f"{platform.machine()} {_cpuinfo().get('CPU part', 'CPU')}"


def _vendor() -> str:
    return _cpuinfo().get("vendor_id") or _cpuinfo().get("CPU implementer", "unknown")


def cpu_features() -> tuple[str, ...]:
    """Return the instruction sets, under the kernel's names and the usual ones."""
    flags = (_cpuinfo().get("flags") or _cpuinfo().get("Features", "")).split()
    usual_names = [_USUAL_NAMES[flag] for flag in flags if flag in _USUAL_NAMES]
    return tuple(sorted({*flags, *usual_names}))


def _vector_width(features: tuple[str, ...]) -> int:
    """Return how many floats the widest of these instruction sets holds."""
    if "avx512f" in features:
        return 16
    if "avx" in features:
        return 8
    return 4


def cpu_facts(name: str = "", features: tuple[str, ...] = ()) -> DeviceFacts:
    """Describe the processor, or one with this name and these features that it emulates."""
    features = features or cpu_features()
    return DeviceFacts("cpu", name or cpu_name(), _vendor(), vector_width=_vector_width(features), features=features)


def cpu_mhz(cpu: int) -> float | None:
    if khz := _read(f"/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_cur_freq"):
        return int(khz) / 1000
    if nominal := _cpuinfo().get("cpu MHz"):
        return float(nominal)
    return None


def physical_cores() -> dict[str, Core]:
    """Return the cores that this process may run on, by a name that all processes agree on."""
    cores: dict[str, Core] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = _read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu)
        name = "core-" + siblings.replace("-", ",").split(",")[0]
        cores[name] = (*cores.get(name, ()), cpu)
    return cores


def socket_of(cpu: int) -> int:
    number = _read(f"/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id")
    return int(number) if number.isdecimal() else 0


def cores_by_socket() -> dict[int, list[str]]:
    """Return the names of the `physical_cores` on each socket."""
    sockets: dict[int, list[str]] = {}
    for name, core in physical_cores().items():
        sockets.setdefault(socket_of(core[0]), []).append(name)
    return sockets


def usable_cores() -> int:
    """Return how many cores can be kept busy. Workers beyond a container's quota would be throttled as they measure."""
    return max(1, int(min(len(physical_cores()), cpu_quota())))


def pin_process(pid: int, cpus: Iterable[int]) -> None:
    """Confine all the threads of a process, if it is still there."""
    for thread in threads_of(pid):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cpus)


def spread_threads(pid: int, cpus: Sequence[int]) -> None:
    """Confine each thread but the main one to one CPU, in turn. A driver starts its workers one after another."""
    others = [thread for thread in threads_of(pid) if thread != pid]
    for thread, cpu in zip(others, itertools.cycle(cpus)):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, [cpu])


def host_id() -> str:
    """Return a name for the running kernel, which containers and Ray nodes on one machine share."""
    return _read("/proc/sys/kernel/random/boot_id") or platform.node()
