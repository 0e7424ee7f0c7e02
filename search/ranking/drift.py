"""Times one config now and then on every worker, to notice drift and workers that are slower than their class."""

import statistics
from collections import deque
from dataclasses import dataclass, field

from tunefleet.core.results import Result
from tunefleet.core.values import Config
from tunefleet.search.ranking.winner import quiet_time

_TRIALS_BETWEEN = 16
_SECONDS_BETWEEN = 5.0
_SHARE_OF_TIME = 0.03
_TOLERATED = 1.15


@dataclass
class _Readings:
    trials: int = 0
    due_at: float = 0.0
    first_ms: list[float] = field(default_factory=list)
    latest_ms: deque[float] = field(default_factory=lambda: deque(maxlen=2))


class DriftWatch:
    """One slow reading may be a passing disturbance, so a conclusion takes two in a row."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self.config: Config | None = None
        self.slowness: dict[str, float] = {}
        """For workers that are slower than their class, by how much."""
        self.handicap: dict[str, float] = {}
        """The same for those that have been so from their first reading."""
        self._workers: dict[str, _Readings] = {}
        self._usual_ms: float | None = None
        self._readings = 0

    def count_trial(self, worker: str) -> None:
        self._workers.setdefault(worker, _Readings()).trials += 1

    def take_turn(self, worker: str, now: float, leader: Config | None) -> Config | None:
        """Return the control if this worker should time it now. It is the leader at the time of the first turn."""
        readings = self._workers.get(worker)
        if not self._enabled or not readings or readings.trials < _TRIALS_BETWEEN or now < readings.due_at:
            return None
        self.config = leader if self.config is None else self.config
        readings.trials, readings.due_at = 0, now + _SECONDS_BETWEEN
        return self.config

    def report(self, worker: str, result: Result) -> list[str]:
        """Return warnings."""
        if not result.ok:
            return []
        readings, warnings = self._workers[worker], []
        readings.due_at += sum(result.samples_ms) / 1e3 / _SHARE_OF_TIME
        readings.latest_ms.append(quiet_time(result.samples_ms))
        if len(readings.first_ms) < 2:
            readings.first_ms.append(readings.latest_ms[-1])
        if len(readings.latest_ms) < 2:
            return []
        now_ms = min(readings.latest_ms)
        slower = now_ms > _TOLERATED * max(readings.first_ms)
        faster = max(readings.latest_ms) * _TOLERATED < min(readings.first_ms)
        if slower or faster:
            warnings.append(f"warning: the speed of worker {worker} has drifted; the final's times are not affected")
        self._readings += 1
        if not self._usual_ms or self._readings % (1 + len(self._workers) // 8) == 0:
            self._usual_ms = statistics.median_low(min(e.latest_ms) for e in self._workers.values() if e.latest_ms)
        self.slowness.pop(worker, None)
        if now_ms > _TOLERATED * self._usual_ms:
            self.slowness[worker] = now_ms / self._usual_ms
            if min(readings.first_ms) > _TOLERATED * self._usual_ms:
                self.handicap[worker] = min(readings.first_ms) / self._usual_ms
            warnings.append(f"warning: worker {worker} is slower than others of its class, and is ranked accordingly")
        return warnings
