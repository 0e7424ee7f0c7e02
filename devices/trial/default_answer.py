"""Takes a config's outputs as the answers, where a workload has no reference."""

import numpy as np

from tunefleet.core.results import Status
from tunefleet.core.values import Array, Config
from tunefleet.devices.backend import Reuse, TrialError
from tunefleet.devices.trial.comparison import bits, poison
from tunefleet.devices.trial.launcher import Launcher


def take_answer(launcher: Launcher, config: Config) -> None:
    """Launch twice over different poison. An element that keeps its poison both times was never written."""
    plan, program = launcher.build_to_launch(config, Reuse.ALONE)
    layout = launcher.buffers.layout(plan, launcher.backend.placements[-1])
    answers: dict[str, Array] = {}
    unwritten: dict[str, Array] = {}
    for is_second in (False, True):
        for array in layout.arrays:
            if array.argument.access == "out":
                array.initial = poison(array.initial.dtype, array.initial.size, is_second)
        launcher.launch(program, layout)
        for array, values in layout.outputs():
            name = array.argument.name
            if name in launcher.buffers.answers:
                continue
            answers.setdefault(name, values.copy())
            if array.argument.access == "out":
                still_poison = bits(values) == bits(array.initial)
                unwritten[name] = unwritten.get(name, True) & still_poison
    for name, mask in unwritten.items():
        _require_written(name, mask, answers[name].size)
    for name, values in answers.items():
        np.save(launcher.case.expected_file(name), values)
    del launcher.buffers  # They are made again, with the answers.


def _require_written(name: str, unwritten: Array, elements: int) -> None:
    if not unwritten.any():
        return
    parts = unwritten.size // elements  # A complex number has two.
    count = np.count_nonzero(unwritten) // parts
    first = unwritten.argmax() // parts
    message = f"{name}: {count:,} of {elements:,} elements were never written; first at [{first}]"
    raise TrialError(Status.WRONG_RESULT, message)
