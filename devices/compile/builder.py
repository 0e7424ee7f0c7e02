"""Gets a config's code built at the least cost: from the cache, or in one compiler run with others, or alone."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from tunefleet.devices.backend import TrialError
from tunefleet.devices.compile.cache import BuildCache, Built
from tunefleet.devices.compile.joint_source import NEEDS_MACRO_STACK
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.compile.sources import Sources, sources_of
from tunefleet.devices.deadline import Step, StepWatch
from tunefleet.devices.protocol import Case, Reuse
from tunefleet.workloads.instance import Plan
from tunefleet.workloads.model import digest
from tunefleet.workloads.outside_files import OutsideFiles

_MARK = re.compile(r"@tunefleet(\d+)@")
_FAILURES_KEPT = 1000
_FAILED_JOINS = 2
_JOINED = "-joined"


@dataclass(frozen=True)
class Compiled:
    """`outside` has the headers and libraries that were read from beyond the cache."""

    worked: bool
    log: str
    outside: OutsideFiles = field(default_factory=dict)


class Compiler(Protocol):
    target: str

    def options(self, sources: Sources, plan: Plan) -> tuple[str, ...]: ...

    def tail(self, case: Case, plan: Plan, suffix: str) -> str:
        """Return the code that follows a config's own."""

    def compile(self, artifact: str, text: str, options: Sequence[str]) -> Compiled:
        """If it works, leave a file of this name in the cache."""


@dataclass(frozen=True)
class _Unit:
    """What the compiler gets for one config. `key` is the same for configs that give the same code."""

    key: str
    plan: Plan
    defines: dict[str, str]
    options: tuple[str, ...]


class Builder:
    def __init__(self, compiler: Compiler, cache: BuildCache, watch: StepWatch) -> None:
        self._compiler, self._cache, self._watch = compiler, cache, watch
        cache.trim_now_and_then()
        self.built_from: OutsideFiles = {}
        self._failures: dict[str, str] = {}
        self._failed_joins = 0

    def _unit(self, case: Case, sources: Sources, plan: Plan) -> _Unit:
        defines, options = sources.joint_source.used(plan.defines, plan.flags), self._compiler.options(sources, plan)
        key = digest([self._compiler.target, sources.digest, defines, options, self._compiler.tail(case, plan, "")])
        return _Unit(key, plan, defines, options)

    def build(self, case: Case, plan: Plan, reuse: Reuse) -> Built:
        """Raise TrialError if the config does not compile."""
        sources = sources_of(case.instance.workload, self._cache.root)
        unit, self._watch.joined = self._unit(case, sources, plan), False
        self._watch.begin(Step.OTHER)
        with self._cache.lock(unit.key, case.limits.build_s):
            built = self._find(unit.key, reuse) or self._build_alone(case, sources, unit, reuse)
        self._watch.joined = bool(built.suffix)
        self.built_from.update(built.outside)
        return built

    def _find(self, key: str, reuse: Reuse) -> Built | None:
        keys = {
            Reuse.ANY: [key, key + _JOINED],
            Reuse.JOINED: [key + _JOINED, key],
            Reuse.ALONE: [key],
            Reuse.NONE: [],
        }
        return next(filter(None, map(self._cache.find, keys[reuse])), None)

    def _build_alone(self, case: Case, sources: Sources, unit: _Unit, reuse: Reuse) -> Built:
        if reuse is Reuse.ANY and unit.key in self._failures:
            raise sources.compile_error(self._failures[unit.key])
        text = sources.text(unit.defines) + self._compiler.tail(case, unit.plan, "")
        compiled = self._compile(unit.key, text, unit.options, case.limits.build_s)
        self.built_from.update(compiled.outside)
        if name := sources.redefined(compiled.log):
            cause = f"the source or a flag defines {name} again, which overrides the tuner's value"
            mend = f"Put that #define under #ifndef {name}, or rename one of them."
            raise mismatch(case.instance, f"space.parameters.{name}: {cause}. {mend}", spoils_all=True)
        if compiled.worked:
            self._cache.note(unit.key, built := Built(unit.key, "", sources.readable(compiled.log), compiled.outside))
            return built
        if len(self._failures) < _FAILURES_KEPT:
            self._failures[unit.key] = compiled.log
        raise sources.compile_error(compiled.log)

    def _compile(self, artifact: str, text: str, options: Sequence[str], limit_s: float) -> Compiled:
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
            if sources.joint_source.can_join(unit.defines, unit.plan.flags) and unit.key not in self._failures:
                groups.setdefault(unit.options, {})[unit.key] = unit
        for group in groups.values():
            # What another worker is building now will be in the cache by the time it is needed.
            with self._cache.lock_free(group) as free:
                self._join(case, sources, [group[key] for key in free if not self._find(key, Reuse.ANY)], limit_s)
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
                sources.joint_source.isolated(
                    sources.text(unit.defines, f"@tunefleet{number}@") + self._compiler.tail(case, unit.plan, suffix),
                    unit.defines,
                    suffix,
                )
                for number, (unit, suffix) in enumerate(zip(units, suffixes, strict=True))
            )
            artifact = digest([unit.key for unit in units])
            compiled = self._compile(artifact, text, units[0].options, limit_s)
            if compiled.worked and not sources.redefined(compiled.log):
                for unit, suffix in zip(units, suffixes, strict=True):
                    self._cache.note(unit.key + _JOINED, Built(artifact, suffix, "", compiled.outside))
                self._failed_joins = 0
                return
            errors = "\n".join(
                line for line in compiled.log.splitlines() if re.search(r"\berror\b|included from", line)
            )
            blamed = set(map(int, _MARK.findall(errors)))
            units = [unit for number, unit in enumerate(units) if blamed and number not in blamed]
            if len(units) < 2:
                break
        self._failed_joins += 1
