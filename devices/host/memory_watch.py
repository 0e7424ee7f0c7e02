"""Limits the memory of a child process, so that it fails alone before Linux or Ray kills its neighbours.

It goes by resident memory, since GPU drivers reserve address ranges that are far larger than the machine.
"""

import math

from tunefleet.core.quotas import free_memory_bytes, memory_bytes
from tunefleet.devices.host.environment import memory_kept_by_ray, memory_limit_bytes
from tunefleet.devices.host.processes import resident_bytes

_OWN_BYTES = 256 << 20
_COPIES_OF_DATA = 4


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

    def grant(self, data_bytes: int) -> None:
        self._granted_bytes = max(self._granted_bytes, _OWN_BYTES + _COPIES_OF_DATA * data_bytes)

    def complaint(self) -> str:
        """Say what is wrong, if the child has too much. Measuring it may take long, so that waits for memory to go."""
        free_bytes = max(0, free_memory_bytes() - self._kept_bytes)
        self._free_bytes = max(self._free_bytes, free_bytes)
        if self._free_bytes - free_bytes < self._leeway_bytes:
            return ""
        used_bytes = resident_bytes(self._pid)
        limit_bytes = self._fixed_limit or max(self._granted_bytes, (self._granted_bytes + used_bytes + free_bytes) / 2)
        self._free_bytes = free_bytes
        self._leeway_bytes = min(limit_bytes - used_bytes, free_bytes) / 2
        if used_bytes <= limit_bytes:
            return ""
        return f"ran out of memory: it took over {limit_bytes / 2**20:,.0f} MiB, its limit here (TUNE_MEMORY_MB)"
