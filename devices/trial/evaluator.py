"""The steps of a trial, inside the child process: build, check, time, check again."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.results import Result, Status, pruning_cutoff_s
from tunefleet.core.values import Config
from tunefleet.devices import protocol
from tunefleet.devices.backend import Backend, Deadline, Program, TrialError
from tunefleet.devices.deadline import Step, StepWatch
from tunefleet.devices.host.cpu import cpu_mhz
from tunefleet.devices.protocol import Reuse
from tunefleet.devices.trial.buffers import Buffers, Layout
from tunefleet.devices.trial.comparison import bits, poison
from tunefleet.devices.trial.sampling import LOSER, Series, interleave, race, run_heat
from tunefleet.search.messages import Finalist
from tunefleet.workloads.instance import Plan

_CHEAP_TO_CHECK_BYTES = 16 << 20
_HEAT_LAUNCHES, _LONGEST_ROUNDS_S = 4, 2.0
_FEWEST_REPEATS, _MOST_REPEATS = 3, 1000
_RESTART_S = 2.0
"""Cutting a launch off costs a new child, so it is done only where that saves more than this."""


@dataclass
class Checked:
    """A config that has passed its checked launch."""

    plan: Plan
    program: Program
    layout: Layout
    first_ms: float
    comparison: list[str]
    joined: bool


@contextmanager
def _while(circumstance: str) -> Iterator[None]:
    try:
        yield
    except TrialError as failure:
        raise TrialError.of(replace(failure.result, message=f"{failure.result.message} ({circumstance})")) from None


class Evaluator:
    def __init__(self, backend: Backend, case: protocol.Case, watch: StepWatch) -> None:
        self._backend, self._case, self._watch = backend, case, watch
        self._limit = Deadline(Step.LAUNCH, case.limits.launch_s)
        self._programs = ExitStack()
        self._built: Program | None = None

    @cached_property
    def _buffers(self) -> Buffers:
        return Buffers(self._backend, self._case)

    def answer(self, request: protocol.Request) -> Any:
        self._watch.item, self._watch.joined, self._built = 0, False, None
        with self._programs:
            if isinstance(request, protocol.TimeFinalists):
                return self._run_final(request)
            if isinstance(request, protocol.Prepare):
                return self._prepare(request)
            try:
                match request:
                    case protocol.TakeAnswer():
                        self._take_answer(request.config)
                    case protocol.Vet() if cause := self._buffers.why_useless():
                        return Result(Status.WRONG_RESULT, cause, bad_workload=True)
                    case protocol.Verify():
                        self._verify(request)
                    case protocol.Measure():
                        return self._measure(request)
            except TrialError as failure:
                result = replace(failure.result, compile_ms=self._built.compile_ms if self._built else None)
                if isinstance(request, protocol.Measure) and request.explain and self._built:
                    result.extra["log"] = self._built.log
                return result
            return Result(Status.OK)

    def _prepare(self, request: protocol.Prepare) -> None:
        """Whatever fails here fails again in the config's own trial, which explains it."""
        plans = []
        for config in request.configs:
            with suppress(InputError):
                plans.append(self._case.instance.plan(config))
        with suppress(TrialError):
            self._backend.prepare(self._case, plans, request.limit_s, request.singles)

    def _build(self, config: Config, reuse: Reuse) -> tuple[Plan, Program]:
        try:
            plan = self._case.instance.plan(config)
        except InputError as error:
            raise TrialError(Status.LAUNCH_ERROR, str(error), bad_workload=True) from None
        self._built = self._programs.enter_context(closing(self._backend.build(self._case, plan, reuse)))
        return plan, self._built

    def _launch(self, program: Program, layout: Layout, deadline: Deadline) -> float:
        self._watch.begin(Step.OTHER)
        layout.reset()
        launch_ms = program.launch(layout.memory, deadline)
        self._watch.begin(Step.OTHER)
        return launch_ms

    def _check(self, config: Config, deadline: Deadline, reuse: Reuse, explain: bool = False) -> Checked:
        plan, program = self._build(config, reuse)
        for placement in self._backend.placements:
            self._watch.begin(Step.OTHER)
            layout = self._buffers.layout(plan, placement)
            first_ms = self._launch(program, layout, deadline)
            comparison = self._buffers.verify(layout, explain)
        return Checked(plan, program, layout, first_ms, comparison, self._watch.joined)

    def _verify(self, request: protocol.Verify) -> None:
        checked = self._check(request.config, self._limit, request.reuse)
        began, program = time.monotonic(), checked.program
        for number in range(_MOST_REPEATS if request.repeats_s else 0):
            if number >= _FEWEST_REPEATS and time.monotonic() - began > request.repeats_s:
                break
            with _while("in a repeated launch"):
                self._launch(program, checked.layout, self._limit)
                self._buffers.verify(checked.layout)
        if request.other:
            buffers = Buffers(self._backend, request.other)
            layout = buffers.over(checked.layout)
            with _while("on new inputs, in the process that had run it on others"):
                self._launch(program, layout, self._limit)
                buffers.verify(layout)
        for placement in () if request.is_brief else self._backend.awkward_placements:
            layout = self._buffers.layout(checked.plan, placement)
            with _while(placement):
                self._launch(program, layout, self._limit)
                self._buffers.verify(layout)

    def _recheck(self, checked: Checked) -> None:
        """A kernel with a race or with state of its own can be right once and wrong later."""
        self._watch.begin(Step.OTHER)
        with _while("in a repeated launch"):
            self._buffers.verify(checked.layout)

    def _sample(self, checked: Checked, deadline: Deadline) -> float:
        checked.layout.distrust()  # Configs share their buffers, and none may inherit another's damage.
        return checked.program.sample(checked.layout.memory, deadline)

    def _deadline(self, best_ms: float | None) -> Deadline:
        cutoff_s = pruning_cutoff_s(best_ms or 0)
        return Deadline(Step.RACE, cutoff_s) if best_ms and cutoff_s + _RESTART_S < self._limit.limit_s else self._limit

    def _measure(self, request: protocol.Measure) -> Result:
        deadline = self._deadline(request.best_ms)
        checked = self._check(request.config, deadline, request.reuse, request.explain)
        sample = partial(self._sample, checked, deadline)
        warm_up, samples = race(sample, checked.first_ms, request.best_ms, request.thorough, request.warm_up_launches)
        lost = bool(request.best_ms and samples and min(samples) > LOSER * request.best_ms)
        if warm_up and not (lost and checked.layout.size > _CHEAP_TO_CHECK_BYTES):
            self._recheck(checked)
        extra: dict[str, Any] = {"warm_up_ms": warm_up}
        if request.explain:
            extra |= {"log": checked.program.log, "comparison": checked.comparison}
        return self._timed(checked, samples, extra)

    def _timed(self, checked: Checked, samples: list[float], extra: dict[str, Any]) -> Result:
        if not samples:
            raise TrialError(Status.LAUNCH_ERROR, "the device's timer gave only zero, negative or non-finite times")
        mhz = cpu_mhz(min(os.sched_getaffinity(0))) if self._case.instance.facts.kind == "cpu" else None
        return Result(Status.OK, "", tuple(samples), checked.program.compile_ms, cpu_mhz=mhz, extra=extra)

    def _run_final(self, request: protocol.TimeFinalists) -> list[Finalist | None] | tuple[int, Result]:
        """Return the finalists, or the position and the result of the first config that fails."""

        def sample(item: int, checked: Checked) -> float:
            self._watch.item, self._watch.joined = item, checked.joined
            return self._sample(checked, self._limit)

        try:
            entrants, finalists, began = list[Checked](), list[Finalist | None](), time.monotonic()
            for self._watch.item, config in enumerate(request.configs):
                needed_s = time.monotonic() - began + _HEAT_LAUNCHES * sum(each.first_ms for each in entrants) / 1e3
                if request.heat_s and needed_s > request.heat_s:
                    break
                entrants.append(self._check(config, self._limit, Reuse.ANY if request.heat_s else Reuse.ALONE))
                for _ in range(request.warm_up_launches - 1):
                    sample(self._watch.item, entrants[-1])
            series = [Series(partial(sample, item, checked)) for item, checked in enumerate(entrants)]
            if request.heat_s:
                run_heat(series, min(request.heat_s, _LONGEST_ROUNDS_S))
            else:
                interleave(series, None if request.baseline is None else series[request.baseline])
            for self._watch.item, (checked, each) in enumerate(zip(entrants, series, strict=True)):
                self._watch.joined = checked.joined
                self._launch(checked.program, checked.layout, self._limit)
                self._recheck(checked)
                finalists.append(
                    Finalist(self._timed(checked, each.samples_ms, {"picking": each.picking}), each.picking)
                )
        except TrialError as failure:
            return self._watch.item, failure.result
        return finalists + [None] * (len(request.configs) - len(finalists))

    def _take_answer(self, config: Config) -> None:
        """Launch twice over different poison. An element that keeps its poison both times was never written."""
        plan, program = self._build(config, Reuse.ALONE)
        layout = self._buffers.layout(plan, self._backend.placements[-1])
        answers, unwritten = dict[str, Any](), dict[str, Any]()
        for second in (False, True):
            for slab in layout.slabs:
                if slab.argument.access == "out":
                    slab.initial = poison(slab.initial.dtype, slab.initial.size, second)
            self._launch(program, layout, self._limit)
            for slab, values in layout.outputs():
                if (name := slab.argument.name) in self._buffers.answers:
                    continue
                answers.setdefault(name, values.copy())
                if slab.argument.access == "out":
                    unwritten[name] = unwritten.get(name, True) & (bits(values) == bits(slab.initial))
        for name, mask in unwritten.items():
            if mask.any():
                parts = mask.size // answers[name].size
                count = f"{np.count_nonzero(mask) // parts:,} of {answers[name].size:,} elements"
                raise TrialError(
                    Status.WRONG_RESULT, f"{name}: {count} were never written; first at [{mask.argmax() // parts}]"
                )
        for name, values in answers.items():
            np.save(self._case.expected_file(name), values)
        del self._buffers
