"""A back end for a small language: a kernel is a list of NumPy statements under a heading such as `double:`.

A line that starts with `[NAME=VALUE]` counts only for the configs that have that value.
"""

import contextlib
import re
import time

import numpy as np

from tunefleet.testing import Backend, Device, DeviceFacts, Language, Program, Status, TrialError

FORMULA = Language(
    name="formula",
    title="Formula",
    suffixes=(".formula",),
    launch="call",
    backend="tunefleet_formula:FormulaBackend",
    install_hint="Install NumPy.",
    packages=("numpy",),
)


class FormulaBackend(Backend):
    placements = ("plain",)
    survives_fault = False  # A stray write may have hit this process's own memory.

    def __init__(self, device, context):
        self.built_from = {}
        self._watch = context.watch

    @classmethod
    def devices(cls, context):
        return [Device("formula", "host", f"NumPy {np.__version__}", DeviceFacts(name="Interpreter"))]

    def allocate(self, spec):
        return GuardedMemory(spec)

    def build(self, plan, reuse):
        return FormulaProgram(plan, self._watch)


class GuardedMemory:
    """tunefleet fills the guards on either side of the array, and sees whether they have changed."""

    def __init__(self, spec):
        self.lead = self.tail = spec.guard_bytes
        self._bytes = np.empty(self.lead + spec.size + self.tail, np.uint8)
        self.array = self._bytes[self.lead : self.lead + spec.size]
        self.initial = None

    def view(self, write):
        return contextlib.nullcontext(self._bytes)

    def restore_before_timing(self, values):
        self.initial = values.reshape(-1).view(np.uint8)


class FormulaProgram(Program):
    log = ""

    def __init__(self, plan, watch):
        if len(plan.calls) != 1 or len(plan.sources) != 1:
            raise TrialError(Status.LAUNCH_ERROR, "a formula has one source and one launch", bad_workload=True)
        began = time.perf_counter()
        (file,) = plan.sources
        statements = _statements(plan.instance.workload.bundle.text(file), plan.launches[0].function, plan.defines)
        try:
            self._code = compile(statements, file, "exec")
        except SyntaxError as error:
            raise TrialError(Status.COMPILE_ERROR, f"{file}:{error.lineno}: {error.msg}") from None
        self.compile_ms = (time.perf_counter() - began) * 1e3
        self._plan = plan
        self._watch = watch

    def launch(self, memory, deadline):
        plan = self._plan
        names = {"np": np, **plan.config, **plan.scalars}
        for name, each in memory.items():
            names[name] = each.array.view(plan.instance.dtypes[name]).reshape(plan.shapes[name])
        self._watch.begin(deadline)  # If the launch hangs, the worker ends this process.
        began = time.perf_counter()
        try:
            exec(self._code, names)
        except Exception as error:
            raise TrialError(Status.LAUNCH_ERROR, repr(error)) from None
        return (time.perf_counter() - began) * 1e3

    def sample(self, memory, deadline):
        for each in memory.values():
            if each.initial is not None:
                each.array[:] = each.initial
        return self.launch(memory, deadline)


def _statements(text, function, defines):
    """Return the lines that count. The others stay as empty ones, so that an error has the file's line number."""
    if f"{function}:" not in text.splitlines():
        raise TrialError(Status.LAUNCH_ERROR, f"there is no formula {function}", bad_workload=True)
    lines = []
    heading = None
    for line in text.splitlines():
        if re.fullmatch(r"\w+:", line):
            heading = line[:-1]
            line = ""
        name, value, statement = re.fullmatch(r"\s*(?:\[(\w+)=(\w+)\]\s*)?(.*)", line).groups()
        counts = heading == function and (name is None or defines.get(name) == value)
        lines.append(statement if counts else "")
    return "\n".join(lines)
