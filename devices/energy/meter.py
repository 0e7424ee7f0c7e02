"""Works out one launch's energy from a counter that moves in steps, and that counts all that the device does."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from tunefleet.devices.backend import NoEnergyError
from tunefleet.devices.energy.counter import Counter

Load = Callable[[int], float]
"""Does something so many times in a row, and returns the milliseconds that the timed launches in that took."""

_BURST_SHARE = 0.008
"""The counter is read between bursts, each of which takes about this share of its window."""
_MOST_GROWTH = 8
_MOST_IN_A_BURST = 1 << 24
_POLL_S = 0.001
_PATIENCE_STEPS = 10


class Energy(NamedTuple):
    """That of one launch, and the mean power while it runs. The fields are named as the metrics are."""

    energy_j: float
    power_w: float


class _Step(NamedTuple):
    at_s: float
    joules: float


class _Window(NamedTuple):
    """From one step of the counter to a later one, a load ran `runs` times, and its launches took `busy_s`."""

    joules: float
    seconds: float
    runs: int
    busy_s: float

    def above(self, idle_w: float) -> float:
        """Return what one run of the load has used beyond an idle device."""
        return (self.joules - idle_w * self.seconds) / self.runs


class _Bursts:
    """Runs a load in short bursts, and keeps count. If it `is_long`, one run alone takes far longer than a burst."""

    def __init__(self, load: Load, window_s: float) -> None:
        self.runs = 0
        self.busy_s = 0.0
        self._load = load
        self._burst_s = _BURST_SHARE * window_s
        self._size = 1
        took_s = self.run()
        if took_s < window_s:  # The host may have been held up.
            took_s = min(took_s, self.run())
        self.is_long = took_s > 2 * self._burst_s
        while self._is_too_short(took_s):
            took_s = self.run()

    def run(self) -> float:
        """Return the seconds that this burst took."""
        began = time.monotonic()
        self.busy_s += self._load(self._size) / 1e3
        self.runs += self._size
        took_s = time.monotonic() - began
        if self._is_too_short(took_s):
            self._size = round(self._size * min(self._burst_s / max(took_s, 1e-9), _MOST_GROWTH))
        return took_s

    def _is_too_short(self, took_s: float) -> bool:
        return took_s < self._burst_s / 2 and self._size < _MOST_IN_A_BURST


class Meter:
    """It opens its counter when the first reading is asked for."""

    def __init__(self, open_counter: Callable[[], Counter]) -> None:
        self._open_counter = open_counter
        self._idle_w: float | None = None

    @cached_property
    def _counter(self) -> Counter:
        return self._open_counter()

    def read(self, load: Load, untimed_part: Load | None) -> Energy:
        """Raises NoEnergyError. `untimed_part` is all of the load but its timed launches, if there is any.

        The launch is billed for what it adds to that part, and for the idle power of only as long as it runs. So a
        host that leaves gaps between launches does not raise it.
        """
        self._counter.require_alone()
        loaded = self._window(load)
        if loaded.joules <= 0:
            raise NoEnergyError(f"the counter did not move in {loaded.seconds:.2g} s")
        untimed = self._window(untimed_part) if untimed_part else None
        idle_w = self._measure_idle() if self._idle_w is None else self._idle_w
        self._counter.require_alone()
        self._idle_w = idle_w

        launch_s = loaded.busy_s / loaded.runs
        joules = loaded.above(idle_w) + idle_w * launch_s
        if untimed:
            joules -= untimed.above(idle_w)
        if joules <= 0 or launch_s <= 0:
            raise NoEnergyError("the launch is lost in the noise of the work around it. Try a larger problem.")
        return Energy(joules, joules / launch_s)

    def _measure_idle(self) -> float:
        first = self._next_step(_rest)
        time.sleep(self._counter.window_s / 2)
        last = self._next_step(_rest)
        return (last.joules - first.joules) / (last.at_s - first.at_s)

    def _window(self, load: Load) -> _Window:
        """A step would go unseen during a long launch, so those are awaited at rest."""
        window_s = self._counter.window_s
        bursts = _Bursts(load, window_s)
        meanwhile = _rest if bursts.is_long else bursts.run
        first = self._next_step(meanwhile)
        bursts.runs = 0
        bursts.busy_s = 0.0
        while not bursts.runs or time.monotonic() < first.at_s + window_s:
            bursts.run()
        last = self._next_step(meanwhile)
        return _Window(last.joules - first.joules, last.at_s - first.at_s, bursts.runs, bursts.busy_s)

    def _next_step(self, meanwhile: Callable[[], object]) -> _Step:
        """A counter that stands still for long has nothing more to show."""
        before = self._counter.joules()
        until = time.monotonic() + _PATIENCE_STEPS * self._counter.step_s
        while True:
            meanwhile()
            joules = self._counter.joules()
            now = time.monotonic()
            if joules != before or now > until:
                return _Step(now, joules)


def _rest() -> None:
    time.sleep(_POLL_S)
