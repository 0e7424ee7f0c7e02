"""Takes a config's outputs as the answers, where a workload has no reference."""

from functools import partial
from pathlib import Path

import numpy as np

from tunefleet.core.results import Status
from tunefleet.core.values import Array, Config
from tunefleet.devices.backend import Program, Reuse, TrialError
from tunefleet.devices.host.array_files import map_array
from tunefleet.devices.trial.elements import bits, pieces, poison_bits, write_poison
from tunefleet.devices.trial.guarded import Layout
from tunefleet.devices.trial.launcher import Launcher


def take_answer(launcher: Launcher, config: Config) -> None:
    """Launch twice over different poison. An element that keeps its poison both times was never written."""
    plan, program = launcher.build_to_launch(config, Reuse.ALONE)
    layout = launcher.buffers.layout(plan, launcher.backend.placements[-1])
    drafts: dict[str, Path] = {}
    _launch_over_poison(launcher, program, layout, second=False)
    for array, values in layout.outputs():
        name = array.argument.name
        if name not in launcher.buffers.answers:
            drafts[name] = launcher.case.folder / f"draft-{name}.npy"
            np.save(drafts[name], values)
    _launch_over_poison(launcher, program, layout, second=True)
    faults = []
    for array, values in layout.outputs():
        name = array.argument.name
        if name in drafts and array.argument.access == "out":
            faults.append(_unwritten(name, map_array(drafts[name]), values))
    if fault := next(filter(None, faults), None):
        raise TrialError(Status.WRONG_RESULT, fault)
    for name, draft in drafts.items():
        draft.replace(launcher.case.expected_file(name))
    del launcher.buffers  # They are made again, with the answers.


def _launch_over_poison(launcher: Launcher, program: Program, layout: Layout, second: bool) -> None:
    for array in layout.arrays:
        if array.argument.access == "out":
            array.initial = partial(write_poison, second=second)
    launcher.launch(program, layout)


def _unwritten(name: str, first_run: Array, second_run: Array) -> str | None:
    """Say which elements kept their poison in both runs, if any did."""
    count = 0
    first = None
    for part in pieces(bits(first_run)):
        kept = bits(first_run)[part] == poison_bits(first_run.dtype)
        kept &= bits(second_run)[part] == poison_bits(first_run.dtype, second=True)
        count += int(np.count_nonzero(kept))
        if count and first is None:
            first = part.start + int(kept.argmax())
    if first is None:
        return None
    parts = bits(first_run).size // first_run.size  # A complex number has two.
    return f"{name}: {count // parts:,} of {first_run.size:,} elements were never written; first at [{first // parts}]"
