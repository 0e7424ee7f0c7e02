"""Times one config now and then on every worker, to notice drift and workers that are slower than their class."""

import statistics
from collections import deque
from dataclasses import dataclass, field

from tunefleet.core.results import Result
from tunefleet.core.values import Config

_TRIALS_BETWEEN = 16
_SECONDS_BETWEEN = 5.0
_SHARE_OF_TIME = 0.03
_TOLERATED = 1.15


@dataclass
class _Readings:
    """One worker's timings of the control: the first two and the latest two."""

    trials_since_turn: int = 0
    due_at: float = 0.0
    first_ms: list[float] = field(default_factory=list)
    latest_ms: deque[float] = field(default_factory=lambda: deque(maxlen=2))

    def add(self, time_ms: float) -> None:
        self.latest_ms.append(time_ms)
        if len(self.first_ms) < 2:
            self.first_ms.append(time_ms)

    @property
    def has_drifted(self) -> bool:
        is_slower = min(self.latest_ms) > _TOLERATED * max(self.first_ms)
        is_faster = max(self.latest_ms) * _TOLERATED < min(self.first_ms)
        return is_slower or is_faster


class DriftWatch:
    """One slow reading may be a passing disturbance, so a conclusion takes two in a row."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self.control: Config | None = None
        """The config that is timed: the leader at the time of the first turn."""
        self.slowness: dict[str, float] = {}
        """For workers that are slower than their class, by how much."""
        self.handicap: dict[str, float] = {}
        """The same for those that have been so from their first reading."""
        self._workers: dict[str, _Readings] = {}
        self._usual_ms: float | None = None
        self._reports = 0

    def count_trial(self, worker: str) -> None:
        self._workers.setdefault(worker, _Readings()).trials_since_turn += 1

    def take_turn(self, worker: str, now: float, leader: Config | None) -> Config | None:
        """Return the control if this worker should time it now."""
        readings = self._workers.get(worker)
        if not self._enabled or readings is None:
            return None
        if readings.trials_since_turn < _TRIALS_BETWEEN or now < readings.due_at:
            return None
        if self.control is None:
            self.control = leader
        readings.trials_since_turn = 0
        readings.due_at = now + _SECONDS_BETWEEN
        return self.control

    def report(self, worker: str, result: Result) -> list[str]:
        """Take in a timing of the control, and return warnings."""
        if result.time_ms is None:
            return []
        readings = self._workers[worker]
        readings.due_at += sum(result.samples_ms) / 1e3 / _SHARE_OF_TIME
        readings.add(result.time_ms)
        if len(readings.latest_ms) < 2:
            return []
        warnings = []
        if readings.has_drifted:
            warnings.append(f"warning: the speed of worker {worker} has drifted; the final's times are not affected")
        usual_ms = self._update_usual_ms()
        latest_ms = min(readings.latest_ms)
        first_ms = min(readings.first_ms)
        self.slowness.pop(worker, None)
        if latest_ms > _TOLERATED * usual_ms:
            self.slowness[worker] = latest_ms / usual_ms
            if first_ms > _TOLERATED * usual_ms:
                self.handicap[worker] = first_ms / usual_ms
            warnings.append(f"warning: worker {worker} is slower than others of its class, and is ranked accordingly")
        return warnings

    def _update_usual_ms(self) -> float:
        """Return the median worker's time. It takes a look at all workers, so with many it is renewed less often."""
        self._reports += 1
        reports_between = 1 + len(self._workers) // 8
        if not self._usual_ms or self._reports % reports_between == 0:
            times_ms = [min(readings.latest_ms) for readings in self._workers.values() if readings.latest_ms]
            self._usual_ms = statistics.median_low(times_ms)
        return self._usual_ms
