"""Decides what a header, a module or a winners file may answer. They run nothing, so other sizes are checked now."""

import math
import shlex
import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.files import Location
from tunefleet.core.values import Config, Problem, format_config
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.user_code.caller import Caller
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.lookup.candidates import next_best
from tunefleet.reports.winners.entries import Entry, Winners, require_objective
from tunefleet.reports.winners.file import in_file_order, read_winners, winners_bytes
from tunefleet.reports.winners.merging import merged, news, no_winners, still_standing
from tunefleet.reports.winners.specialising import entry_for, version_of
from tunefleet.search.objectives import Metrics, measured_in
from tunefleet.storage.finalists import winner_from_a_front
from tunefleet.storage.rows import measured_of
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.verifying import Verifier
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.problems import problem_distance
from tunefleet.workloads.spread import spread_of

_MOST_TRIED = 4
_MOST_SPREAD = 32
"""Of one device class's winners, this many are checked on other sizes and serve those."""


class NoWinnerError(InputError):
    pass


@dataclass(frozen=True)
class Offer:
    """A config for a winner's problem and, where `open_sizes` has names, for other values of those."""

    won: Won
    config: Config
    open_sizes: frozenset[str]


def shipped_winners(standing: Standing, machine: ThisMachine, wanted: Callable[[Won], bool]) -> Winners:
    """Of several classes of one device, the latest comes first. Raises NoWinnerError if none stands."""
    name = standing.workload.name
    latest = {(won.row["problem"], won.device_class): won for won in standing.all_winners if wanted(won)}
    from_fronts = _from_fronts(standing, wanted, latest)
    if not latest and not from_fronts:
        standing.require_intact()
        cause = f"the store {standing.store.location} has no winner of {name}"
        if others := [won.objective for won in standing.of_any_objective() if wanted(won)]:
            own = standing.workload.objective
            asked = " or ".join(sorted({shlex.join(objective.options(own)) for objective in others}))
            cause += f" for this objective. It has some for {asked}"
        raise NoWinnerError(cause)

    is_unchecked = all(won.row["verified"] == "none" for won in [*from_fronts, *filter(wanted, standing.all_winners)])
    if is_unchecked or standing.workload.check.is_off:
        raise InputError(f"{name} was tuned with --no-check, and no unchecked config is exported for use")

    # A winner that lacks only a check stands once the store has that check.
    with closing(_Checks(standing, machine)) as checks:
        for won in filter(standing.awaits_check, latest.values()):
            with suppress(TuneError):
                checks.is_right(won, won.config, won.problem, brief=False)
    standing = standing.afresh()

    winners = standing.winners(wanted)
    standing.require_intact()
    if len(winners) < len(latest):
        warnings.warn(f"{len(latest) - len(winners)} winner(s) no longer hold, and are left out", stacklevel=3)
    winners = [*from_fronts, *winners]
    if not winners:
        raise NoWinnerError(f"{name} has only winners from before its last edit, or wrong ones. Tune it again.")
    far_apart = {won.row["study"] for won in _far_apart(sorted(winners, key=lambda won: won.row["problem"]))}
    offers = []
    with closing(_Checks(standing, machine)) as checks:
        for won in reversed(winners):
            if won.row["study"] in far_apart:
                offers += checks.offers(won)
            else:
                offers.append(Offer(won, won.config, frozenset()))
    latest_first = list(dict.fromkeys(offer.won.device_class for offer in offers))
    entries = in_file_order(_entries(standing, offers))
    entries.sort(key=lambda entry: latest_first.index(entry.device_class))
    devices = {won.device_class: won.extra["facts"] for won in winners}
    return replace(no_winners(standing.workload), devices=devices, entries=entries)


def _from_fronts(standing: Standing, wanted: Callable[[Won], bool], tuned: Container[tuple[str, str]]) -> list[Won]:
    """Return what a lookup would call exact for the problems and classes that are not `tuned` for this objective."""
    others = {(won.row["problem"], won.device_class): won for won in filter(wanted, standing.of_any_objective())}
    untuned = [won for place, won in others.items() if place not in tuned]
    return list(filter(None, (winner_from_a_front(standing, won) for won in untuned)))


def winners_file(
    standing: Standing, machine: ThisMachine, wanted: Callable[[Won], bool], output: Location | None, is_kept: bool
) -> bytes:
    """Return the file that the store's winners make together with those that `output` has already.

    A workload that `is_kept` is a job's copy, which may be older than the file.
    """
    path = Path(output or "").expanduser()
    if not path.is_file() or not path.stat().st_size:
        return winners_bytes(shipped_winners(standing, machine, wanted))
    old = read_winners(path)
    if old.workload == standing.workload.name:
        require_objective(old, standing.workload.objective_key, output)
    if is_kept and any(entry.version != version_of(standing.workload) for entry in old.entries):
        cause = f"{output} is for other files than the job's, whose workload file is not there"
        raise InputError(f"{cause}. Name the workload as it is now.")
    try:
        new = shipped_winners(standing, machine, wanted)
    except NoWinnerError as error:
        warnings.warn(str(error), stacklevel=4)
        new = no_winners(standing.workload)
    kept = still_standing(old, standing.afresh())
    if dropped := len(old.entries) - len(kept.entries):
        warnings.warn(f"{dropped} of the entries in {output} no longer stand, and are removed", stacklevel=4)
    return winners_bytes(merged(kept, news(kept, new), path))


