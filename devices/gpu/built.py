"""What can be said of a config that is built for a GPU before it runs, whichever language it is written in."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tunefleet.workloads.digests import digest
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import SizedLaunch

_MOST_BLOCKS = 2**31 - 1


def identity_of(plan: Plan, codes: list[object]) -> str:
    """Return a `Program.identity`. `codes` stand for the machine code of each launch."""
    launches = [replace(launch, defines={}) for launch in plan.launches]
    scalars = {name: value.tobytes().hex() for name, value in plan.scalars.items()}
    return digest([codes, launches, scalars, plan.elements, plan.instance.variant])


def why_too_large(launch: SizedLaunch, threads: int, shared_bytes: int, facts: DeviceFacts) -> str:
    """Return why a device is sure to refuse a launch with blocks of this size, or ''."""
    function = launch.function
    if threads > facts.max_work_group_size:
        return f"{function} has blocks of {threads:,} threads, and the device allows {facts.max_work_group_size:,}"
    if max(launch.grid) > _MOST_BLOCKS:
        return f"{function} has a grid of {list(launch.grid)}, which is more than any device allows"
    if shared_bytes > facts.local_mem_size:
        return f"{function} needs {shared_bytes:,} bytes of shared memory, and the device has {facts.local_mem_size:,}"
    return ""


def largest_of_each(kernels: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Return the metrics of a config, from those of its kernels."""
    largest: dict[str, int] = {}
    for metrics in kernels:
        for name, value in metrics.items():
            largest[name] = max(value, largest.get(name, 0))
    return largest


def function_names(plan: Plan) -> str:
    """A GPU does not say which of several kernels has failed."""
    return " or ".join(dict.fromkeys(launch.function for launch in plan.launches))
