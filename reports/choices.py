"""The config to use for a problem, from what a store holds."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any

import pyarrow.compute as pc

from tunefleet.reports.winners import Won, is_refuted, is_usable
from tunefleet.search.axes import Config, format_config
from tunefleet.search.strategies.ordered import Ranked
from tunefleet.search.trials import Status
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Store
from tunefleet.workloads.instance import Instance, opencl_word
from tunefleet.workloads.model import Problem, Workload
from tunefleet.workloads.problems import problem_distance
from tunefleet.workloads.spaces import build_space, default_config

_FROM_ONE_SIZE = 20
_FAULTS = [str(each) for each in (Status.WRONG_RESULT, Status.MEMORY_ERROR, Status.CRASHED, Status.COMPILE_ERROR)]


@dataclass(frozen=True)
class Choice:
    """A config, with all that it takes to build and launch it for `problem`.

    `source` is winner, nearest, portable, ranked or default. It is `exact` only if it won for this very problem and
    these very files, and only then has a `time_ms`. A `stale` one won before the workload was last edited.
    """

    workload: str
    problem: Problem
    device: str
    device_class: str | None
    config: Config
    defines: dict[str, str]
    flags: list[str]
    launches: list[dict[str, Any]]
    source: str
    exact: bool = False
    stale: bool = False
    time_ms: float | None = None
    speedup: float | None = None
    tuned_for: Problem | None = None
    verified: bool = False
    rejected: list[dict[str, Any]] = field(default_factory=list)
    costs: list[dict[str, Any]] = field(default_factory=list)
    note: str = ""

    @property
    def options(self) -> list[str]:
        """The compiler's options: the defines, and then the flags. For OpenCL, values with spaces are in quotes."""
        is_opencl = any(launch["global"] for launch in self.launches)
        return list(map(opencl_word, self._words())) if is_opencl else self._words()

    def _words(self) -> list[str]:
        return [*(f"-D{name}={value}" for name, value in self.defines.items()), *self.flags]

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"options": shlex.join(self._words())}

    def __getitem__(self, key: str) -> Any:
        return self.as_json()[key]


def choice_of(instance: Instance, device_class: str | None, config: Config, source: str, **facts: Any) -> Choice:
    config = {name: config[name] for name in instance.workload.space.names}
    plan = instance.plan(config)
    launches = [launch.as_json() for launch in plan.launches]
    name, device = instance.workload.name, instance.facts.name
    flags = [*_include_flags(instance.workload), *plan.flags]
    return Choice(name, instance.problem, device, device_class, config, plan.defines, flags, launches, source, **facts)


def _include_flags(workload: Workload) -> list[str]:
    """Say where the kernel's own headers lie, if it has any."""
    kernel = workload.kernel
    has_headers = set(kernel.files).difference(kernel.sources, kernel.libraries)
    return [f"-I{path}" for path in map(workload.bundle.on_disk, kernel.include_dirs) if path and has_headers]


def stored_choices(store: Store, instance: Instance, winners: Sequence[Won]) -> Iterator[Choice]:
    """Yield the configs of one device class that suit the problem: those of the nearest size first, the stale last."""
    seen: set[str] = set()
    faulty: set[str] | None = None
    for won in sorted(winners, key=lambda each: (each.stale, problem_distance(instance.problem, each.problem))):
        row, same = won.row, won.problem == instance.problem
        for config in islice((each for each in _by_time(store, won) if is_usable(instance, each)), _FROM_ONE_SIZE):
            exact = same and not won.stale and to_json(config) == row["config"] and not is_refuted(store, won)
            if not exact and faulty is None:
                faulty = _faulty(store, instance, row["device_class"])
            if to_json(config) in seen or (not exact and to_json(config) in (faulty or ())):
                continue
            seen.add(to_json(config))
            source = "winner" if same and (exact or won.stale) else "nearest"
            choice = choice_of(instance, row["device_class"], config, source, stale=won.stale, tuned_for=won.problem)
            if exact:
                doubt = "the machine was too noisy to tell it from its rivals; tune again" if won.extra["noisy"] else ""
                yield replace(choice, exact=True, time_ms=row["time_ms"], speedup=row["speedup"], note=doubt)
            else:
                yield replace(choice, note=_why_inexact(won, same))


def _why_inexact(won: Won, same: bool) -> str:
    if won.stale:
        return "this was tuned before the workload was last edited"
    if same:
        return "the stored winner cannot be used, so this is the next best"
    return f"this problem has not been tuned, so this is from the nearest that has: {format_config(won.problem)}"


def _by_time(store: Store, won: Won) -> Iterator[Config]:
    """The trials are read only if neither the winner nor its ties will do."""
    yield json.loads(won.row["config"])
    yield from json.loads(won.row["ties"])
    study = {name: won.row[name] for name in ("fingerprint", "device_class")}
    trials = store.read("trials", ["config", "status", "time_ms"], **study)
    failed = trials.filter(pc.not_equal(trials["status"], "ok"))["config"].combine_chunks()
    for batch in trials.filter(pc.invert(pc.is_in(trials["config"], failed))).sort_by("time_ms").to_batches(1000):
        yield from map(json.loads, batch["config"].to_pylist())


def _faulty(store: Store, instance: Instance, device_class: str) -> set[str]:
    wanted = {"workload": instance.workload.name, "problem": to_json(instance.problem), "device_class": device_class}
    return set(store.read("trials", ["config"], status=_FAULTS, **wanted)["config"].to_pylist())


def fallback_choices(instance: Instance, device_class: str | None, cause: str) -> Iterator[Choice]:
    space = build_space(instance)
    default, _ = default_config(instance, space)
    ranked = (each for each in Ranked(space, 0).order() if not instance.lacks(each)) if space.score else iter(())
    for config in islice(ranked, _FROM_ONE_SIZE):
        yield choice_of(instance, device_class, config, "ranked", note=f"{cause}, so this is the highest-ranked config")
    yield choice_of(instance, device_class, default, "default", note=f"{cause}, so this is the default config")
