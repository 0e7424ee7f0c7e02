"""Runs trials on one device through a child process, and blames a config only on evidence."""

import os
import re
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunefleet.core.errors import TuneError
from tunefleet.core.results import Result, Status
from tunefleet.core.values import Config
from tunefleet.devices import protocol
from tunefleet.devices.deadline import Step, overdue_result
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import Case
from tunefleet.devices.worker.child_process import ChildLostError, ChildProcess
from tunefleet.search.messages import Finalist
from tunefleet.workloads.outside_files import OutsideFiles

_ATTEMPTS = 3
_JOINED_REPEATS = 3
_TRUSTED_IF_JOINED = (Status.OK, Status.PRUNED, Status.TIMEOUT)
_NEVER_RAN = (Status.COMPILE_ERROR, Status.UNSUPPORTED)


class Supervisor:
    """Raises TuneError when the device itself no longer works. After a crash, a spare child waits on `spare_cpus`."""

    def __init__(
        self, device: Device, cache: Path, scratch: Path, cancelled: threading.Event, spare_cpus: Sequence[int] = ()
    ) -> None:
        self.facts = device.facts
        self.built_from: OutsideFiles = {}
        """The outside files that its builds have read."""
        self._spare_cpus, self._spread_cpus = spare_cpus, list[int]()
        self._spare: ChildProcess | None = None
        self._started = False
        self._errors: set[str] = set()
        self._device, self._cache, self._scratch, self._cancelled = device, cache, scratch, cancelled
        self._child: ChildProcess | None = None
        self._case: Case | None = None
        self._clean = True
        """Whether the child has run nothing but known-good configs."""
        self._from_outside = self._joined = False

    def spread_over(self, cpus: Sequence[int]) -> None:
        """Give each of a kernel's threads a CPU of its own, so that they really run at once."""
        self._spread_cpus = list(cpus)

    def _spawn(self) -> ChildProcess:
        threads = self._device.facts.compute_units if self._device.on_cores else 1
        return ChildProcess(
            self._cache, self._scratch, threads, self._cancelled, self._device.language, self._spread_cpus
        )

    def _next_child(self) -> ChildProcess:
        child, self._spare = self._spare or self._spawn(), None
        child.pin(self._spread_cpus or os.sched_getaffinity(0))
        if self._started and self._spare_cpus:
            self._spare = self._spawn()
            self._spare.pin(self._spare_cpus)
        self._started = True
        return child

    def start(self) -> ChildProcess:
        for attempt in range(1, _ATTEMPTS + 1):
            if self._child:
                break
            self._child, self._case, self._clean = self._next_child(), None, True
            try:
                fault = self._child.ask(protocol.Attach(self._device, prove=False))
            except ChildLostError as lost:
                fault = f"its process {lost}: {self._child.output}"
            if fault:
                self.stop()
                if attempt == _ATTEMPTS:
                    raise TuneError(f"{self._device.facts.name} cannot be used: {fault}")
            elif self._spread_cpus:
                self._child.spread_threads(self._spread_cpus)
        assert self._child
        return self._child

    def stop(self) -> None:
        if self._child:
            self._child.kill()
            self._child = None

    def close(self) -> None:
        self.stop()
        if self._spare:
            self._spare.kill()

    def prepare(self, case: Case, request: protocol.Prepare) -> float:
        """Return the milliseconds that were spent on each config."""
        self.start()
        started = time.perf_counter()
        self._ask(case, request)
        return (time.perf_counter() - started) * 1e3 / len(request.configs)

    def _ask(self, case: Case, request: protocol.Request) -> Any:
        """Return the child's answer or, if it is lost, the position and the result of the config it was working on."""
        child, self._from_outside = self.start(), False
        try:
            if self._case is not case:
                child.ask(protocol.Open(case))
                self._case = case
            answer = child.ask(request)
            self._joined, self.built_from = child.activity.joined, child.built_from | self.built_from
            return answer
        except ChildLostError as lost:
            self._child, self._from_outside, self._joined = None, lost.outside, lost.activity.joined
            return lost.activity.item, _result_of_loss(lost)

    def _attempt(self, case: Case, request: protocol.Request) -> Result:
        child, answer = self.start(), self._ask(case, request)
        result: Result = answer[1] if isinstance(answer, tuple) else answer
        if result.status in (Status.CRASHED, Status.LAUNCH_ERROR):
            result = replace(result, message=f"{result.message}\n{child.output}".strip())
        elif isinstance(request, protocol.Measure | protocol.Verify) and request.explain:
            result.extra["output"] = child.output
        if result.status is Status.MEMORY_ERROR and self._device.language == "opencl":
            self.stop()  # Whatever wrote to a guard may have written beyond it.
        return result

    def run(self, case: Case, request: protocol.Request, known_good: Sequence[Config] = ()) -> Result:
        """Return the result of a request about one config."""
        started = time.perf_counter()
        for attempt in range(_ATTEMPTS):
            self.start()
            was_clean = self._clean
            result = self._attempt(case, request)
            self._clean = self._clean and result.status in _NEVER_RAN
            if self._joined and isinstance(request, protocol.Measure) and result.status not in _TRUSTED_IF_JOINED:
                result = self._judge_alone(case, request, result, known_good)
                break
            if result.status is Status.COMPILE_ERROR and not self._compiler_is_sound(case, result, known_good):
                continue
            if result.ok or result.status in _NEVER_RAN or result.bad_workload:
                break
            # An earlier kernel may have damaged the process, or something outside may have killed it.
            unconfirmed = result.status is Status.CRASHED and not (result.is_misdeed or (was_clean and attempt))
            doubtful = self._from_outside or unconfirmed
            if (self.is_sound(case, known_good) or was_clean) and not doubtful:
                break
        return replace(result, wall_ms=(time.perf_counter() - started) * 1e3)

    def _judge_alone(self, case: Case, request: protocol.Measure, seen: Result, known_good: Sequence[Config]) -> Result:
        """Return the result of a config that has failed in a joint build.

        The fault is that build's only if it comes every time there, and not in the config's own. One that comes now
        and then is a race.
        """
        counts = seen.is_misdeed and self.is_sound(case, known_good)
        alone = self.run(case, replace(request, reuse=protocol.Reuse.ALONE), known_good)
        if not (alone.ok and counts):
            return alone
        again = replace(request, reuse=protocol.Reuse.JOINED)
        if not any(self._attempt(case, again).ok for _ in range(_JOINED_REPEATS)):
            return alone
        return replace(seen, message=f"{seen.message} (only now and then)")

    def _compiler_is_sound(self, case: Case, result: Result, known_good: Sequence[Config]) -> bool:
        """An error that points into no source, and has not been seen before, may be the node's fault."""
        error = result.extra.get("first_error", "")
        if error in self._errors or re.search(r":\d+:\d+:", error):
            return True
        if sound := self.is_sound(case, known_good, protocol.Reuse.NONE):
            self._errors.update([error] if known_good else [])
        return sound

    def is_sound(self, case: Case, known_good: Sequence[Config], reuse: protocol.Reuse = protocol.Reuse.ANY) -> bool:
        """Return whether a known-good config still works. If not, leave a new child in which one does."""
        if not known_good or self._attempt(case, protocol.Verify(known_good[0], reuse, is_brief=True)).ok:
            return True
        for config in [*known_good, *known_good]:
            self.stop()
            result = self._attempt(case, protocol.Verify(config, reuse, is_brief=True))
            if result.ok:
                return False
        raise TuneError(f"the device is retired, since configs that were good now fail: {result.message}")

    def run_final(self, case: Case, request: protocol.TimeFinalists) -> list[Finalist | None]:
        """Run a final. A config that fails leaves it, and the others start again in a new child."""
        finalists: dict[int, Finalist | None] = {}
        failures = [0] * len(request.configs)
        while entrants := [number for number in range(len(request.configs)) if number not in finalists]:
            configs = tuple(request.configs[number] for number in entrants)
            baseline = entrants.index(request.baseline) if request.baseline in entrants else None
            answer = self._ask(case, replace(request, configs=configs, baseline=baseline))
            self._clean = False
            if isinstance(answer, list):
                finalists.update(zip(entrants, answer, strict=True))
                break
            number, result = entrants[min(answer[0], len(entrants) - 1)], answer[1]
            failures[number] += 1
            doubtful = self._from_outside or (result.status is Status.CRASHED and not result.is_misdeed)
            was_joined = self._joined
            self.stop()
            if doubtful and failures[number] < _ATTEMPTS:
                continue
            if was_joined:
                measure = protocol.Measure(request.configs[number], None, False, 0, False, protocol.Reuse.ANY)
                result = self._judge_alone(case, measure, result, ())
            finalists[number] = None if result.ok else Finalist(result)
        return [finalists[number] for number in range(len(request.configs))]


def _result_of_loss(lost: ChildLostError) -> Result:
    if lost.overdue and lost.activity.step is not Step.OTHER:
        return overdue_result(lost.activity.step, lost.activity.limit_s)
    return Result(Status.CRASHED, f"the process {lost}")
