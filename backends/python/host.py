"""Arrays in the host's memory, and calls that are timed by its clock."""

import contextlib
import ctypes
import itertools
import mmap
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tunefleet.backends.python.place import Form, Place, Stages, Work, torch_type
from tunefleet.core.values import Array
from tunefleet.devices.backend import MemorySpec
from tunefleet.search.expressions.operators import round_up

_FENCE_BYTES = 64 << 20
_SAMPLE_NS = 100_000
"""Long enough that reading the clock does not count."""
_LEAST_EVICTED_BYTES = 64 << 20


def _fenced(size: int) -> Array:
    """Return bytes between pages that cannot be touched, so that a write far astray ends the process."""
    region = mmap.mmap(-1, size + 2 * _FENCE_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    whole = np.frombuffer(region, np.uint8)
    for fence in (whole[:_FENCE_BYTES], whole[-_FENCE_BYTES:]):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(fence.size), 0)
    return whole[_FENCE_BYTES:-_FENCE_BYTES]


class HostMemory:
    """`values` are the array's own bytes, which start on a page."""

    def __init__(self, spec: MemorySpec) -> None:
        self.lead = round_up(spec.guard_bytes, mmap.PAGESIZE)
        self._bytes = _fenced(2 * self.lead + round_up(spec.size, mmap.PAGESIZE))
        self.tail = self._bytes.size - self.lead - spec.size
        self.values = self._bytes[self.lead : self.lead + spec.size]
        self.initial: Array | None = None

    @contextlib.contextmanager
    def view(self, write: bool) -> Iterator[Array]:
        yield self._bytes

    def restore_before_timing(self, values: Array) -> None:
        self.initial = values.view(np.uint8)


class Host(Place):
    """Its arrays are NumPy's, unless it `has_tensors`."""

    def __init__(self, has_tensors: bool) -> None:
        self._has_tensors = has_tensors

    def allocate(self, spec: MemorySpec) -> HostMemory:
        return HostMemory(spec)

    def array(self, memory: HostMemory, form: Form) -> Any:
        if self._has_tensors:
            import torch

            flat = torch.from_numpy(memory.values).view(torch_type(form.dtype))
        else:
            flat = memory.values.view(form.dtype)
        return form.shaped(flat[: form.size // form.dtype.itemsize])

    def launch(self, stages: Stages) -> float:
        return self._once(stages, is_cold=False) / 1e6

    def sample(self, stages: Stages, memory: Iterable[HostMemory], is_cold: bool) -> float:
        restored = [(each.values, each.initial) for each in memory if each.initial is not None]
        if not (restored or is_cold or stages.before or stages.after):
            return _in_a_loop(stages.timed) / 1e6
        times_ns: list[int] = []
        until = time.perf_counter_ns() + _SAMPLE_NS
        while not times_ns or time.perf_counter_ns() < until:
            for values, initial in restored:
                values[:] = initial
            times_ns.append(self._once(stages, is_cold))
        return sum(times_ns) / len(times_ns) / 1e6

    def wait(self) -> None:
        """A call has done its work when it returns."""

    def _once(self, stages: Stages, is_cold: bool) -> int:
        if stages.before:
            stages.before()
        if is_cold:
            self._evictor.max()
        spent_ns = _time_ns(stages.timed, 1)
        if stages.after:
            stages.after()
        return spent_ns

    @cached_property
    def _evictor(self) -> Array:
        """Python cannot flush a cache, so this is read in its place."""
        sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        largest_kib = max((int(size.read_text().strip().rstrip("K")) for size in sizes), default=0)
        return np.ones(max(_LEAST_EVICTED_BYTES, 2 * largest_kib << 10), np.uint8)


def _time_ns(work: Work, count: int) -> int:
    turns = itertools.repeat(None, count)
    started = time.perf_counter_ns()
    for _ in turns:
        work()
    return time.perf_counter_ns() - started


def _in_a_loop(work: Work) -> float:
    """Return the nanoseconds of one call."""
    count = 1
    while (spent_ns := _time_ns(work, count)) < _SAMPLE_NS / 2:
        count = count * _SAMPLE_NS // (spent_ns + 1) + 1
    return spent_ns / count
