"""Takes a config's outputs as the answers, where a workload has no reference."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.results import Status
from tunefleet.core.values import Array, Config
from tunefleet.devices.backend import Program, Reuse, TrialError
from tunefleet.devices.host.array_files import map_array
from tunefleet.devices.trial.elements import bits, pieces, poison_bits, write_poison
from tunefleet.devices.trial.guarded import Layout
from tunefleet.devices.trial.launcher import Launcher
from tunefleet.devices.trial.written_files import keep_written
from tunefleet.workloads.dtypes import fields_of
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.npy_files import save_array
from tunefleet.workloads.valid_part import valid_elements


def take_answer(launcher: Launcher, config: Config) -> None:
    """Launch twice over different poison. An element that keeps its poison both times was never written."""
    case = launcher.case
    instance = case.instance
    plan, program = launcher.build_to_launch(config, Reuse.ALONE)
    layout = launcher.buffers.layout(plan, launcher.backend.placements[-1])
    drafts = {name: case.folder / f"draft-{name}.npy" for name in instance.workload.answered}
    drafts = {name: draft for name, draft in drafts.items() if not case.expected_file(name).exists()}

    def first_run(name: str) -> Array:
        return map_array(drafts[name], instance.dtypes[name]) if name in drafts else case.expected(name)

    _launch_over_poison(launcher, program, layout, second=False)
    keep_written(case, program)
    for name, values in layout.contents(plan, drafts):
        save_array(drafts[name], values)
    _launch_over_poison(launcher, program, layout, second=True)
    faults = []
    for name, values in layout.contents(plan, drafts):
        if instance.arguments[name].access == "out":
            count = _valid_elements(instance, name, first_run)
            faults.append(_unwritten(name, first_run(name)[:count], values[:count]))
    if fault := next(filter(None, faults), None):
        raise TrialError(Status.WRONG_RESULT, fault)
    for name, draft in drafts.items():
        draft.replace(case.expected_file(name))
    del launcher.buffers  # They are made again, with the answers.


def _valid_elements(instance: Instance, name: str, outputs: Callable[[str], Array]) -> int:
    try:
        return valid_elements(instance, name, outputs)
    except InputError as error:
        raise TrialError(Status.WRONG_RESULT, str(error)) from None


def _launch_over_poison(launcher: Launcher, program: Program, layout: Layout, second: bool) -> None:
    for array in layout.arrays:
        if array.argument.access == "out":
            array.initial = partial(write_poison, second=second)
    launcher.launch(program, layout)


def _unwritten(name: str, first_run: Array, second_run: Array) -> str | None:
    """Say which elements kept their poison in both runs, if any did."""
    if first_run.dtype.names:
        fields = zip(fields_of(first_run).items(), fields_of(second_run).values(), strict=True)
        found = (_unwritten(name + field, np.ravel(first), np.ravel(second)) for (field, first), second in fields)
        return next(filter(None, found), None)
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
