"""A third language, as a plug-in would bring it: a kernel is a line of NumPy statements."""

import contextlib
import time

import numpy as np

from tunefleet.core.results import Status
from tunefleet.devices.backend import Backend, Program, TrialError
from tunefleet.devices.device import Device
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.languages import Language

FORMULA = Language("formula", "Formula", (".formula",), "call", "formula:FormulaBackend", "Install NumPy.")
LACKING = Language("lacking", "Lacking", (".lacking",), "call", "no_such_driver:Backend", "Buy the driver.")


class Memory:
    lead = tail = 0

    def __init__(self, size):
        self.bytes = np.empty(size, np.uint8)
        self.initial = None

    def view(self, write):
        return contextlib.nullcontext(self.bytes)

    def restore_before_timing(self, values):
        self.initial = values.view(np.uint8)


class FormulaProgram(Program):
    log = ""

    def __init__(self, plan, watch):
        workload = plan.instance.workload
        started = time.perf_counter()
        text = workload.bundle.text(workload.kernel.sources[0]).format(**plan.defines)
        try:
            self._code = compile(text, workload.kernel.sources[0], "exec")
        except SyntaxError as error:
            raise TrialError(Status.COMPILE_ERROR, str(error)) from None
        self.compile_ms = (time.perf_counter() - started) * 1e3
        self._plan = plan
        self._watch = watch

    def launch(self, memory, deadline):
        arrays = {name: each.bytes.view(self._plan.instance.dtypes[name]) for name, each in memory.items()}
        self._watch.begin(deadline)
        started = time.perf_counter()
        exec(self._code, self._plan.scalars | arrays)
        return (time.perf_counter() - started) * 1e3

    def sample(self, memory, deadline):
        for each in memory.values():
            if each.initial is not None:
                each.bytes[:] = each.initial
        return self.launch(memory, deadline)

    def close(self):
        pass


class FormulaBackend(Backend):
    placements = ("plain",)
    awkward_placements = ()
    survives_fault = True

    def __init__(self, device, context):
        self.built_from = {}
        self._watch = context.watch

    @classmethod
    def devices(cls, context):
        return [Device("formula", "host", f"NumPy {np.__version__}", DeviceFacts(name="Interpreter"))]

    def prove(self):
        pass

    def allocate(self, spec):
        return Memory(spec.size)

    def build(self, plan, reuse):
        return FormulaProgram(plan, self._watch)

    def prepare(self, plans, limit_s):
        pass
