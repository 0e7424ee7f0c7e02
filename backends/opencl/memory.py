"""An array on an OpenCL device, between guards."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl

from tunefleet.backends.opencl.driver import refusals
from tunefleet.core.values import Array
from tunefleet.devices.backend import MemorySpec
from tunefleet.search.expressions.operators import round_up


class OpenCLMemory:
    """The kernel gets a sub-buffer, so the guards lie right against its first and last byte."""

    def __init__(self, queue: Any, spec: MemorySpec) -> None:
        alignment = max(4096, queue.device.mem_base_addr_align // 8)
        self.lead = self.tail = round_up(spec.guard_bytes, alignment)
        self._queue = queue
        self._initial: Array | None = None
        with refusals(f"a buffer of {spec.size:,} bytes cannot be allocated"):
            self._whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, self.lead + spec.size + self.tail)
            self.buffer = self._whole.get_sub_region(self.lead, spec.size)

    @contextlib.contextmanager
    def view(self, write: bool) -> Iterator[Array]:
        flags = cl.map_flags.READ
        if write:
            flags |= cl.map_flags.WRITE
        with refusals("a buffer cannot be reached"):
            array, _ = cl.enqueue_map_buffer(self._queue, self._whole, flags, 0, (self._whole.size,), np.uint8)
            try:
                yield array
            finally:
                array.base.release(self._queue)

    def restore_before_timing(self, values: Array) -> None:
        self._initial = values

    def restore(self) -> None:
        if self._initial is not None:
            cl.enqueue_copy(self._queue, self.buffer, self._initial.view(np.uint8))
