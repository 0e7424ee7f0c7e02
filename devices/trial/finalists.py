"""Times several configs side by side, in a heat or a final."""

import time
from functools import partial

from tunefleet.devices.backend import Reuse, TrialError
from tunefleet.devices.protocol import Failure, TimeFinalists
from tunefleet.devices.trial.final import run_final
from tunefleet.devices.trial.heat import run_heat
from tunefleet.devices.trial.launcher import Checked, Launcher
from tunefleet.devices.trial.rounds import Series
from tunefleet.search.messages import Finalist

_HEAT_LAUNCHES = 4
"""A config enters a heat only if there is time to launch all the entrants this often."""
_FEWEST_ENTRANTS = 6
_LONGEST_HEAT_S = 2.0


def time_finalists(launcher: Launcher, request: TimeFinalists) -> list[Finalist | None] | Failure:
    """The watch always names the config that runs, so that a crash or a failure is laid to the right one."""
    try:
        entrants = _enter(launcher, request)
        series = [Series(partial(_sample, launcher, item, entrant)) for item, entrant in enumerate(entrants)]
        if request.heat_s:
            run_heat(series, min(request.heat_s, _LONGEST_HEAT_S))
        elif request.baseline is None:
            run_final(series, None, request.patience)
        else:
            run_final(series, series[request.baseline], request.patience)
        finalists: list[Finalist | None] = [None] * len(request.configs)
        for item, entrant in enumerate(entrants):
            finalists[item] = _finish(launcher, item, entrant, series[item])
    except TrialError as failure:
        return Failure(launcher.watch.item, failure.result)
    return finalists


def _enter(launcher: Launcher, request: TimeFinalists) -> list[Checked]:
    """Check the configs and warm them up, as many as a heat has time for."""
    reuse = Reuse.ANY if request.heat_s else Reuse.ALONE
    entrants: list[Checked] = []
    began = time.monotonic()
    for item, config in enumerate(request.configs):
        round_s = sum(entrant.first_ms for entrant in entrants) / 1e3
        needed_s = time.monotonic() - began + _HEAT_LAUNCHES * round_s
        if request.heat_s and item >= _FEWEST_ENTRANTS and needed_s > request.heat_s:
            break
        launcher.watch.item = item
        entrant = launcher.check(config, reuse)
        entrants.append(entrant)
        for _ in range(request.warm_up_launches - 1):
            launcher.sample(entrant)
    return entrants


def _sample(launcher: Launcher, item: int, entrant: Checked) -> float:
    _turn_to(launcher, item, entrant)
    return launcher.sample(entrant)


def _finish(launcher: Launcher, item: int, entrant: Checked, series: Series) -> Finalist:
    """Check the config once more, after all its timed launches."""
    _turn_to(launcher, item, entrant)
    launcher.launch(entrant.program, entrant.layout)
    launcher.recheck(entrant)
    result = launcher.timed_result(entrant, series.samples_ms, {"picking": series.picking})
    return Finalist(result, series.picking)


def _turn_to(launcher: Launcher, item: int, entrant: Checked) -> None:
    launcher.watch.item = item
    launcher.watch.joined = entrant.joined
