"""The energy of an NVIDIA card, from NVML. It only reads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pynvml

from tunefleet.devices.backend import NoEnergyError
from tunefleet.devices.energy.counter import SPLIT_BY_MIG, Counter
from tunefleet.devices.host.processes import family

_CAUSES = {
    pynvml.NVML_ERROR_NOT_SUPPORTED: "it has no energy counter, which takes a Volta or later card that is not virtual",
    pynvml.NVML_ERROR_NO_PERMISSION: "this user may not read its energy counter. Ask for access to /dev/nvidia*.",
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "libnvidia-ml.so.1 is missing. It comes with NVIDIA's driver, and into a container with "
        "NVIDIA_DRIVER_CAPABILITIES=compute,utility."
    ),
}


class NvmlCounter(Counter):
    """The card has the PCI `address`. With `has_context`, this process is one of those that use it."""

    step_s = 0.1
    window_s = 0.45

    def __init__(self, address: str, has_context: bool) -> None:
        self._has_context = has_context
        with _explained():
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByPciBusId(address)
        if self._is_split():
            raise NoEnergyError(SPLIT_BY_MIG)
        self.joules()

    def joules(self) -> float:
        with _explained():
            return float(pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)) / 1e3

    def require_alone(self) -> None:
        """Our other processes, such as those that compile, may have a context too, but launch nothing."""
        with _explained():
            users = pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
            users += pynvml.nvmlDeviceGetGraphicsRunningProcesses(self._handle)
        listed = {user.pid for user in users}
        strangers = listed - set(family(os.getppid()))
        # In a container, NVML may know this process by the host's number for it.
        is_disguised = self._has_context and os.getpid() not in listed
        if len(strangers) > is_disguised:
            pids = ", ".join(map(str, sorted(strangers)))
            raise NoEnergyError(f"another process is on the card, whose counter cannot tell them apart (PID {pids})")

    def _is_split(self) -> bool:
        with suppress(pynvml.NVMLError):  # Most cards have no such mode.
            current, _ = pynvml.nvmlDeviceGetMigMode(self._handle)
            return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)
        return False


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise NoEnergyError(_CAUSES.get(error.value, f"NVML says: {error}")) from None