def _entries(standing: Standing, offers: list[Offer]) -> list[Entry]:
    workload = standing.workload
    entries = []
    with closing(Caller()) as caller:
        for offer in offers:
            won = offer.won
            instance = Instance(workload, won.problem, won.facts, standing.cache == "cold")
            plan = instance.plan({name: offer.config[name] for name in workload.space.names})
            plan = caller.with_source(plan, TimeLimits.build_s)
            entries.append(entry_for(plan, won.device_class, offer.open_sizes, won=offer.config == won.config))
    return [entry for entry in entries if entry.won or entry.open]


def _far_apart(winners: list[Won]) -> Iterator[Won]:
    """Yield a few of each device class and each sort of problem. The next is always the farthest from those before."""
    groups = defaultdict(list)
    for won in winners:
        words = [value for value in won.problem.values() if isinstance(value, str | bool)]
        groups[won.device_class, *words].append(won)
    for group in groups.values():
        distances = dict.fromkeys(range(len(group)), math.inf)
        for _ in range(min(_MOST_SPREAD, len(group))):
            chosen = max(distances, key=distances.__getitem__)
            del distances[chosen]
            yield group[chosen]
            for other, distance in distances.items():
                distances[other] = min(distance, problem_distance(group[chosen].problem, group[other].problem))


def _varied_sizes(problem: Problem, spread: list[Problem]) -> frozenset[str]:
    return frozenset(name for other in spread for name in other if other[name] != problem[name])


class _Checks:
    """Finds out whether configs are right: from the store if it knows, and otherwise on this machine."""

    def __init__(self, standing: Standing, machine: ThisMachine) -> None:
        self._standing = standing
        self._machine = machine
        self._verifier: Verifier | None = None
        self._verifier_class = ""
        self._passed: dict[tuple[str, str, str], bool] = {}
        self._failed: set[tuple[str, str]] = set()

    def offers(self, won: Won) -> list[Offer]:
        """Return the winner, and for other sizes the fastest config that passes their spread, if one does."""
        own_problem_only = Offer(won, won.config, frozenset())
        instance = Instance(self._standing.workload, won.problem, won.facts)
        fastest_first = chain.from_iterable(next_best(self._standing.store, won, instance))
        try:
            for config in islice(fastest_first, _MOST_TRIED):
                spread = spread_of(instance, config)
                if not spread:
                    return [own_problem_only]
                if not self._passes_spread(won, config, spread):
                    continue
                any_size = Offer(won, config, _varied_sizes(won.problem, spread))
                if config == won.config:
                    return [any_size]
                return [own_problem_only, any_size]
            cause = "its fastest configs are wrong on some"
            if self._standing.workload.objective.requirements:
                cause = "its best configs are wrong on some, or no check there shows that they meet the requirements"
        except TuneError as error:
            cause = str(error)
        warnings.warn(f"the winner for {format_config(won.problem)} serves no other sizes: {cause}", stacklevel=4)
        return [own_problem_only]

    def _passes_spread(self, won: Won, config: Config, spread: list[Problem]) -> bool:
        config_json = to_json(config)
        if (config_json, won.device_class) in self._failed:
            return False
        evidence = self._standing.evidence
        if evidence.fault(config_json, None, won.device_class) or evidence.dispute(won.device_class):
            return False
        # Only the winner has had the costly checks already.
        is_audited = config == won.config or self.is_right(won, config, won.problem, brief=False)
        if is_audited and all(self.is_right(won, config, problem, brief=True) for problem in spread):
            return True
        self._failed.add((config_json, won.device_class))
        return False

    def is_right(self, won: Won, config: Config, problem: Problem, brief: bool) -> bool:
        key = (to_json(config), to_json(problem), won.device_class)
        stored = self._standing.evidence.last_check(*key, brief)
        if stored and stored["status"] != "timeout":
            return stored["status"] == "ok" and self._meets_requirements(won, config, problem, measured_of(stored))
        if not brief or key not in self._passed:
            result = self._verifier_for(won.device_class).check(config, problem, brief)
            self._passed[key] = result.ok and self._meets_requirements(won, config, problem, measured_in(result))
        return self._passed[key]

    def _meets_requirements(self, won: Won, config: Config, problem: Problem, measured: Metrics) -> bool:
        return not Instance(self._standing.workload, problem, won.facts).judge().unmet_requirement(config, measured)

    def _verifier_for(self, device_class: str) -> Verifier:
        if self._verifier and self._verifier_class == device_class:
            return self._verifier
        device = self._machine.device_of(device_class)
        if device is None:
            raise TuneError(f"they can be checked only on {device_class}. Export it there once, with this store.")
        self.close()  # Two classes may need the same core.
        self._verifier = Verifier(self._standing, device)
        self._verifier_class = device_class
        return self._verifier

    def close(self) -> None:
        if self._verifier:
            self._verifier.close()
            self._verifier = None
