"""Limits the memory of a child process, so that it fails alone before Linux or Ray kills its neighbours.

It goes by resident memory, since GPU drivers reserve address ranges that are far larger than the machine.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tunefleet.core.quotas import free_memory_bytes, memory_bytes
from tunefleet.devices.host.environment import memory_kept_by_ray, memory_limit_bytes
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.host.processes import resident_bytes

_OWN_BYTES = 256 << 20
_COPIES_OF_DATA = 4
_SHARE = 1 / 2
_SHARE_WITH_PRECEDENCE = 2 / 3
"""Beside a neighbour that is at its own limit, this comes to half of all."""
_TURN_S = 120.0
OVER_ITS_LIMIT = "ran out of memory: it took over"


class MemoryWatch:
    """Beyond what its data needs, a child may have half of the memory that would be free without it.

    So one that takes ever more is stopped while the other half is left, however many others do the same.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._fixed_limit = memory_limit_bytes()
        self._kept_bytes = memory_kept_by_ray(memory_bytes())
        self._granted_bytes = _OWN_BYTES
        self._free_bytes = math.inf
        """The most that has been free since the child was last measured."""
        self._leeway_bytes = 0.0
        self._share = _SHARE

    @contextmanager
    def precedence(self, cancelled: threading.Event) -> Iterator[None]:
        """Have neighbours that grow reach their limits first. One child of a host has this at a time."""
        claim = Claim("")
        deadline = time.monotonic() + _TURN_S  # The holder may be frozen.
        while not self._fixed_limit and time.monotonic() < deadline and not cancelled.is_set():
            if claim.take(["memory"], 1):
                self._share = _SHARE_WITH_PRECEDENCE
                break
            cancelled.wait(0.1)
        try:
            yield
        finally:
            self._share = _SHARE
            self._leeway_bytes = 0.0
            claim.release()

    def grant(self, data_bytes: int) -> None:
        self._granted_bytes = max(self._granted_bytes, _OWN_BYTES + _COPIES_OF_DATA * data_bytes)

    def complaint(self) -> str:
        """Say what is wrong, if the child has too much. Measuring it may take long, so that waits for memory to go."""
        free_bytes = max(0, free_memory_bytes() - self._kept_bytes)
        self._free_bytes = max(self._free_bytes, free_bytes)
        if self._free_bytes - free_bytes < self._leeway_bytes:
            return ""
        used_bytes = resident_bytes(self._pid)
        share_bytes = self._share * (used_bytes + free_bytes) + (1 - self._share) * self._granted_bytes
        limit_bytes = self._fixed_limit or max(self._granted_bytes, share_bytes)
        self._free_bytes = free_bytes
        self._leeway_bytes = min(limit_bytes - used_bytes, free_bytes) / 2
        if used_bytes <= limit_bytes:
            return ""
        return f"{OVER_ITS_LIMIT} {limit_bytes / 2**20:,.0f} MiB, its limit here (TUNE_MEMORY_MB)"
