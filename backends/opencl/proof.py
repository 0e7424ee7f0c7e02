"""Proves that a device computes, on the buffers that trials use, and that its timer tells the time."""

import time
from typing import Any

import numpy as np
import pyopencl as cl

from tunefleet.backends.opencl.memory import OpenCLMemory
from tunefleet.core.results import Status
from tunefleet.devices.backend import MemorySpec, TrialError, require_proof

SOURCE = """
__kernel void prove(__global uint *x, uint rounds) {
    uint value = 3 * get_global_id(0);
    for (uint round = 0; round < rounds; round++) value = value * value + 1;
    if (get_global_id(0) < 4 || value == rounds) x[get_global_id(0) % 4] = value;
}
"""
"""No square plus one is a multiple of 4, so with `_ROUNDS` only four work-items write, though all must compute."""

_ROUNDS = 1000
_MOST_ITEMS = 1 << 22
_LONG_MS = 100.0
_LONG_LAUNCHES = 8


def prove(queue: Any, program: Any) -> None:
    kernel = cl.Kernel(program, "prove")
    memory = OpenCLMemory(queue, MemorySpec(16, "guarded"))
    with memory.view(write=True) as everything:
        everything[:] = 0
    kernel.set_arg(0, memory.buffer)
    _launch(queue, kernel, items=4, rounds=0)
    with memory.view(write=False) as everything:
        require_proof(everything[memory.lead : -memory.tail].view(np.uint32), [0, 3, 6, 9])
    _prove_timer(queue, kernel)


def _prove_timer(queue: Any, kernel: Any) -> None:
    """Launches grow until the host's delays no longer count. Twice, the two clocks must then agree."""
    items = 4
    agreements = 0
    long_launches = 0
    while long_launches < _LONG_LAUNCHES:
        event_ms, wall_ms = _launch(queue, kernel, items, _ROUNDS)
        if 0.5 * wall_ms <= event_ms <= 1.1 * wall_ms:
            agreements += 1
        if agreements == 2:
            return
        if wall_ms < _LONG_MS and items < _MOST_ITEMS:
            items *= 4
        else:
            long_launches += 1
    cause = f"it gave {event_ms:.3g} ms for a launch that took {wall_ms:.3g} ms"
    raise TrialError(Status.LAUNCH_ERROR, f"the driver's timer does not work: {cause}")


def _launch(queue: Any, kernel: Any, items: int, rounds: int) -> tuple[float, float]:
    """Return the milliseconds by the device's timer, and by the host's."""
    kernel.set_arg(1, np.uint32(rounds))
    started = time.perf_counter()
    event = cl.enqueue_nd_range_kernel(queue, kernel, (items,), (1,))
    event.wait()
    wall_ms = (time.perf_counter() - started) * 1e3
    return (event.profile.end - event.profile.start) / 1e6, wall_ms
