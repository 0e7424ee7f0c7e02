"""The config to use for a problem, from what a store holds."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from tunefleet.core.values import Config, format_config
from tunefleet.search.strategies.ordered import Ranked
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.storage.store import Store
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.languages import find_language
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.model import Problem, Workload
from tunefleet.workloads.problems import problem_distance
from tunefleet.workloads.spaces import build_space, default_config

_FROM_ONE_SIZE = 20


@dataclass(frozen=True)
class Choice:
    """A config, with all that it takes to build and launch it for `problem`.

    `source` is winner, nearest, portable, ranked or default. It is `exact` only if it won for this very problem and
    these very files, and only then has a `time_ms`. A `stale` one won before the workload was last edited.
    A `verified` one has passed a lookup's check on this device, now or earlier.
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
    language: str = field(kw_only=True)

    @property
    def options(self) -> list[str]:
        """The defines, and then the flags, each quoted as the language's compiler needs it."""
        return list(map(find_language(self.language).quote, self._words()))

    def _words(self) -> list[str]:
        return [*(f"-D{name}={value}" for name, value in self.defines.items()), *self.flags]

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"options": shlex.join(self._words())}


def choice_of(instance: Instance, device_class: str | None, config: Config, source: str, **facts: Any) -> Choice:
    config = {name: config[name] for name in instance.workload.space.names}
    plan = instance.plan(config)
    launches = [launch.as_json() for launch in plan.launches]
    name, device = instance.workload.name, instance.facts.name
    flags = [*_include_flags(instance.workload), *plan.flags]
    facts["language"] = instance.workload.kernel.language
    return Choice(name, instance.problem, device, device_class, config, plan.defines, flags, launches, source, **facts)


def _include_flags(workload: Workload) -> list[str]:
    """Say where the kernel's own headers lie, if it has any."""
    kernel = workload.kernel
    has_headers = set(kernel.files).difference(kernel.sources, kernel.libraries)
    return [f"-I{path}" for path in map(workload.bundle.on_disk, kernel.include_dirs) if path and has_headers]


def stored_choices(standing: Standing, instance: Instance, device_class: str, tuned_on: str) -> Iterator[Choice]:
    """Yield what may serve a problem that has no winner: configs of the nearest size first, the stale last.

    They are for `device_class`, and come from the studies on `tuned_on`.
    """
    latest = {}
    for won in [*standing.all_winners, *standing.winners(lambda won: won.device_class == tuned_on)]:
        if won.device_class == tuned_on:
            latest[not standing.is_current(won), won.row["problem"]] = won
    for stale, text in sorted(
        latest, key=lambda key: (key[0], problem_distance(instance.problem, latest[key].problem))
    ):
        won, same = latest[stale, text], text == to_json(instance.problem)
        note = _why_inexact(standing, won, stale, same) if tuned_on == device_class else f"this was tuned on {tuned_on}"
        for batch in next_best(standing.store, won, instance):
            standing.evidence.read(map(to_json, batch))
            for config in batch:
                source = "winner" if same and tuned_on == device_class and config == won.config else "nearest"
                yield choice_of(instance, device_class, config, source, stale=stale, tuned_for=won.problem, note=note)


def exact_choice(instance: Instance, won: Won) -> Choice:
    doubt = "the machine was too noisy to tell it from its rivals; tune again" if won.extra["noisy"] else ""
    measured = {"time_ms": won.row["time_ms"], "speedup": won.row["speedup"], "tuned_for": won.problem}
    return choice_of(instance, won.device_class, won.config, "winner", exact=True, note=doubt, **measured)


def _why_inexact(standing: Standing, won: Won, stale: bool, same: bool) -> str:
    if standing.origins.is_of_a_namesake(won.row):
        return "this was tuned for another workload of the same name"
    if stale:
        changed = standing.origins.changed(won.row)
        return f"this was tuned before {f'{changed[0]} changed' if changed else 'the workload was last edited'}"
    if same:
        return "the stored winner does not stand as it is, so this is the best that is left"
    return f"this problem has not been tuned, so this is from the nearest that has: {format_config(won.problem)}"


def next_best(store: Store, won: Won, instance: Instance) -> Iterator[list[Config]]:
    """Yield the winner with its ties, and then the next best. The trials are read only if those will not do."""
    leaders = [won.config, *json.loads(won.row["ties"])]
    yield [each for each in leaders if is_listed(instance, each)]
    study = {name: won.row[name] for name in ("fingerprint", "device_class")}
    trials = store.read("trials", ["config", "time_ms"], status="ok", phase="search", **study).sort_by("time_ms")
    configs = (json.loads(text) for batch in trials.to_batches(1000) for text in batch["config"].to_pylist())
    yield list(islice((each for each in configs if each not in leaders and is_listed(instance, each)), _FROM_ONE_SIZE))


def fallback_choices(instance: Instance, device_class: str | None, cause: str) -> Iterator[Choice]:
    space = build_space(instance)
    default, _ = default_config(instance, space)
    ranked = (each for each in Ranked(space, 0).order() if not instance.lacks(each)) if space.score else iter(())
    for config in islice(ranked, _FROM_ONE_SIZE):
        yield choice_of(instance, device_class, config, "ranked", note=f"{cause}, so this is the highest-ranked config")
    yield choice_of(instance, device_class, default, "default", note=f"{cause}, so this is the default config")
