"""Builds configs, launches them on one case's data, and checks what they leave."""

import os
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.results import Result, Status
from tunefleet.core.values import Config
from tunefleet.devices.backend import Backend, Program, Reuse, TrialError
from tunefleet.devices.deadline import Deadline, Step, StepWatch
from tunefleet.devices.host.cpu import cpu_mhz
from tunefleet.devices.protocol import Case
from tunefleet.devices.trial.buffers import Buffers, Verified
from tunefleet.devices.trial.guarded import Layout
from tunefleet.devices.trial.preemption import undisturbed_sample
from tunefleet.devices.trial.written_files import compare_written
from tunefleet.devices.user_code.caller import Caller
from tunefleet.workloads.plan import Plan


@dataclass(frozen=True)
class Checked:
    """A config that has passed its checked launch. `joined` says that it shares its build with others."""

    plan: Plan
    program: Program
    layout: Layout
    first_ms: float
    verified: Verified
    joined: bool


@contextmanager
def noting(circumstance: str) -> Iterator[None]:
    """Add to the message of a failure when it happened."""
    try:
        yield
    except TrialError as failure:
        raise failure.with_circumstance(circumstance) from None


def with_details(extra: dict[str, Any], program: Program) -> dict[str, Any]:
    """Return a result's `extra` with what the program says of itself."""
    details = program.details()
    medians = {name: statistics.median(values) for name, values in program.readings.items()}
    merged = extra | details | {"metrics": extra.get("metrics", {}) | details.get("metrics", {}) | medians}
    if not merged["metrics"]:
        del merged["metrics"]
    return merged


class Launcher:
    """Its methods raise TrialError. `programs` are those that were built since they were last closed."""

    def __init__(self, backend: Backend, case: Case, watch: StepWatch, caller: Caller) -> None:
        self.backend = backend
        self.caller = caller
        self.case = case
        self.watch = watch
        self.time_limit = Deadline(Step.LAUNCH, case.limits.launch_s)
        self.programs: list[Program] = []
        # The coordinator and Ray run on the same cores, and so may a stranger.
        self._gives_way = case.instance.facts.kind == "cpu"

    @cached_property
    def buffers(self) -> Buffers:
        return Buffers(self.backend, self.case, self.caller)

    def for_case(self, case: Case) -> "Launcher":
        """Return a launcher whose programs are closed with this one's."""
        if case.folder == self.case.folder:
            return self
        return self.anew(case)

    def anew(self, case: Case) -> "Launcher":
        """As `for_case`, but it has buffers of its own even for this case."""
        other = Launcher(self.backend, case, self.watch, self.caller)
        other.programs = self.programs
        return other

    def plan(self, config: Config) -> Plan:
        try:
            return self.caller.with_source(self.case.instance.plan(config), self.case.limits.build_s)
        except InputError as error:
            raise TrialError(Status.LAUNCH_ERROR, str(error), bad_workload=True) from None

    def build(self, config: Config, reuse: Reuse) -> tuple[Plan, Program]:
        plan = self.plan(config)
        program = self.backend.build(plan, reuse)
        self.programs.append(program)
        return plan, program

    def build_to_launch(self, config: Config, reuse: Reuse) -> tuple[Plan, Program]:
        plan, program = self.build(config, reuse)
        if program.refusal:
            raise TrialError(Status.LAUNCH_ERROR, program.refusal, refused=True)
        return plan, program

    def close_programs(self) -> None:
        while self.programs:
            self.programs.pop().close()

    def launch(self, program: Program, layout: Layout, deadline: Deadline | None = None) -> float:
        """Launch once on fresh inputs and poisoned outputs, and return the milliseconds."""
        self.watch.end()
        layout.reset()
        launch_ms = program.launch(layout.memory, deadline or self.time_limit)
        self.watch.end()
        compare_written(self.case, program)
        return launch_ms

    def check(self, config: Config, reuse: Reuse, deadline: Deadline | None = None, explain: bool = False) -> Checked:
        """Build a config, and check one launch in each placement."""
        plan, program = self.build_to_launch(config, reuse)
        for placement in self.backend.placements:
            self.watch.end()
            layout = self.buffers.layout(plan, placement)
            first_ms = self.launch(program, layout, deadline)
            is_last = placement == self.backend.placements[-1]
            verified = self.buffers.verify(plan, layout, measure=is_last, explain=explain)
        return Checked(plan, program, layout, first_ms, verified, self.watch.joined)

    def recheck(self, checked: Checked, measure: bool = False) -> Verified:
        """Check what the latest launch has left. A kernel with a race or with state can be right only at first."""
        self.watch.end()
        with noting("in a repeated launch"):
            return self.buffers.verify(checked.plan, checked.layout, measure)

    def sample(self, checked: Checked, deadline: Deadline | None = None) -> float:
        checked.layout.distrust()  # Configs share their buffers, and none may inherit another's damage.
        take = partial(checked.program.sample, checked.layout.memory, deadline or self.time_limit)
        sample_ms = undisturbed_sample(take, checked.program.pid or os.getpid()) if self._gives_way else take()
        compare_written(self.case, checked.program)
        return sample_ms

    def timed_result(self, checked: Checked, samples_ms: list[float], extra: dict[str, Any]) -> Result:
        if not samples_ms:
            raise TrialError(Status.LAUNCH_ERROR, "the device's timer gave only zero, negative or non-finite times")
        mhz = None
        if self.case.instance.facts.kind == "cpu":
            mhz = cpu_mhz(min(os.sched_getaffinity(0)))
        extra = with_details(extra | {"metrics": checked.verified.metrics}, checked.program)
        return Result(Status.OK, "", tuple(samples_ms), checked.program.compile_ms, cpu_mhz=mhz, extra=extra)
