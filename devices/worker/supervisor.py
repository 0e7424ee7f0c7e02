"""Runs trials on one device through a child process, and decides whether a failure is the config's or the device's."""

import contextlib
import os
import platform
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.results import Result, Status
from tunefleet.core.values import Config
from tunefleet.devices import protocol
from tunefleet.devices.backend import BusyError, Reuse
from tunefleet.devices.deadline import Step
from tunefleet.devices.device import Device
from tunefleet.devices.host.memory_watch import OVER_ITS_LIMIT
from tunefleet.devices.protocol import Case, Failure, Reply, Request
from tunefleet.devices.worker.child_process import ChildLostError, ChildProcess
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.search.messages import Finalist
from tunefleet.workloads.dataset import LARGE_BYTES
from tunefleet.workloads.languages import find_language
from tunefleet.workloads.outside_files import OutsideFiles

_ATTEMPTS = 3
_BUSY_S = 20.0
"""A GPU that serves one process at a time stays busy for a moment after the last child was killed."""
_JOINED_REPEATS = 3
_TRUSTED_IF_JOINED = (Status.OK, Status.PRUNED, Status.TIMEOUT)
_PLACE_IN_SOURCE = re.compile(r":\d+:(\d+:| error| catastrophic error)")
_NEVER_RAN = (Status.COMPILE_ERROR, Status.UNSUPPORTED)


class Witness(NamedTuple):
    """A config that is known to be good. Its case is fetched only if it has to run."""

    config: Config
    case: Callable[[], Case]


