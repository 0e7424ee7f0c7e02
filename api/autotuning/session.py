"""Asks a store for a call's winner, tunes it, or checks a stand-in."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import Self

from tunefleet.autotuning.call_workload import CallWorkloads
from tunefleet.autotuning.parcel import Parcel
from tunefleet.autotuning.request import Options, Request, Roles
from tunefleet.autotuning.roles import find_roles
from tunefleet.autotuning.turns import turn_to_tune
from tunefleet.core.errors import TuneError
from tunefleet.core.files import Location
from tunefleet.core.results import Status
from tunefleet.core.values import Config, Problem, format_config
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.reports.summary import JobResult
from tunefleet.reports.winners.entries import Entry
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.storage.store import Store
from tunefleet.workloads.digests import digest
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import problem_distance
from tunefleet.workloads.spaces import build_space, default_config

_MOST_STAND_INS = 5
_MENDS = {
    "name another in [space] default": "put another first",
    "add a [check] reference": "give the decorator a `reference`",
    ", or a command's `expect`": "",
}


class Session:
    """It holds copies of the call's arrays until its `with` block ends."""

    def __init__(self, request: Request, store: Location) -> None:
        self._request = request
        self._call = request.call
        self._location = store
        self._options = request.options()
        self._workloads = CallWorkloads(request, self._options)
        self._outline = self._workloads.for_lookup(self._options)
        self._problem = dict(self._outline.problem)
        self._machine = ThisMachine(self._outline.device_language)
        launch_s = request.wishes.timeout_s or TimeLimits.launch_s
        self._limits = TimeLimits(launch_s, max(launch_s, TimeLimits.build_s))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._workloads.close()

    def _standing(self, workload: Workload) -> Standing:
        return Standing(Store(self._location), workload, self._machine.has)

    def _is_of_here(self, won: Won) -> bool:
        return self._call.lies_on(won.facts.kind, won.facts.name) and self._machine.has(won.device_class)

    @cached_property
    def _device(self) -> Device:
        for _ in range(2):
            for device in self._machine.devices:
                if self._call.lies_on(device.facts.kind, device.facts.name):
                    return device.with_cores(1)
            self._machine.probe_again()
        place = self._call.gpu or "the CPU"
        raise TuneError(f"{self._call.subject}: its arrays lie on {place}, which `tune devices` does not find working")

    def winner(self) -> Config | None:
        """Return the stored winner of this very call, if one stands."""
        standing = self._standing(self._outline)
        if not standing.store.exists():
            return None
        winners = standing.winners(self._is_of_here, to_json(self._problem))
        standing.require_intact()
        return winners[-1].config if winners else None

    def tune(self) -> Config:
        wishes = self._request.wishes
        lock = digest([wishes.name, self._request.version, self._call.key, self._call.gpu])
        with turn_to_tune(Store(self._location), lock):
            return self.winner() or self._tune_alone()

    def _tune_alone(self) -> Config:
        from tunefleet.tuning import submit

        roles, options = self._roles_and_options()
        if not roles.written:
            return self._untuned(options)
        job = submit(
            self._workloads.for_tuning(options, roles),
            budget=self._request.wishes.budget,
            timeout_s=self._limits.launch_s,
            build_timeout_s=self._limits.build_s,
            device=f"gpu,{self._call.gpu}" if self._call.gpu else "cpu",
            workers=1,
            store=self._location,
            ray=False,
        )
        if job.state in ("interrupted", "cancelled"):
            raise KeyboardInterrupt
        if winner := self.winner():  # The store is asked, so that this process has the same answer as all others.
            _warn_of_failures(job, self._request.parcel)
            return winner
        raise TuneError(self._request.parcel.as_the_user_knows_it(_why_no_winner(job, self._call.key)))

    def _roles_and_options(self) -> tuple[Roles, Options]:
        if self._request.finds_roles:
            return find_roles(self._request, self._workloads, self._options, self._device, self._limits)
        return self._request.roles, self._options

    def _untuned(self, options: Options) -> Config:
        warnings.warn(
            f"{self._call.subject} changes none of its arrays in this call, so no config can be checked. "
            f"In this process, its first config serves {self._call.key}.",
            stacklevel=1,
        )
        return {name: next(iter(labels)) for name, labels in options.items()}

    def stand_in(self, entries: list[Entry]) -> Config:
        """Return the nearest winner that is right on copies of these arrays, or else the default config."""
        from tunefleet.verifying import Verifier

        standing = self._standing(self._outline)
        if standing.store.exists() and (dispute := standing.evidence.dispute(self._device.device_class)):
            cause = _for_a_decorator(dispute["message"])
            raise TuneError(f"{self._call.subject}: TUNE_MODE is lookup, and no config can be checked. {cause}")
        nearest = list(islice(self._nearest_first(standing, entries), _MOST_STAND_INS))
        untried = [config for config in nearest if self._stored_outcome(standing, config) in (None, Status.OK)]
        first = untried[0] if untried else self._default(self._outline)
        if self._stored_outcome(standing, first) == Status.OK:
            return first
        roles, options = self._roles_and_options()
        if not roles.written:
            return self._untuned(options)
        workload = self._workloads.for_tuning(options, roles)
        with closing(Verifier(self._standing(workload), self._device, self._limits)) as verifier:
            for config in [*untried, self._default(workload)]:
                result = verifier.check(config, self._problem)
                if result.ok:
                    return config
        failure = f"{format_config(config)} ends in {result.status}: {result.message}"
        raise TuneError(f"{self._call.subject}: TUNE_MODE is lookup, and no config that it may use is right. {failure}")

    def _default(self, workload: Workload) -> Config:
        instance = Instance(workload, self._problem, self._device.facts)
        return default_config(instance, build_space(instance))[0]

    def _nearest_first(self, standing: Standing, entries: list[Entry]) -> Iterator[Config]:
        """Yield each config once. Winners from before an edit come last."""
        winners = [(entry.files_hash, entry.problem, entry.config) for entry in entries]
        if standing.store.exists():
            stored = filter(self._is_of_here, reversed(standing.all_winners))
            winners += [(won.row["source_hash"], won.problem, won.config) for won in stored]

        def rank(winner: tuple[str, Problem, Config]) -> tuple[bool, float]:
            version, problem, _ = winner
            return version != self._request.version, problem_distance(problem, self._problem)

        winners.sort(key=rank)
        instance = Instance(self._outline, self._problem, self._device.facts)
        configs = {to_json(config): config for _, _, config in winners}
        return (config for config in configs.values() if is_listed(instance, config))

    def _stored_outcome(self, standing: Standing, config: Config) -> str | None:
        """Return how a config did in an earlier check on this call. Running out of time may have been bad luck."""
        if not standing.store.exists():
            return None
        asked = (to_json(config), to_json(self._problem), self._device.device_class)
        row = standing.evidence.fault(*asked) or standing.evidence.last_check(*asked)
        standing.require_intact()
        return row["status"] if row and row["status"] != Status.TIMEOUT else None


def _warn_of_failures(job: JobResult, parcel: Parcel) -> None:
    """A config that is wrong is likely a fault in the kernel, and its author would never hear of it."""
    for failure in job.studies[0].failures:
        if failure.status in (Status.WRONG_RESULT, Status.MEMORY_ERROR):
            example = f"{format_config(failure.config)}: {parcel.as_the_user_knows_it(failure.message)}"
            warnings.warn(f"{job.workload}: {failure.count} config(s) end in {failure.status}. {example}", stacklevel=1)


def _why_no_winner(job: JobResult, key: str) -> str:
    lines = [f"{job.workload} has no winner for {key}.", job.message]
    for study in job.studies:
        lines.append(study.message)
        lines += [f"{format_config(each.config)} ends in {each.status}: {each.message}" for each in study.failures[:3]]
    return _for_a_decorator("\n".join(dict.fromkeys(filter(None, lines))))


def _for_a_decorator(text: str) -> str:
    for of_a_file, of_a_decorator in _MENDS.items():
        text = text.replace(of_a_file, of_a_decorator)
    return text
