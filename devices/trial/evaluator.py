"""Carries out the requests about one case. A trial's steps are: build, check, time, check again."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.results import Result, Status, pruning_cutoff_s
from tunefleet.devices import protocol
from tunefleet.devices.backend import Backend, Reuse, TrialError
from tunefleet.devices.deadline import Deadline, Step, StepWatch
from tunefleet.devices.energy.meter import Meter
from tunefleet.devices.trial.buffers import Buffers
from tunefleet.devices.trial.default_answer import take_answer
from tunefleet.devices.trial.errands import save_outputs, time_in_turns
from tunefleet.devices.trial.finalists import time_finalists
from tunefleet.devices.trial.guarded import Layout
from tunefleet.devices.trial.launcher import Checked, Launcher, noting, with_details
from tunefleet.devices.trial.metering import Metering
from tunefleet.devices.trial.sampling import LOSER, race
from tunefleet.devices.user_code.caller import Caller

_CHEAP_TO_CHECK_BYTES = 16 << 20
_FEWEST_REPEATS = 3
_MOST_REPEATS = 1000
_RESTART_S = 2.0
"""Cutting a launch off costs a new child, so it is done only where that saves more than this."""


class Evaluator:
    def __init__(self, backend: Backend, case: protocol.Case, watch: StepWatch, caller: Caller, meter: Meter) -> None:
        self._meter = meter
        self._backend = backend
        self._case = case
        self._watch = watch
        self._launcher = Launcher(backend, case, watch, caller)
        watch.build = Deadline(Step.BUILD, case.limits.build_s)

    def reply(self, request: protocol.Request[object]) -> object:
        self._watch.item = 0
        self._watch.joined = False
        try:
            match request:
                case protocol.TimeFinalists():
                    return time_finalists(self._launcher, request, self._meter)
                case protocol.TimeInTurns():
                    return time_in_turns(self._launcher, request)
                case protocol.SaveOutputs():
                    save_outputs(self._launcher, request)
                    return None
                case protocol.Prepare():
                    self._prepare(request)
                    return None
            return self._result(request)
        except TrialError as failure:
            return protocol.Failure(self._watch.item, failure.result)
        finally:
            self._launcher.close_programs()

    def _result(self, request: protocol.Request[object]) -> Result:
        try:
            match request:
                case protocol.Measure():
                    return self._measure(request)
                case protocol.Build():
                    return self._build(request)
                case protocol.Verify():
                    return self._verify(request)
                case protocol.TakeAnswer():
                    take_answer(self._launcher, request.config)
                case protocol.VetCheck():
                    self._vet(request)
                case _:
                    raise TypeError(f"unknown request: {request}")
        except TrialError as failure:
            explain = isinstance(request, protocol.Measure) and request.explain
            return self._with_build_facts(failure.result, explain)
        return Result(Status.OK)

    def _with_build_facts(self, failure: Result, explain: bool) -> Result:
        if not self._launcher.programs:
            return failure
        program = self._launcher.programs[-1]
        failure = replace(failure, extra=with_details(failure.extra, program))
        if program.identity:
            failure.extra["identity"] = program.identity
        if explain:
            failure.extra["log"] = program.log
        return replace(failure, compile_ms=program.compile_ms)

    def _prepare(self, request: protocol.Prepare) -> None:
        """Whatever fails here fails again in the config's own trial, which explains it."""
        plans = []
        for config in request.configs:
            with suppress(TrialError):
                plans.append(self._launcher.plan(config))
        with suppress(TrialError):
            self._backend.prepare([build for plan in plans for build in plan.builds()[0]], request.limit_s)
        if request.singles:
            for plan in plans:
                with suppress(TrialError):
                    self._backend.build(plan, Reuse.ANY).close()

    def _vet(self, request: protocol.VetCheck) -> None:
        buffers = self._launcher.buffers
        cause = None
        with suppress(InputError):  # If there is no plan, the config's own trial says why.
            cause = buffers.why_useless(self._case.instance.plan(request.config))
        if not cause and request.is_right:
            checked = self._launcher.check(request.config, Reuse.ANY)
            cause = buffers.why_partly_blind(checked.plan, checked.layout)
        if cause:
            raise TrialError(Status.WRONG_RESULT, cause, bad_workload=True)

    def _build(self, request: protocol.Build) -> Result:
        _, program = self._launcher.build(request.config, request.reuse)
        extra = program.details() | {"identity": program.identity, "log": program.log}
        return Result(Status.OK, compile_ms=program.compile_ms, extra=extra)

    def _verify(self, request: protocol.Verify) -> Result:
        checked = self._launcher.check(request.config, request.reuse)
        if request.repeats_s:
            self._check_repeatedly(checked, request.repeats_s)
        if request.other:
            self._check_on_other_inputs(checked, request.other)
        if not request.is_brief:
            for placement in self._backend.awkward_placements:
                buffers = self._launcher.buffers
                self._check_again(checked, buffers, buffers.layout(checked.plan, placement), placement)
        return Result(Status.OK, extra=with_details({"metrics": checked.verified.metrics}, checked.program))

    def _check_repeatedly(self, checked: Checked, seconds: float) -> None:
        until = time.monotonic() + seconds
        for done in range(_MOST_REPEATS):
            if done >= _FEWEST_REPEATS and time.monotonic() > until:
                return
            self._check_again(checked, self._launcher.buffers, checked.layout, "in a repeated launch")

    def _check_on_other_inputs(self, checked: Checked, other: protocol.Case) -> None:
        self._launcher.buffers.make_room()
        buffers = Buffers(self._backend, other, self._launcher.caller)
        layout = buffers.over(checked.layout)
        self._check_again(checked, buffers, layout, "on new inputs, in the process that had run it on others")

    def _check_again(self, checked: Checked, buffers: Buffers, layout: Layout, circumstance: str) -> None:
        with noting(circumstance):
            self._launcher.launch(checked.program, layout)
            buffers.verify(checked.plan, layout)

    def _measure(self, request: protocol.Measure) -> Result:
        best_ms = request.best_ms
        deadline = self._deadline(best_ms)
        first_deadline = deadline
        if self._backend.may_build_in_launch:
            first_deadline = self._launcher.time_limit
        checked = self._launcher.check(request.config, request.reuse, first_deadline, request.explain)
        sample = partial(self._launcher.sample, checked, deadline)
        launches_ms = [checked.first_ms]
        if not checked.program.times_every_launch:
            launches_ms.append(sample())
        warm_up_ms, samples_ms = race(
            sample, launches_ms, best_ms, request.thorough, request.warm_up_launches, checked.program.untimed_ms
        )
        has_lost = best_ms and samples_ms and min(samples_ms) > LOSER * best_ms
        is_worth_checking = not has_lost or checked.layout.size <= _CHEAP_TO_CHECK_BYTES
        if warm_up_ms and is_worth_checking:  # With no warm-up, the checked launch was the only one.
            self._launcher.recheck(checked)
        extra: dict[str, Any] = {"warm_up_ms": warm_up_ms}
        if checked.program.identity:
            extra["identity"] = checked.program.identity
        if request.explain:
            extra["log"] = checked.program.log
            extra["comparison"] = checked.verified.lines
        result = self._launcher.timed_result(checked, samples_ms, extra)
        if not request.is_metered:
            return result
        metering = Metering(self._meter, self._launcher, checked)
        metering.take()
        return metering.added_to(result)

    def _deadline(self, best_ms: float | None) -> Deadline:
        time_limit = self._launcher.time_limit
        command = self._case.instance.workload.command
        if not best_ms or (command and command.reports_time):  # The time that it prints says nothing of its length.
            return time_limit
        cutoff_s = pruning_cutoff_s(best_ms)
        if cutoff_s + _RESTART_S < time_limit.limit_s:
            return Deadline(Step.RACE, cutoff_s)
        return time_limit
