"""Decides what a C header may answer. It can run nothing, so whatever it offers for other sizes is checked now."""

import contextlib
import warnings
from collections.abc import Callable
from itertools import islice

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.values import Config, format_config
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.reports.choices import next_best
from tunefleet.reports.export.c_header import Offer, c_header
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.verifying import Verifier
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Problem
from tunefleet.workloads.spread import spread_of

_MOST_TRIED = 4


def header_text(standing: Standing, machine: ThisMachine, wanted: Callable[[Won], bool]) -> str:
    name, store = standing.workload.name, standing.store
    studies = {(won.row["problem"], won.device_class): won for won in standing.all_winners if wanted(won)}
    if not studies:
        standing.require_intact()
        raise InputError(f"the store {store.location} has no winner of {name}")
    with contextlib.ExitStack() as stack:
        checks = _Checks(standing, machine, stack)
        for won in filter(standing.awaits_check, studies.values()):
            with contextlib.suppress(TuneError):
                checks.is_right(won, won.config, won.problem, brief=False)
    with contextlib.ExitStack() as stack:
        checks = _Checks(standing := standing.afresh(), machine, stack)
        winners = standing.winners(wanted)
        standing.require_intact()
        if len(winners) < len(studies):
            warnings.warn(f"{len(studies) - len(winners)} winner(s) no longer hold, and are left out", stacklevel=3)
        if not winners:
            raise InputError(f"{name} has only winners from before its last edit, or wrong ones. Tune it again.")
        offers = [offer for won in reversed(winners) for offer in checks.offers(won)]
    return c_header(standing.workload, offers)


class _Checks:
    def __init__(self, standing: Standing, machine: ThisMachine, stack: contextlib.ExitStack) -> None:
        self._standing, self._machine, self._stack = standing, machine, stack
        self._verifiers: dict[str, Verifier] = {}
        self._passed: dict[tuple[str, str, str], bool] = {}
        self._failed: set[tuple[str, str]] = set()

    def offers(self, won: Won) -> list[Offer]:
        """Return the winner, and for other sizes the fastest config that passes their spread, if one does."""
        instance = Instance(self._standing.workload, won.problem, won.facts)
        candidates = (each for batch in next_best(self._standing.store, won, instance) for each in batch)
        try:
            for config in islice(candidates, _MOST_TRIED):
                spread = spread_of(instance, config)
                if not spread:
                    return [Offer(won, won.config, frozenset())]
                if self._passes(won, config, spread):
                    varied = frozenset(name for each in spread for name in each if each[name] != won.problem[name])
                    own = [] if config == won.config else [Offer(won, won.config, frozenset())]
                    return [*own, Offer(won, config, varied)]
            cause = "its fastest configs are wrong on some"
        except TuneError as error:
            cause = str(error)
        warnings.warn(f"the winner for {format_config(won.problem)} serves no other sizes: {cause}", stacklevel=4)
        return [Offer(won, won.config, frozenset())]

    def _passes(self, won: Won, config: Config, spread: list[Problem]) -> bool:
        evidence, key = self._standing.evidence, (to_json(config), won.device_class)
        if key in self._failed or evidence.fault(key[0], None, key[1]) or evidence.dispute(key[1]):
            return False
        # Only the winner has had the costly checks already.
        audited = config == won.config or self.is_right(won, config, won.problem, brief=False)
        if not (audited and all(self.is_right(won, config, each, brief=True) for each in spread)):
            self._failed.add(key)
        return key not in self._failed

    def is_right(self, won: Won, config: Config, problem: Problem, brief: bool) -> bool:
        key = to_json(config), to_json(problem), won.device_class
        stored = self._standing.evidence.last_check(*key, brief)
        if stored and stored["status"] != "timeout":
            return bool(stored["status"] == "ok")
        if not (brief and key in self._passed):
            self._passed[key] = self._verifier(won.device_class).check(config, problem, brief).ok
        return self._passed[key]

    def _verifier(self, device_class: str) -> Verifier:
        if device_class not in self._verifiers:
            if (device := self._machine.device_of(device_class)) is None:
                raise TuneError(f"they can be checked only on {device_class}. Export it there once, with this store.")
            self._stack.close()  # Two classes may need the same core.
            self._verifiers = {device_class: Verifier(self._standing, device)}
            self._stack.callback(self._verifiers[device_class].close)
        return self._verifiers[device_class]
