"""Takes a sample again if another process had the kernel's core meanwhile."""

from collections.abc import Callable

from tunefleet.devices.host.processes import waited_ms

_ATTEMPTS = 4
_PATIENCE_MS = 200.0
_HANDOVER_MS = 0.3
"""Our own processes keep a kernel's threads waiting for about this long, as they hand the core over."""
_TOLERATED = 0.02


def undisturbed_sample(take: Callable[[], float], pid: int) -> float:
    """If every attempt is disturbed, return the least. `pid` is that of the program."""
    samples_ms = []
    waited_before_ms = waited_ms(pid)
    for _ in range(_ATTEMPTS):
        sample_ms = take()
        waited_after_ms = waited_ms(pid)
        if waited_after_ms - waited_before_ms <= _HANDOVER_MS + _TOLERATED * sample_ms:
            return sample_ms
        samples_ms.append(sample_ms)
        if sum(samples_ms) > _PATIENCE_MS:
            break
        waited_before_ms = waited_after_ms
    return min(samples_ms)
