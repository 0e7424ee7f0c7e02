"""Gets a config's code built at the least cost: from the cache, or in one compiler run with others, or alone."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tunefleet.devices.backend import Reuse, TrialError
from tunefleet.devices.compile.cache import BuildCache, Built
from tunefleet.devices.compile.compiler import Compiled, Compiler
from tunefleet.devices.compile.joint_source import NEEDS_MACRO_STACK
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.compile.sources import Sources, sources_of
from tunefleet.devices.deadline import Deadline, Step, StepWatch
from tunefleet.workloads.digests import digest
from tunefleet.workloads.outside_files import OutsideFiles
from tunefleet.workloads.plan import Plan

_MARK = re.compile(r"@tunefleet(\d+)@")
"""In a joint build, each config's file names start with its number in this form."""
_FAILURES_KEPT = 1000
_MOST_FAILED_JOINS = 2
_JOINED = "-joined"
_KEY_ENDINGS = {Reuse.ANY: ["", _JOINED], Reuse.JOINED: [_JOINED, ""], Reuse.ALONE: [""], Reuse.NONE: []}


@dataclass(frozen=True)
class _Unit:
    """What the compiler gets for one config. `key` is the same for configs that give the same code."""

    key: str
    plan: Plan
    sources: Sources
    defines: dict[str, str]
    options: tuple[str, ...]


class Builder:
    def __init__(self, compiler: Compiler, cache: BuildCache, watch: StepWatch) -> None:
        self.built_from: OutsideFiles = {}
        self._compiler = compiler
        self._cache = cache
        self._watch = watch
        self._failure_logs: dict[str, str] = {}
        self._failed_joins = 0
        self._rebuilt: set[str] = set()
        """The keys that have been built afresh for `Reuse.RECENT`."""
        cache.trim_now_and_then()

    def build(self, plan: Plan, reuse: Reuse) -> Built:
        """Raise TrialError if the config does not compile."""
        unit = self._unit(plan)
        is_recent = reuse is Reuse.RECENT
        if is_recent:
            reuse = Reuse.ALONE if unit.key in self._rebuilt else Reuse.NONE
        self._watch.joined = False
        self._watch.end()
        with self._cache.lock(unit.key, self._watch.build.limit_s):
            built = self._find(unit.key, reuse) or self._build_alone(unit, reuse)
        if is_recent:
            self._rebuilt.add(unit.key)
        self._watch.joined = bool(built.suffix)
        self.built_from.update(built.outside)
        return built

    def prepare(self, plans: Sequence[Plan], limit_s: float) -> None:
        """Build together those that can be. A failure is left for `build` to find again and explain."""
        by_options = defaultdict[tuple[str, ...], dict[str, _Unit]](dict)
        for unit in map(self._unit, plans):
            if self._can_join(unit):
                by_options[unit.options][unit.key] = unit
        for units in by_options.values():
            # What another worker is building now will be in the cache by the time it is needed.
            with self._cache.lock_free(units) as free:
                missing = [units[key] for key in free if not self._find(key, Reuse.ANY)]
                self._join(missing, Deadline(Step.BUILD, limit_s))
        self._cache.trim_now_and_then()

    def _unit(self, plan: Plan) -> _Unit:
        sources = sources_of(plan, self._cache.root)
        sources.renew()
        defines = plan.defines
        if self._reads_as_c(plan):
            defines = sources.joint_source.used(defines, plan.flags)
        options = self._compiler.options(sources, plan)
        key = digest([self._compiler.target, sources.digest, defines, options, self._compiler.tail(sources, plan, "")])
        return _Unit(key, plan, sources, defines, options)

    def _reads_as_c(self, plan: Plan) -> bool:
        """A linked file may be in any language, and gets the macros too."""
        return self._compiler.reads_as_c and not plan.instance.workload.kernel.link

    def _can_join(self, unit: _Unit) -> bool:
        if not self._reads_as_c(unit.plan) or unit.key in self._failure_logs:
            return False
        return unit.sources.joint_source.can_join(unit.defines, unit.plan.flags)

    def _find(self, key: str, reuse: Reuse) -> Built | None:
        for ending in _KEY_ENDINGS[reuse]:
            if built := self._cache.find(key + ending):
                return built
        return None

    def _build_alone(self, unit: _Unit, reuse: Reuse) -> Built:
        sources = unit.sources
        if reuse is Reuse.ANY and unit.key in self._failure_logs:
            raise sources.compile_error(self._failure_logs[unit.key])
        text = sources.text(unit.defines) + self._compiler.tail(sources, unit.plan, "")
        compiled = self._compile(unit.key, text, unit.options, self._watch.build)
        self.built_from.update(compiled.outside)
        if name := sources.redefined(compiled.log):
            raise _overridden(unit.plan, name)
        if not compiled.worked:
            if len(self._failure_logs) < _FAILURES_KEPT:
                self._failure_logs[unit.key] = compiled.log
            raise sources.compile_error(compiled.log)
        built = Built(unit.key, "", sources.readable(compiled.log), compiled.outside)
        self._cache.note(unit.key, built)
        return built

    def _compile(self, artifact: str, text: str, options: Sequence[str], deadline: Deadline) -> Compiled:
        self._watch.begin(deadline)
        compiled = self._compiler.compile(artifact, text, options)
        self._watch.end()
        return compiled

    def _join(self, units: list[_Unit], deadline: Deadline) -> None:
        """If the build fails, try once more without the configs that the log blames."""
        if len(units) < 2 or self._failed_joins >= _MOST_FAILED_JOINS:
            return
        for _ in range(2):
            artifact = digest([unit.key for unit in units])
            compiled = self._compile(artifact, self._joint_text(units), units[0].options, deadline)
            if compiled.worked and not units[0].sources.redefined(compiled.log):
                for number, unit in enumerate(units):
                    self._cache.note(unit.key + _JOINED, Built(artifact, _suffix(number), "", compiled.outside))
                self._failed_joins = 0
                return
            blamed = _blamed(compiled.log)
            units = [unit for number, unit in enumerate(units) if number not in blamed]
            if not blamed or len(units) < 2:
                break
        self._failed_joins += 1

    def _joint_text(self, units: list[_Unit]) -> str:
        parts = [NEEDS_MACRO_STACK]
        for number, unit in enumerate(units):
            text = unit.sources.text(unit.defines, mark=f"@tunefleet{number}@")
            text += self._compiler.tail(unit.sources, unit.plan, _suffix(number))
            parts.append(unit.sources.joint_source.isolated(text, unit.defines, _suffix(number)))
        return "".join(parts)


def _suffix(number: int) -> str:
    return f"__tf{number}"


def _blamed(log: str) -> set[int]:
    """Return the numbers of the configs in whose text a joint build has found errors."""
    errors = [line for line in log.splitlines() if re.search(r"\berror\b|included from", line)]
    return {int(number) for line in errors for number in _MARK.findall(line)}


def _overridden(plan: Plan, name: str) -> TrialError:
    cause = f"the source or a flag defines {name} again, which overrides the tuner's value"
    mend = f"Put that #define under #ifndef {name}, or rename one of them."
    return mismatch(plan.instance, f"space.parameters.{name}: {cause}. {mend}", spoils_all=True)
