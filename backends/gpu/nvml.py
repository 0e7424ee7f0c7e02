"""Reads an NVIDIA GPU's clock, and why it is held down."""

import pynvml

from tunefleet.devices.gpu.driver import Clock

_REASONS = {
    0x02: "application clocks",
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
_PASSING = 0x08 | 0x20 | 0x40 | 0x80
"""The reasons that come and go. A kernel that meets the power cap will meet it in use too."""
_SLOW_SHARE = 0.75


def driver_version() -> str:
    """Return '' where NVML does not work, as in some containers."""
    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return ""


class ClockReader:
    """NVML ignores CUDA_VISIBLE_DEVICES, so the GPU is named by its UUID."""

    def __init__(self, uuid: str) -> None:
        try:
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            self._most_mhz = pynvml.nvmlDeviceGetMaxClockInfo(self._handle, pynvml.NVML_CLOCK_SM)
        except pynvml.NVMLError:
            self._handle = None

    def read(self) -> Clock | None:
        if self._handle is None:
            return None
        try:
            mhz = pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_SM)
            flags = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle)
        except pynvml.NVMLError:
            return None
        reasons = [reason for flag, reason in _REASONS.items() if flags & flag]
        return Clock(mhz, reasons, is_disturbed=bool(flags & _PASSING) and mhz < _SLOW_SHARE * self._most_mhz)
