"""An array in this process's own memory, between guard bytes, which lie between pages that nothing may touch."""

import contextlib
import copy
import ctypes
import mmap
from collections.abc import Iterator

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.backend import MemorySpec
from tunefleet.search.expressions.operators import round_up

# The placements. Each is worded to follow the message of a failure.
GUARDED = "between guard bytes"
AGAINST_END = "with each array against a guard page after it, where a read past its end is a crash"
AGAINST_START = "with each array against a guard page before it, where a read before its start is a crash"

_FORBIDDEN_BYTES = 16 << 20
_NO_ACCESS = 0
_libc = ctypes.CDLL(None, use_errno=True)


def _between_guard_pages(size: int) -> Array:
    """`size` is a whole number of pages."""
    mapping = mmap.mmap(-1, size + 2 * _FORBIDDEN_BYTES, mmap.MAP_PRIVATE)
    whole = np.frombuffer(mapping, np.uint8)
    for start in (0, _FORBIDDEN_BYTES + size):
        if _libc.mprotect(ctypes.c_void_p(whole.ctypes.data + start), ctypes.c_size_t(_FORBIDDEN_BYTES), _NO_ACCESS):
            raise OSError(ctypes.get_errno(), "guard pages cannot be made")
    return whole[_FORBIDDEN_BYTES : _FORBIDDEN_BYTES + size]


class HostMemory:
    """`address` is that of the array's first byte."""

    def __init__(self, spec: MemorySpec) -> None:
        self.size = spec.size
        self._guard_bytes = round_up(spec.guard_bytes, mmap.PAGESIZE)
        self._bytes = _between_guard_pages(round_up(spec.size, mmap.PAGESIZE) + 2 * self._guard_bytes)
        self._initial: Array | None = None
        self._place(spec)

    def _place(self, spec: MemorySpec) -> None:
        readable = round_up(spec.size + spec.overread, spec.align)
        leads = {GUARDED: self._guard_bytes, AGAINST_END: self._bytes.size - readable, AGAINST_START: 0}
        self.placement = spec.placement
        self.lead = leads[spec.placement]
        self.tail = self._bytes.size - self.size - self.lead
        self.address = self._bytes.ctypes.data + self.lead

    def placed(self, spec: MemorySpec) -> "HostMemory":
        """Return the same bytes, with the array in another placement."""
        other = copy.copy(self)
        other._place(spec)
        return other

    @contextlib.contextmanager
    def view(self, write: bool) -> Iterator[Array]:
        yield self._bytes

    def restore_before_timing(self, values: Array) -> None:
        self._initial = values.view(np.uint8)

    def restore(self) -> None:
        if self._initial is not None:
            self._bytes[self.lead : self.lead + self.size] = self._initial
