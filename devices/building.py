"""Gets a config's code built at the least cost: from the cache, or in one compiler run with others, or alone."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from tunefleet.devices.backend import TrialError
from tunefleet.devices.build_cache import BuildCache, Built
from tunefleet.devices.requests import Case, Reuse
from tunefleet.devices.sources import Sources, sources_of
from tunefleet.devices.variants import NEEDS_MACRO_STACK
from tunefleet.devices.watch import Step, Watch
from tunefleet.workloads.instance import Plan
from tunefleet.workloads.model import digest

_MARK = re.compile(r"@tunefleet(\d+)@")
_FAILURES_KEPT = 1000
_FAILED_JOINS = 2


class Compiler(Protocol):
    target: str

    def options(self, sources: Sources, plan: Plan) -> tuple[str, ...]: ...

    def tail(self, case: Case, plan: Plan, suffix: str) -> str:
        """Return the code that follows a config's own."""

    def compile(self, artifact: str, text: str, options: Sequence[str]) -> tuple[bool, str]:
        """Leave a file of this name in the cache. Return whether that worked, and the log."""


@dataclass(frozen=True)
class _Unit:
    """What the compiler gets for one config. `key` is the same for configs that give the same code."""

    key: str
    plan: Plan
    defines: dict[str, str]
    options: tuple[str, ...]


class Builder:
    def __init__(self, compiler: Compiler, cache: BuildCache, watch: Watch) -> None:
        self._compiler, self._cache, self._watch = compiler, cache, watch
        cache.trim_now_and_then()
        self._failures: dict[str, str] = {}
        self._failed_joins = 0

    def _unit(self, case: Case, sources: Sources, plan: Plan) -> _Unit:
        defines, options = sources.variants.used(plan.defines, plan.flags), self._compiler.options(sources, plan)
        key = digest([self._compiler.target, sources.digest, defines, options, self._compiler.tail(case, plan, "")])
        return _Unit(key, plan, defines, options)

    def build(self, case: Case, plan: Plan, reuse: Reuse) -> Built:
        """Raise TrialError if the config does not compile."""
        sources = sources_of(case.instance.workload, self._cache.root)
        unit, self._watch.joined = self._unit(case, sources, plan), False
        self._watch.begin(Step.OTHER)
        with self._cache.lock(unit.key, case.limits.build_s):
            built = None if reuse is Reuse.NONE else self._cache.find(unit.key)
            if built and not (built.suffix and reuse is Reuse.ALONE):
                self._watch.joined = bool(built.suffix)
                return built
            log = self._failures.get(unit.key) if reuse is Reuse.ANY else None
            if log is None:
                text = sources.text(unit.defines) + self._compiler.tail(case, plan, "")
                done, log = self._compile(unit.key, text, unit.options, case.limits.build_s)
                if done:
                    self._cache.note(unit.key, built := Built(unit.key, "", sources.readable(log)))
                    return built
        if len(self._failures) < _FAILURES_KEPT:
            self._failures[unit.key] = log
        raise sources.compile_error(log)

    def _compile(self, artifact: str, text: str, options: Sequence[str], limit_s: float) -> tuple[bool, str]:
        self._watch.begin(Step.BUILD, limit_s)
        outcome = self._compiler.compile(artifact, text, options)
        self._watch.begin(Step.OTHER)
        return outcome

    def prepare(self, case: Case, plans: Sequence[Plan], limit_s: float, singles: bool) -> None:
        """Build together those that can be, and with `singles` the rest too.

        A failure is left for `build` to find again and explain.
        """
        sources = sources_of(case.instance.workload, self._cache.root)
        groups: dict[tuple[str, ...], dict[str, _Unit]] = {}
        for unit in (self._unit(case, sources, plan) for plan in plans):
            if sources.variants.can_join(unit.defines, unit.plan.flags) and unit.key not in self._failures:
                groups.setdefault(unit.options, {})[unit.key] = unit
        for group in groups.values():
            # What another worker is building now will be in the cache by the time it is needed.
            with self._cache.lock_free(group) as free:
                self._join(case, sources, [group[key] for key in free if not self._cache.find(key)], limit_s)
        for plan in plans if singles else ():
            with suppress(TrialError):
                self.build(case, plan, Reuse.ANY)
        self._cache.trim_now_and_then()

    def _join(self, case: Case, sources: Sources, units: list[_Unit], limit_s: float) -> None:
        """If the build fails, try once more without the configs that the log blames."""
        for _ in range(2):
            if len(units) < 2 or self._failed_joins >= _FAILED_JOINS:
                return
            suffixes = [f"__tf{number}" for number in range(len(units))]
            text = NEEDS_MACRO_STACK + "".join(
                sources.variants.isolated(
                    sources.text(unit.defines, f"@tunefleet{number}@") + self._compiler.tail(case, unit.plan, suffix),
                    unit.defines,
                    suffix,
                )
                for number, (unit, suffix) in enumerate(zip(units, suffixes, strict=True))
            )
            artifact = digest([unit.key for unit in units])
            done, log = self._compile(artifact, text, units[0].options, limit_s)
            if done:
                for unit, suffix in zip(units, suffixes, strict=True):
                    self._cache.note(unit.key, Built(artifact, suffix))
                self._failed_joins = 0
                return
            errors = "\n".join(line for line in log.splitlines() if re.search(r"\berror\b|included from", line))
            blamed = set(map(int, _MARK.findall(errors)))
            units = [unit for number, unit in enumerate(units) if blamed and number not in blamed]
            if len(units) < 2:
                break
        self._failed_joins += 1
