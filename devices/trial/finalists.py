"""Times several configs side by side, in a heat or a final."""

import statistics
import time
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tunefleet.devices.backend import Reuse
from tunefleet.devices.energy.meter import Meter
from tunefleet.devices.protocol import TimeFinalists
from tunefleet.devices.trial.buffers import Verified
from tunefleet.devices.trial.final import run_even_final, run_final
from tunefleet.devices.trial.heat import run_heat
from tunefleet.devices.trial.launcher import Checked, Launcher
from tunefleet.devices.trial.metering import Metering, take_in_turns
from tunefleet.devices.trial.rounds import Series
from tunefleet.search.messages import Finalist
from tunefleet.search.objectives import TIME

_HEAT_LAUNCHES = 4
"""A config enters a heat only if there is time to launch all the entrants this often."""
_FEWEST_ENTRANTS = 6
_MOST_READINGS = 1000
_LONGEST_HEAT_S = 2.0
_FEWEST_CHECKS = 3
_MOST_CHECKS = 21
_AMPLE_CHECKING_S = 2.0
"""For each config whose checks give metrics that vary."""


class Entrant(NamedTuple):
    """A checked config, in the position `item` of a request. `launcher` is that of its own case."""

    launcher: Launcher
    item: int
    checked: Checked

    def take_turn(self) -> None:
        """The watch always names the config that runs, so that a crash or a failure is laid to the right one."""
        self.launcher.watch.item = self.item
        self.launcher.watch.joined = self.checked.joined

    def new_series(self) -> Series:
        return Series(self._sample, untimed_ms=self.checked.program.untimed_ms)

    def _sample(self) -> float:
        self.take_turn()
        return self.launcher.sample(self.checked)


def time_finalists(launcher: Launcher, request: TimeFinalists, meter: Meter) -> list[Finalist | None]:
    entrants = _enter(launcher, request)
    series = [entrant.new_series() for entrant in entrants]
    if request.heat_s:
        run_heat(series, min(request.heat_s, _LONGEST_HEAT_S))
    elif not launcher.case.instance.workload.objective.is_time_alone:
        run_even_final(series)
    elif request.baseline is None:
        run_final(series, None, request.patience)
    else:
        run_final(series, series[request.baseline], request.patience)
    meterings = {} if request.heat_s else _meter_in_turns(entrants, meter)
    finalists: list[Finalist | None] = [None] * len(request.configs)
    for item, entrant in enumerate(entrants):
        finalists[item] = _finish(entrant, series[item], meterings.get(item), is_heat=bool(request.heat_s))
    return finalists


def _enter(launcher: Launcher, request: TimeFinalists) -> list[Entrant]:
    """Check the configs and warm them up, as many as a heat has time for."""
    reuse = Reuse.ANY if request.heat_s else Reuse.ALONE
    launchers = {case.folder: launcher.for_case(case) for case in request.cases}
    entrants: list[Entrant] = []
    began = time.monotonic()
    for item, (config, case) in enumerate(zip(request.configs, request.cases, strict=True)):
        round_s = sum(entrant.checked.first_ms + entrant.checked.program.untimed_ms for entrant in entrants) / 1e3
        needed_s = time.monotonic() - began + _HEAT_LAUNCHES * round_s
        if request.heat_s and item >= _FEWEST_ENTRANTS and needed_s > request.heat_s:
            break
        launcher.watch.item = item
        own = launchers[case.folder]
        checked = own.check(config, reuse)
        if request.heat_s and not checked.first_ms:  # That launch has built the kernel, and has no time.
            checked = replace(checked, first_ms=own.sample(checked))
        entrants.append(Entrant(own, item, checked))
        for _ in range(request.warm_up_launches - 1):
            own.sample(checked)
    return entrants


def _meter_in_turns(entrants: list[Entrant], meter: Meter) -> dict[int, Metering]:
    """Return the readings of each by its position, if the objective needs any."""

    def take(item: int) -> None:
        entrants[item].take_turn()
        meterings[item].take()

    metered = [entrant for entrant in entrants if entrant.launcher.case.instance.workload.metered]
    meterings = {entrant.item: Metering(meter, entrant.launcher, entrant.checked) for entrant in metered}
    take_in_turns([partial(take, item) for item in meterings])
    return meterings


def _finish(entrant: Entrant, series: Series, metering: Metering | None, is_heat: bool) -> Finalist:
    """Check the config once more, after all its timed launches."""
    launcher, _, checked = entrant
    workload = launcher.case.instance.workload
    entrant.take_turn()
    wanted = set() if is_heat else checked.verified.metrics.keys() & (workload.needed_metrics - {TIME})
    of_checks = _check_again(launcher, checked, wanted)
    medians = {name: statistics.median(values) for name, values in of_checks.items()}
    checked = replace(checked, verified=Verified(checked.verified.metrics | medians, []))
    extra: dict[str, Any] = {"picking": series.picking}
    readings = {**of_checks, **checked.program.readings, **(metering.readings if metering else {})}
    if readings and not workload.objective.is_time_alone:
        extra["readings"] = {name: values[-_MOST_READINGS:] for name, values in readings.items()}
    result = launcher.timed_result(checked, series.samples_ms, extra)
    return Finalist(metering.added_to(result) if metering else result, series.picking)


def _check_again(launcher: Launcher, checked: Checked, wanted: set[str]) -> dict[str, list[float]]:
    """Return the readings of those wanted metrics that vary from one launch's outputs to the next."""
    readings = {name: [checked.verified.metrics[name]] for name in wanted}
    until = time.monotonic() + _AMPLE_CHECKING_S
    for checks in range(2, _MOST_CHECKS + 1):
        launcher.launch(checked.program, checked.layout)
        metrics = launcher.recheck(checked, measure=bool(wanted)).metrics
        for name in wanted & metrics.keys():
            readings[name].append(metrics[name])
        varying = {name: values for name, values in readings.items() if len(set(values)) > 1}
        is_enough = checks >= _FEWEST_CHECKS and (not varying or time.monotonic() > until)
        if is_enough or not wanted:
            break
    return varying
