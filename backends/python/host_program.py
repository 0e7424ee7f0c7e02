"""Calls a Python kernel in this process, and times it by the host's clock."""

import sys
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from tunefleet.backends.python.host_memory import GUARDED, HostMemory
from tunefleet.backends.python.program import PythonProgram
from tunefleet.core.values import Array
from tunefleet.devices.backend import Memory
from tunefleet.devices.deadline import Deadline
from tunefleet.devices.gpu.stages import Work, run_all
from tunefleet.workloads.sized_launch import Stage

_SAMPLE_NS = 100_000
"""A shorter function is called several times for one sample."""
_LEAST_EVICTED_BYTES = 128 << 20
_CACHE_LINE = 64


class HostProgram(PythonProgram):
    def repeat(self, memory: Mapping[str, Memory], deadline: Deadline, cycles: int, launches: int) -> float:
        self._use(memory)
        with self._build.running():
            return sum(self._take_ns(deadline, launches) for _ in range(cycles)) / 1e6

    def _bind(self, memory: Mapping[str, Memory]) -> dict[Stage, list[Work]]:
        arrays = _on_host(memory)
        for placement in {array.placement for array in arrays.values()} - {GUARDED}:
            sys.stderr.write(f"Called {placement}.\n")  # After a crash, only what was printed can say so.
        return self._build.bind(lambda name: arrays[name].address, None)

    def _launch(self) -> float:
        with self._build.running():
            return self._time_ns(is_cold=False) / 1e6

    def _sample(self, deadline: Deadline) -> float:
        times_ns: list[int] = []
        with self._build.running():
            until = time.perf_counter_ns() + _SAMPLE_NS
            while not times_ns or time.perf_counter_ns() < until:
                times_ns.append(self._take_ns(deadline))
        return sum(times_ns) / len(times_ns) / 1e6

    def _take_ns(self, deadline: Deadline, launches: int = 1) -> int:
        for array in _on_host(self._memory).values():
            array.restore()
        self._watch.begin(deadline)
        return self._time_ns(self._build.plan.instance.cold, launches)

    def _time_ns(self, is_cold: bool, launches: int = 1) -> int:
        """Run all the launches, and return how long the timed ones took."""
        timed = self._works["timed"] * launches
        run_all(self._works["before"])
        if is_cold:
            _evictor()[::_CACHE_LINE] += 1
        started = time.perf_counter_ns()
        for work in timed:
            work()
        elapsed = time.perf_counter_ns() - started
        run_all(self._works["after"])
        return elapsed


def _on_host(memory: Mapping[str, Memory]) -> dict[str, HostMemory]:
    return {name: array for name, array in memory.items() if isinstance(array, HostMemory)}


@cache
def _evictor() -> Array:
    """Python cannot flush a cache, so twice its size is overwritten."""
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    sizes = [int(file.read_text().strip().removesuffix("K") or 0) << 10 for file in files]
    return np.ones(max(_LEAST_EVICTED_BYTES, 2 * max(sizes, default=0)), np.uint8)
