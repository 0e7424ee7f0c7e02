"""Takes the energy of checked configs: one reading in a trial, and several in turns in a final."""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tunefleet.core.results import Result
from tunefleet.devices.backend import NoEnergyError
from tunefleet.devices.deadline import Deadline, Step
from tunefleet.devices.energy.meter import Meter
from tunefleet.devices.trial.launcher import Checked, Launcher, noting
from tunefleet.workloads.plan import Plan

_ROUNDS = 5
_FEWEST_ROUNDS = 3
_AMPLE_S = 10.0
"""For each config of a final. Long launches get fewer rounds once this is spent."""
_BURST_SLACK_S = 1.0


class Metering:
    """One config's readings. Taking one leaves its outputs in any state."""

    def __init__(self, meter: Meter, launcher: Launcher, checked: Checked) -> None:
        self.readings = defaultdict[str, list[float]](list)
        self._meter = meter
        self._launcher = launcher
        self._checked = checked
        self._cause = ""

    def take(self) -> None:
        """A reading that cannot be had is no fault of the config's."""
        self._checked.layout.distrust()
        try:
            if _has_untimed_part(self._checked.plan):
                energy = self._meter.read(partial(self._repeat, launches=1), partial(self._repeat, launches=0))
            else:
                energy = self._meter.read(partial(self._repeat, 1), None)
        except NoEnergyError as error:
            self._cause = str(error)
            return
        for name in self._checked.plan.instance.workload.metered:
            self.readings[name].append(getattr(energy, name))

    def added_to(self, result: Result) -> Result:
        if not self.readings:
            message = f"no energy was measured: {self._cause}"
            return replace(result, message=message, extra=result.extra | {"unmetered": True})
        medians = {name: statistics.median(values) for name, values in self.readings.items()}
        return replace(result, extra=result.extra | {"metrics": result.extra.get("metrics", {}) | medians})

    def _repeat(self, cycles: int, launches: int) -> float:
        deadline = Deadline(Step.LAUNCH, self._launcher.time_limit.limit_s + _BURST_SLACK_S)
        with noting("while its energy was measured" if launches else "with no timed launch, to measure energy"):
            busy_ms = self._checked.program.repeat(self._checked.layout.memory, deadline, cycles, launches)
        self._launcher.watch.end()
        return busy_ms


def take_in_turns(takers: Sequence[Callable[[], None]]) -> None:
    """Each round has a new order, since a chip draws more as it warms up."""
    until = time.monotonic() + _AMPLE_S * len(takers)
    for done in range(_ROUNDS):
        if done >= _FEWEST_ROUNDS and time.monotonic() > until:
            return
        for take in random.sample(takers, len(takers)):
            take()


def _has_untimed_part(plan: Plan) -> bool:
    """Whether a sample does more than its timed launches. A command's folder is reset for each run."""
    instance = plan.instance
    if instance.cold or instance.workload.command or any(launch.stage != "timed" for launch in plan.launches):
        return True
    return any(
        argument.access == "inout" or (argument.access == "scratch" and instance.constant_fill(argument) is not None)
        for argument in instance.arguments.values()
    )