class Supervisor:
    """Raises TuneError when the device itself no longer works. After a crash, a spare child waits on `spare_cpus`."""

    def __init__(
        self, device: Device, cache: Path, scratch: Path, cancelled: threading.Event, spare_cpus: Sequence[int] = ()
    ) -> None:
        self.facts = device.facts
        self.built_from: OutsideFiles = {}
        """The outside files that its builds have read."""
        self.traits = protocol.Attached()
        """What the back end has said of itself, once a child has started."""
        self._device = device
        self._cache = cache
        self._scratch = scratch
        self._cancelled = cancelled
        self._spare_cpus = spare_cpus
        self._thread_cpus: list[int] = []
        self._child: ChildProcess | None = None
        self._spare: ChildProcess | None = None
        self._has_started = False
        self._must_prove = False
        self._patience_s = 0.0
        self._make_room: Callable[[], None] = lambda: None
        self._open_case: Case | None = None
        self._confirmed_errors: set[str] = set()
        self._is_clean = True
        """Whether the child has run nothing but known-good configs."""
        self._was_killed_from_outside = False
        """Whether that is how the latest request ended."""
        self._was_joined = False
        """Whether the latest request ended in code that was built together with other configs'."""

    def spread_over(self, cpus: Sequence[int]) -> None:
        """Give each of a kernel's threads a CPU of its own, so that they really run at once."""
        self._thread_cpus = list(cpus)

    def take_charge(self, make_room: Callable[[], None]) -> None:
        """Be the one that measures: prove a device that is untried, and `make_room` if it turns a new child away."""
        self._must_prove = self._device.untried
        self._patience_s = _BUSY_S
        self._make_room = make_room

    @contextlib.contextmanager
    def for_language(self, language: str) -> Iterator["Supervisor"]:
        """Lend one that runs a language: this one, or else a new one on the first device that is no other GPU."""
        if language == self._device.language:
            yield self
            return
        devices = [each for each in ThisMachine(language).devices if each.on_cores or each.uid == self._device.uid]
        if not devices:
            known = find_language(language)
            raise InputError(f"no {known.title} device works on {platform.node()}. {known.install_hint}")
        other = Supervisor(devices[0].with_cores(1), self._cache, self._scratch, self._cancelled)
        with contextlib.closing(other):
            yield other

    def adopt(self, child: ChildProcess) -> None:
        """Take a child that another has started as the first one."""
        child.cancelled = self._cancelled
        self._spare = child

    def start(self) -> ChildProcess:
        """Return the child, which is started if there is none."""
        if self._child:
            return self._child
        for _ in range(_ATTEMPTS):
            child = self._child = self._next_child()
            try:
                fault = self._attach(child)
            except TuneError:
                self.stop()
                raise
            if not fault:
                return child
            self.stop()
            self._make_room()
        raise TuneError(f"{self._device.facts.name} cannot be used: {fault}")

    def stop(self) -> None:
        if self._child:
            self._child.kill()
            self._child = None

    def close(self) -> None:
        self.stop()
        if self._spare:
            self._spare.kill()

    def close_large_case(self) -> None:
        """Have the child free a large case, since other data is about to take its place."""
        if self._child and self._open_case and self._open_case.instance.data_bytes >= LARGE_BYTES:
            self._ask(self._open_case, protocol.Close())
            self._open_case = None

    def prepare(self, case: Case, request: protocol.Prepare) -> float:
        """Return the milliseconds that were spent on each config."""
        self.start()
        started = time.perf_counter()
        self._ask(case, request)
        return (time.perf_counter() - started) * 1e3 / len(request.configs)

    def run(self, case: Case, request: Request[Result], known_good: Sequence[Witness] = ()) -> Result:
        """Return the result of a request about one config. A failure that may not be its own is tried again."""
        started = time.perf_counter()
        earlier = None
        for attempt in range(_ATTEMPTS):
            self.start()
            was_clean = self._is_clean
            with self._room_after(earlier):
                result = self._attempt(case, request)
            earlier = result
            if result.status not in _NEVER_RAN:
                self._is_clean = False
            if self._was_joined and isinstance(request, protocol.Measure) and result.status not in _TRUSTED_IF_JOINED:
                result = self._judge_alone(case, request, result, known_good)
                break
            if self._is_settled(result, known_good, was_clean, is_repeat=attempt > 0):
                break
        return replace(result, wall_ms=(time.perf_counter() - started) * 1e3)

    def is_sound(self, known_good: Sequence[Witness], reuse: Reuse = Reuse.ANY) -> bool:
        """Return whether a known-good config still works. If not, leave a new child in which one does."""

        def run(witness: Witness) -> Result:
            return self._attempt(witness.case(), protocol.Verify(witness.config, reuse, is_brief=True))

        if not known_good or run(known_good[0]).ok:
            return True
        for witness in [*known_good, *known_good]:
            self.stop()
            result = run(witness)
            if result.ok:
                return False
        raise TuneError(f"the device is retired, since configs that were good now fail: {result.message}")

    def run_errand(self, request: protocol.TimeInTurns | protocol.SaveOutputs) -> object:
        """Return the child's reply, or a `Failure`."""
        reply = self._ask(request.cases[0], cast(Request[object], request))
        self._is_clean = False
        if isinstance(reply, Failure):
            self.stop()
        return reply

    def run_final(self, request: protocol.TimeFinalists) -> list[Finalist | None]:
        """Run a final. A config that fails leaves it, and the others start again in a new child."""
        finalists: list[Finalist | None] = [None] * len(request.configs)
        entrants = list(range(len(request.configs)))
        failures = Counter[int]()
        result = None
        while entrants:
            with self._room_after(result):
                reply = self._ask(request.cases[entrants[0]], _narrowed(request, entrants))
            self._is_clean = False
            if not isinstance(reply, Failure):
                for number, finalist in zip(entrants, reply, strict=True):
                    finalists[number] = finalist
                break
            number = entrants[min(reply.item, len(entrants) - 1)]
            result = reply.result
            failures[number] += 1
            self.stop()
            is_doubtful = self._was_killed_from_outside or _is_unexplained_crash(result)
            if is_doubtful and failures[number] < _ATTEMPTS:
                continue
            if self._was_joined:
                result = self._judge_alone(request.cases[number], protocol.Measure(request.configs[number]), result, ())
            if not result.ok:
                finalists[number] = Finalist(result)
            entrants.remove(number)
        return finalists

    def _room_after(self, earlier: Result | None) -> contextlib.AbstractContextManager[None]:
        """A config that has passed its memory limit may only have been crowded out by a neighbour."""
        if earlier and OVER_ITS_LIMIT in earlier.message:
            return self.start().memory.precedence(self._cancelled)
        return contextlib.nullcontext()

    def _next_child(self) -> ChildProcess:
        child = self._spare or self._spawn()
        self._spare = None
        child.pin(self._thread_cpus or os.sched_getaffinity(0))
        if self._has_started and self._spare_cpus:
            self._spare = self._spawn()
            self._spare.pin(self._spare_cpus)
        self._has_started = True
        return child

    def _spawn(self) -> ChildProcess:
        device = self._device
        threads = device.facts.compute_units if device.on_cores else 1
        return ChildProcess(device.language, self._cache, self._scratch, self._cancelled, threads, self._thread_cpus)

    def _attach(self, child: ChildProcess) -> str:
        """Return why a new child cannot use the device, or ''."""
        self._open_case = None
        self._is_clean = True
        try:
            attached = self._attach_when_free(child)
        except ChildLostError as lost:
            return f"its process {lost}: {child.output}"
        self.traits = attached
        if self._thread_cpus:
            child.spread_threads(self._thread_cpus)
        if not attached.fault:
            self._must_prove = False
        return attached.fault

    def _attach_when_free(self, child: ChildProcess) -> protocol.Attached:
        request = protocol.Attach(self._device, prove=self._must_prove)
        try:
            return child.ask(request)
        except BusyError:
            self._make_room()
        until = time.monotonic() + self._patience_s
        while time.monotonic() < until and not self._cancelled.is_set():
            with contextlib.suppress(BusyError):
                return child.ask(request)
            self._cancelled.wait(0.2)
        return child.ask(request)

    def _ask(self, case: Case, request: Request[Reply]) -> Reply | Failure:
        """If the child is lost, that is a failure of the config that it was working on."""
        child = self.start()
        try:
            if self._open_case is not case:
                child.ask(protocol.Open(case))
                self._open_case = case
            reply = child.ask(request)
        except ChildLostError as lost:
            self._child = None
            self._was_killed_from_outside = lost.outside
            self._was_joined = lost.activity.joined
            return Failure(lost.activity.item, _result_of_loss(lost))
        self._was_killed_from_outside = False
        self._was_joined = child.activity.joined
        self.built_from = child.built_from | self.built_from
        if child.is_spoiled:
            self.stop()
        return reply

    def _attempt(self, case: Case, request: Request[Result]) -> Result:
        child = self.start()
        result = self._ask(case, request)
        if isinstance(result, Failure):
            result = result.result
        if result.status in (Status.CRASHED, Status.LAUNCH_ERROR):
            result = replace(result, message=f"{result.message}\n{child.output}".strip())
        elif isinstance(request, protocol.Measure | protocol.Verify) and request.explain:
            result.extra["output"] = child.output
        if result.status is Status.MEMORY_ERROR and not self.traits.survives_fault:
            self.stop()
        return result

    def _is_settled(self, result: Result, known_good: Sequence[Witness], was_clean: bool, is_repeat: bool) -> bool:
        """Return whether a result is the config's own. `was_clean` is said of the child in which it came about."""
        if result.extra.get("refused"):
            return True
        if result.status is Status.COMPILE_ERROR:
            return self._compiler_is_sound(result, known_good)
        if result.ok or result.status in _NEVER_RAN or result.bad_workload:
            return True
        # An earlier kernel may have damaged the process, or something outside may have killed it.
        is_confirmed = was_clean and is_repeat
        is_doubtful = self._was_killed_from_outside or (_is_unexplained_crash(result) and not is_confirmed)
        is_launch_error = result.status is Status.LAUNCH_ERROR
        if is_launch_error and self.traits.may_hide_spoiling and not known_good:
            self.stop()  # Its context may be dead, and no config can tell.
        has_lost_the_device = is_launch_error and not self._child
        device_is_sound = self.is_sound(known_good) and not has_lost_the_device
        return (device_is_sound or was_clean) and not is_doubtful

    def _compiler_is_sound(self, result: Result, known_good: Sequence[Witness]) -> bool:
        """An error that points into no source, and has not been seen before, may be the node's fault."""
        error = result.extra.get("first_error", "")
        if error in self._confirmed_errors or _PLACE_IN_SOURCE.search(error):
            return True
        if not self.is_sound(known_good, Reuse.NONE):
            return False
        if known_good:
            self._confirmed_errors.add(error)
        return True

    def _judge_alone(
        self, case: Case, request: protocol.Measure, seen: Result, known_good: Sequence[Witness]
    ) -> Result:
        """Return the result of a config that has failed in a joint build.

        The fault is that build's only if it comes every time there, and not in the config's own. One that comes now
        and then is a race.
        """
        is_evidence = seen.is_misdeed and self.is_sound(known_good)
        alone = self.run(case, replace(request, reuse=Reuse.ALONE), known_good)
        if not (alone.ok and is_evidence):
            return alone
        joined_again = replace(request, reuse=Reuse.JOINED)
        if any(self._attempt(case, joined_again).ok for _ in range(_JOINED_REPEATS)):
            return replace(seen, message=f"{seen.message} (only now and then)")
        return alone


def is_plainly_the_configs(failed_build: Result) -> bool:
    """Whether a build has failed in a way that needs no second opinion."""
    if failed_build.status is Status.TIMEOUT or failed_build.bad_workload or failed_build.extra.get("refused"):
        return True
    return bool(_PLACE_IN_SOURCE.search(failed_build.extra.get("first_error", "")))


def _narrowed(request: protocol.TimeFinalists, entrants: list[int]) -> protocol.TimeFinalists:
    """Return the request with only the configs in these positions."""
    baseline = None
    if request.baseline in entrants:
        baseline = entrants.index(request.baseline)
    configs = tuple(request.configs[number] for number in entrants)
    cases = tuple(request.cases[number] for number in entrants)
    return replace(request, configs=configs, cases=cases, baseline=baseline)


def _is_unexplained_crash(result: Result) -> bool:
    """A command that exits with a code has not been killed, and no earlier one can have damaged its process."""
    return result.status is Status.CRASHED and not result.is_misdeed and "exit_code" not in result.extra


def _result_of_loss(lost: ChildLostError) -> Result:
    deadline = lost.activity.deadline
    if lost.overdue and deadline.step is not Step.OTHER:
        return deadline.overdue_result()
    return Result(Status.CRASHED, f"the process {lost}")
