"""An array that both this process and a kernel's runner can reach."""

import contextlib
import mmap
import os
import struct
import weakref
from collections.abc import Iterator

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.backend import MemorySpec
from tunefleet.devices.host.shared_memory import memory_file
from tunefleet.search.expressions.operators import round_up

# The placements. Each is worded to follow the message of a failure.
AGAINST_END = "against the guard page after it"
AGAINST_START = "against the guard page before it"
LEAST_ALIGNED = "with no array aligned more than its elements are; if the kernel needs more, state that with `align`"


class SharedMemory:
    """The runner maps this between two guard pages. The array lies as close to one as its spec allows."""

    def __init__(self, spec: MemorySpec) -> None:
        readable = spec.size + spec.overread
        self._total = round_up(readable, mmap.PAGESIZE) + mmap.PAGESIZE
        leads = {AGAINST_END: self._total - round_up(readable, spec.align), AGAINST_START: 0, LEAST_ALIGNED: spec.align}
        self.size = spec.size
        self.lead = leads[spec.placement]
        self.tail = self._total - self.size - self.lead
        self._file, self._bytes = self._allocate(self._total)
        self._restore_file = -1

    def _allocate(self, size: int) -> tuple[int, Array]:
        file = memory_file("tunefleet-buffer", size)
        weakref.finalize(self, os.close, file)
        return file, np.frombuffer(mmap.mmap(file, size), np.uint8)

    @contextlib.contextmanager
    def view(self, write: bool) -> Iterator[Array]:
        yield self._bytes

    def restore_before_timing(self, values: Array) -> None:
        self._restore_file, copy = self._allocate(self.size)
        copy[:] = values.view(np.uint8)

    def description(self) -> bytes:
        """Return it as runner.c reads an argument."""
        return struct.pack("5q16x", self._file, self._total, self.lead, self.size, self._restore_file)
