"""An array that both this process and a kernel's runner can reach."""

import contextlib
import copy
import mmap
import os
import struct
import weakref
from collections.abc import Iterator

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.backend import MemorySpec
from tunefleet.devices.host.array_files import place_of
from tunefleet.devices.host.shared_memory import memory_file
from tunefleet.search.expressions.operators import round_up

# The placements. Each is worded to follow the message of a failure.
AGAINST_END = "against the guard page after it"
AGAINST_START = "against the guard page before it"
LEAST_ALIGNED = "with no array aligned more than its elements are; if the kernel needs more, state that with `align`"


class _Descriptor:
    """It is closed when the last memory that uses it is gone."""

    def __init__(self, number: int) -> None:
        self.number = number
        weakref.finalize(self, os.close, number)


def _allocate(size: int) -> tuple[_Descriptor, Array]:
    file = _Descriptor(memory_file("tunefleet-buffer", size))
    return file, np.frombuffer(mmap.mmap(file.number, size), np.uint8)


class SharedMemory:
    """The runner maps this between two guard pages. The array lies as close to one as its spec allows."""

    def __init__(self, spec: MemorySpec) -> None:
        self.size = spec.size
        self._total = round_up(spec.size + spec.overread, mmap.PAGESIZE) + mmap.PAGESIZE
        self._file, self._bytes = _allocate(self._total)
        self._restore_file: _Descriptor | None = None
        self._restore_offset = 0
        self._place(spec)

    def _place(self, spec: MemorySpec) -> None:
        readable = round_up(spec.size + spec.overread, spec.align)
        leads = {AGAINST_END: self._total - readable, AGAINST_START: 0, LEAST_ALIGNED: spec.align}
        self.lead = leads[spec.placement]
        self.tail = self._total - self.size - self.lead

    def placed(self, spec: MemorySpec) -> "SharedMemory":
        """Return the same bytes, with the array in another placement."""
        other = copy.copy(self)
        other._place(spec)
        return other

    @contextlib.contextmanager
    def view(self, write: bool) -> Iterator[Array]:
        yield self._bytes

    def restore_before_timing(self, values: Array) -> None:
        """Values that lie in a file are restored from there, and need no copy."""
        if place := place_of(values):
            path, self._restore_offset = place
            self._restore_file = _Descriptor(os.open(path, os.O_RDONLY))
        else:
            self._restore_file, kept = _allocate(self.size)
            kept[:] = values.view(np.uint8)

    def description(self) -> bytes:
        """Return it as runner.c reads an argument."""
        restore_file = self._restore_file.number if self._restore_file else -1
        fields = (self._file.number, self._total, self.lead, self.size, restore_file, self._restore_offset)
        return struct.pack("6q", *fields)
