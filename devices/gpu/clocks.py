"""Keeps an eye on a GPU's clock while one config is timed."""

import time
from collections.abc import Callable
from typing import Any

from tunefleet.devices.gpu.driver import Clock, Driver

_RETAKES = 3
_COOLING_S = 0.05


class ClockWatch:
    def __init__(self) -> None:
        self._clocks: list[Clock] = []
        self._retakes_left = _RETAKES

    def undisturbed(self, take: Callable[[], float], driver: Driver) -> float:
        """Return a sample. One that heat or a power brake has slowed is taken again, a few times for each config."""
        while True:
            sample_ms = take()
            clock = driver.clock()
            if clock is None:
                return sample_ms
            if not clock.is_disturbed or not self._retakes_left:
                self._clocks.append(clock)
                return sample_ms
            self._retakes_left -= 1
            time.sleep(_COOLING_S)

    def with_details(self, metrics: dict[str, int]) -> dict[str, Any]:
        """Return a program's details. The clock is the lowest that a sample has met."""
        if not self._clocks:
            return {"metrics": metrics}
        reasons = {reason for clock in self._clocks for reason in clock.throttle_reasons}
        lowest_mhz = min(clock.mhz for clock in self._clocks)
        return {"metrics": metrics | {"gpu_mhz": lowest_mhz}, "throttle_reasons": sorted(reasons)}
