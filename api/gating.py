"""The gate for CI: checks the configs that a winners file ships, and times each beside its old self."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.files import Location
from tunefleet.core.values import Config, Problem, format_config
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import Failure, TimeInTurns, TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.naming import is_workload_path
from tunefleet.reports.winners.entries import (
    Entry,
    Winners,
    arrays_for,
    launches_for,
    macros_for,
    nearest_first,
    require_workload,
)
from tunefleet.reports.winners.file import read_winners
from tunefleet.reports.winners.freshness import is_fresh
from tunefleet.search.messages import Effort
from tunefleet.search.objectives import Objective, measured_in
from tunefleet.search.ranking.duel import FEWEST_SESSIONS, Session, slowdown_of, verdict_of
from tunefleet.workloads.builtin_files import builtin_files
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import as_workload
from tunefleet.workloads.readers.revision import NotThenError, workload_at
from tunefleet.workloads.spaces import build_space, default_config
from tunefleet.workloads.spread import spread_of

_SESSION_S = 0.2
_FAILING = ("wrong", "slower")


@dataclass(frozen=True)
class Gated:
    """One shipped config. `verdict` is ok, slower, wrong, unclear, or new if the old workload cannot run it.

    `ratio` is the new time over the old, and `low` to `high` is its 99% interval. A config is `stale` if the file has
    it for other files than the workload's now.
    """

    device_class: str
    problem: Problem
    config: Config
    stale: bool
    verdict: str
    message: str = ""
    old_ms: float | None = None
    new_ms: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Gate:
    passed: bool
    threshold: float
    configs: list[Gated]


def gate(
    workload: Workload | Location,
    winners: Location,
    against: Workload | Location | None = None,
    *,
    threshold: float = 0.05,
    time_s: float = 30.0,
    timeout_s: float = TimeLimits.launch_s,
    build_timeout_s: float = TimeLimits.build_s,
    on_progress: Callable[[Gated], None] | None = None,
) -> Gate:
    """Check each config that `winners` has for this machine, and time it beside the same one in `against`.

    That is another workload, or a git revision of this one. `time_s` limits the timing of one config whose verdict is
    still unclear. Raises TuneError if the file has no config for this machine.
    """
    if not threshold >= 0:
        raise InputError(f"the threshold is a share from 0 up, not {threshold}")
    new = as_workload(workload)
    new.require_kernel()
    old: Workload | str | None = None
    try:
        old = None if against is None else _old_workload(new, against)
    except NotThenError as error:
        old = str(error)
    shipped = read_winners(winners)
    require_workload(shipped, new.name, winners)
    new = _with_requirements_of(shipped, new)
    configs = []
    for device, entries in _by_device(shipped, new, winners):
        with closing(SingleWorker(device, TimeLimits(timeout_s, build_timeout_s))) as worker:
            judge = _Judge(worker, device, new, old, threshold, time_s)
            for entry in entries:
                gated = Gated(
                    device_class=entry.device_class,
                    problem=shipped.in_order(entry.problem),
                    config=shipped.in_order(entry.config),
                    stale=not is_fresh(entry, shipped, new),
                    verdict="ok",
                )
                configs.append(judge.judge(entry, gated))
                if on_progress:
                    on_progress(configs[-1])
    return Gate(not any(each.verdict in _FAILING for each in configs), threshold, configs)


def _with_requirements_of(shipped: Winners, workload: Workload) -> Workload:
    """A shipped config must meet those that it was tuned for, and those that the workload has now."""
    requirements = Objective.from_json(shipped.aims).requirements + workload.objective.requirements
    return replace(workload, objective=Objective(requirements=requirements))


def _old_workload(new: Workload, against: Workload | Location) -> Workload:
    if isinstance(against, str) and not is_workload_path(against) and against not in builtin_files():
        old = workload_at(new, against, f"--against {against}")
    else:
        old = as_workload(against)
    old.require_kernel()
    if old.device_language != new.device_language:
        cause = f"it runs as {old.language.title}, and {new.origin} as {new.language.title} or with another compiler"
        raise InputError(f"--against {old.origin}: {cause}, so they cannot take turns on one device")
    return old


def _by_device(shipped: Winners, workload: Workload, file: Location) -> list[tuple[Device, list[Entry]]]:
    machine = ThisMachine(workload.device_language)
    machine.probe_again()
    classes = dict.fromkeys(entry.device_class for entry in shipped.entries)
    devices = {name: device for name in classes if (device := machine.device_of(name))}
    if not devices:
        here = [f"this machine: {device.with_cores(1).device_class}" for device in machine.devices]
        lines = [f"{file} has no winner for this machine's device. Tune here, and export onto it.", *here]
        raise TuneError("\n  ".join([*lines, *(f"in the file: {name}" for name in classes)]))
    return [
        (device, [entry for entry in shipped.entries if entry.device_class == name]) for name, device in devices.items()
    ]


class _Judge:
    """`old` is a text if there is no old workload for a reason."""

    def __init__(
        self,
        worker: SingleWorker,
        device: Device,
        new: Workload,
        old: Workload | str | None,
        threshold: float,
        time_s: float,
    ) -> None:
        self._worker = worker
        self._device = device
        self._new = new
        self._old = old
        self._threshold = threshold
        self._time_s = time_s

    def judge(self, entry: Entry, gated: Gated) -> Gated:
        try:
            new = self._instance(self._new, entry)
        except InputError as error:
            return replace(gated, verdict="wrong", message=str(error))
        if fault := self._fault(new, entry):
            return replace(gated, verdict="wrong", message=fault)
        if self._old is None:
            return gated
        if isinstance(self._old, str):
            return replace(gated, verdict="new", message=f"it is not timed: {self._old}")
        try:
            old = self._instance(self._old, entry)
            with self._study(old, entry.config) as old_study, self._study(new, entry.config) as new_study:
                return self._timed(gated, [old_study, new_study], entry.config)
        except TuneError as error:
            return replace(gated, verdict="new", message=f"it is not timed, since the old workload fails: {error}")

    def _instance(self, workload: Workload, entry: Entry) -> Instance:
        """A problem value that is newer than the entry has the workload's own."""
        if entry.config.keys() != set(workload.space.names):
            raise InputError(f"{workload.origin} has other parameters: {', '.join(workload.space.names)}")
        problem = {name: entry.problem.get(name, value) for name, value in workload.problem.items()}
        instance = Instance(workload, problem, self._device.facts, cold=entry.cache == "cold")
        if not instance.admits(entry.config):
            raise InputError(f"the constraints of {workload.origin} rule it out")
        return instance

    def _fault(self, instance: Instance, entry: Entry) -> str:
        """Check it as a winner is checked. One that serves other sizes is checked on a spread of those too."""
        checks = [(instance, Effort.AUDIT)]
        if entry.open:
            spread = [problem for problem in spread_of(instance, entry.config) if _serves(entry, problem)]
            checks += [(Instance(instance.workload, problem, instance.facts), Effort.VERIFY) for problem in spread]
        for sized, effort in checks:
            try:
                result = self._worker.evaluate(sized, entry.config, _default_of(sized), 0, effort)
            except TuneError as error:
                return str(error)
            if not result.ok:
                return f"{result.status} with {format_config(sized.problem)}: {result.message}"
            if missed := sized.judge().missed_requirement(entry.config, measured_in(result)):
                return f"with {format_config(sized.problem)}, {missed}"
            if part := _outdated_part(entry, sized):
                return f"the file has other {part} than the workload gives now. Tune again, and export onto it."
        return ""

    def _study(self, instance: Instance, config: Config) -> AbstractContextManager[str]:
        return self._worker.study(instance, config, _default_of(instance), 0, Effort.VERIFY)

    def _timed(self, gated: Gated, studies: list[str], config: Config) -> Gated:
        sessions: list[Session] = []
        until = time.monotonic() + self._time_s
        while True:
            reply = self._worker.errand(studies, TimeInTurns(config, _SESSION_S))
            if isinstance(reply, Failure) and reply.item == 0:
                raise TuneError(f"{reply.result.status}: {reply.result.message}")
            if isinstance(reply, Failure) or not reply:
                cause = f"{reply.result.status}: {reply.result.message}" if reply else "the device's timer gave no time"
                return replace(gated, verdict="wrong", message=cause)
            sessions.append(reply)
            if len(sessions) < FEWEST_SESSIONS:
                continue
            slowdown = slowdown_of(sessions)
            verdict = verdict_of(slowdown, self._threshold)
            if verdict != "unclear" or time.monotonic() > until:
                rounds = [pair for session in sessions for pair in session]
                old_ms = statistics.median(old for old, _ in rounds)
                new_ms = statistics.median(new for _, new in rounds)
                ratio, low, high = slowdown
                return replace(gated, verdict=verdict, old_ms=old_ms, new_ms=new_ms, ratio=ratio, low=low, high=high)


def _serves(entry: Entry, problem: Problem) -> bool:
    return problem.keys() == entry.problem.keys() and any(nearest_first([entry], problem))


def _outdated_part(entry: Entry, instance: Instance) -> str:
    """A program takes these from the file, so a check with other ones says nothing of what it will run."""
    plan = instance.plan(entry.config)
    problem = entry.problem | instance.problem
    launches = launches_for(entry, problem, instance.workload.language.counts_blocks)
    if launches != [launch.as_json() for launch in plan.launches]:
        return "launches"
    if macros_for(entry.defines, problem) != plan.defines:
        return "defines"
    arrays = arrays_for(entry, problem)
    for name, array in entry.arrays.items():
        if array.depends_on_config and arrays[name] != plan.arrays().get(name):
            return "arrays"
    return ""


def _default_of(instance: Instance) -> Config:
    default, _ = default_config(instance, build_space(instance))
    return default
