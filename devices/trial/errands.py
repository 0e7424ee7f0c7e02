"""What commands ask of one config apart from any job: its outputs, and its time beside another workload's."""

import random
import time

from tunefleet.devices.backend import Reuse
from tunefleet.devices.protocol import SaveOutputs, TimeInTurns
from tunefleet.devices.trial.finalists import Entrant
from tunefleet.devices.trial.launcher import Launcher
from tunefleet.devices.trial.rounds import run_round
from tunefleet.workloads.npy_files import save_array

_FEWEST_ROUNDS = 5
_MOST_ROUNDS = 400
_RUN_UP_LAUNCHES = 3


def time_in_turns(launcher: Launcher, request: TimeInTurns) -> list[list[float]]:
    """Where memory lies can favour one side. So each request has new buffers, made in a random order."""
    items = range(len(request.cases))
    entrants = {}
    for item in random.sample(items, len(items)):
        launcher.watch.item = item
        own = launcher.anew(request.cases[item])
        entrants[item] = Entrant(own, item, own.check(request.config, Reuse.ALONE))
    series = [entrants[item].new_series() for item in items]
    rounds = []
    until = time.monotonic() + request.seconds
    for number in range(_MOST_ROUNDS):
        if number >= _FEWEST_ROUNDS and time.monotonic() > until:
            break
        times_ms = run_round(series, _RUN_UP_LAUNCHES)
        if len(times_ms) == len(series):
            rounds.append([times_ms[each] for each in series])
    return rounds


def save_outputs(launcher: Launcher, request: SaveOutputs) -> None:
    arguments = launcher.case.instance.arguments
    outputs = [name for name, argument in arguments.items() if argument.access in ("out", "inout")]
    plan, program = launcher.build_to_launch(request.config, Reuse.ALONE)
    layout = launcher.buffers.layout(plan, launcher.backend.placements[-1])
    launcher.launch(program, layout)
    for name, values in layout.contents(plan, outputs):
        save_array(request.folder / f"{name}.npy", values)
