"""What commands ask of one config apart from any job: its outputs, and its time beside another workload's."""

import random
import time
from functools import partial

from tunefleet.devices.backend import Reuse, TrialError
from tunefleet.devices.protocol import Failure, SaveOutputs, TimeInTurns
from tunefleet.devices.trial.launcher import Checked, Launcher
from tunefleet.devices.trial.rounds import Series, run_round
from tunefleet.workloads.npy_files import save_array

_FEWEST_ROUNDS = 5
_MOST_ROUNDS = 400
_RUN_UP_LAUNCHES = 3


def time_in_turns(launcher: Launcher, request: TimeInTurns) -> list[list[float]] | Failure:
    """Where memory lies can favour one side. So each request has new buffers, made in a random order."""
    watch = launcher.watch
    series = {}
    try:
        for watch.item in random.sample(range(len(request.cases)), len(request.cases)):
            own = launcher.anew(request.cases[watch.item])
            checked = own.check(request.config, Reuse.ALONE)
            series[watch.item] = Series(
                partial(_sample, own, watch.item, checked), untimed_ms=checked.program.untimed_ms
            )
        in_order = [series[item] for item in sorted(series)]
        rounds: list[list[float]] = []
        until = time.monotonic() + request.seconds
        for number in range(_MOST_ROUNDS):
            if number >= _FEWEST_ROUNDS and time.monotonic() > until:
                break
            times_ms = run_round(in_order, _RUN_UP_LAUNCHES)
            if len(times_ms) == len(in_order):
                rounds.append([times_ms[each] for each in in_order])
    except TrialError as failure:
        return Failure(watch.item, failure.result)
    return rounds


def _sample(launcher: Launcher, item: int, checked: Checked) -> float:
    launcher.watch.item = item
    return launcher.sample(checked)


def save_outputs(launcher: Launcher, request: SaveOutputs) -> Failure | None:
    arguments = launcher.case.instance.arguments
    outputs = [name for name, argument in arguments.items() if argument.access in ("out", "inout")]
    try:
        plan, program = launcher.build_to_launch(request.config, Reuse.ALONE)
        layout = launcher.buffers.layout(plan, launcher.backend.placements[-1])
        launcher.launch(program, layout)
        for name, values in layout.contents(plan, outputs):
            save_array(request.folder / f"{name}.npy", values)
    except TrialError as failure:
        return Failure(0, failure.result)
    return None
