"""Runs a config's calls on a GPU's stream, whichever language they are written in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tunefleet.devices.gpu.memory import GpuMemory
from tunefleet.devices.gpu.stream import Stream
from tunefleet.workloads.sized_launch import Stage

Work = Callable[[], object]
"""Runs one call, or queues it on a GPU's stream."""

_MOST_HELD = 256
"""A held stream takes only so many launches before the host has to wait for it."""


def run_all(works: Iterable[Work]) -> None:
    for work in works:
        work()


@dataclass(frozen=True)
class Stages:
    """The calls of each stage, bound to their `arrays`. Its methods return the milliseconds of the timed ones."""

    stream: Stream
    works: Mapping[Stage, Sequence[Work]]
    arrays: Sequence[GpuMemory]
    is_cold: bool

    def launch(self) -> float:
        run_all(self.works["before"])
        launch_ms = self._time(self.works["timed"], is_held=False)
        self._finish()
        return launch_ms

    def sample(self, launches: int = 1, is_held: bool = True) -> float:
        """Restore the arrays first, and run the timed calls `launches` times, which may be 0."""
        for array in self.arrays:
            array.queue_restore()
        run_all(self.works["before"])
        if self.is_cold:
            self.stream.queue_eviction()
        timed = list(self.works["timed"]) * launches
        batches = [timed[start : start + _MOST_HELD] for start in range(0, len(timed), _MOST_HELD)]
        # With no launches, the gate and the events still run: they are part of what a meter takes away.
        sample_ms = sum(self._time(batch, is_held) for batch in batches or [[]])
        self._finish()
        return sample_ms

    def _time(self, works: Sequence[Work], is_held: bool) -> float:
        return self.stream.time(partial(run_all, works), is_held)

    def _finish(self) -> None:
        run_all(self.works["after"])
        self.stream.wait()
