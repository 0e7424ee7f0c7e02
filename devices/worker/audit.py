"""The checks that are too costly for every trial. A config passes them before it wins, or before a lookup gives it."""

import filecmp
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from tunefleet.core.results import Result
from tunefleet.core.values import Config, format_config
from tunefleet.devices import protocol
from tunefleet.devices.protocol import Case, Reuse
from tunefleet.devices.worker.cases import Cases, UnanswerableError
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.workloads.dataset import Draw, has_default_floats
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import ArrayFile, Function

BorrowCores = Callable[[], AbstractContextManager[Supervisor | None]]
"""Lends a supervisor that has several cores, if the worker's own has one and more are to be had."""

_REACHES = (1000.0, 30.0)
"""Of these ranges for floats, the widest in which the default config is right counts."""
_REPEATS_S = 0.01
_RACES_S, _LONGEST_RACE_S = 1.0, 0.5
"""The time in which races may show: for all the configs together, and for one."""


class Audit:
    """One round of checks on new inputs from `seed`. Each config leaves it at its first failure."""

    def __init__(
        self, supervisor: Supervisor, borrow_cores: BorrowCores, cases: Cases, configs: Sequence[Config], seed: int
    ) -> None:
        self.results: dict[str, Result] = {}
        """By the text of each config: its failure, or else the result of its first check."""
        self._supervisor, self._borrow_cores, self._cases = supervisor, borrow_cores, cases
        self._left, self._seed = list(configs), seed

    def run(self, usual: Case, new: Case, reuse: Reuse, edges: Iterable[Instance]) -> None:
        """`usual` has the inputs that the configs have met before, and `new` has others."""
        instance = usual.instance
        needs_cores = is_threaded(instance) and instance.facts.compute_units == 1 and instance.facts.kind != "gpu"
        repeats_s = 0 if needs_cores else self._race_s() if is_threaded(instance) else _REPEATS_S
        self._check(
            self._supervisor, usual, lambda config: protocol.Verify(config, reuse, repeats_s, new), "", list(self._left)
        )
        if instance.workload.kernel.language == "c" and (fixed := _fixed_inputs(usual, new)):
            self._check_state(usual, fixed)
        if self._left and needs_cores:
            self._check_races(usual)
        if self._left and has_default_floats(instance):
            self._check_wide(usual)
        for edge in edges:
            if any(_suits(edge, config) for config in self._left):
                self._check_edge(edge)

    def _check(
        self,
        supervisor: Supervisor,
        case: Case,
        request: Callable[[Config], protocol.Verify],
        context: str,
        configs: Sequence[Config] | None = None,
        **extra: Any,
    ) -> None:
        for config in [each for each in self._left if _suits(case.instance, each)] if configs is None else configs:
            result = supervisor.run(case, request(config))
            self.results.setdefault(format_config(config), result)
            if not result.ok:
                self._left.remove(config)
                message = f"{context}: {result.message}" if context else result.message
                extra = result.extra | extra | {"seed": self._seed}
                self.results[format_config(config)] = replace(result, message=message, extra=extra)

    def _check_state(self, usual: Case, fixed: list[str]) -> None:
        """Other values of these may have no reference, so a config is held to what it gives in a new process."""
        for config in list(self._left):
            if other := self._cases.altered(usual, fixed, config):
                self._check(self._supervisor, usual, partial(protocol.Verify, other=other, is_brief=True), "", [config])
                shutil.rmtree(other.folder)

    def _race_s(self) -> float:
        return min(_LONGEST_RACE_S, _RACES_S / max(1, len(self._left)))

    def _check_races(self, case: Case) -> None:
        """Threads that take turns on one core seldom meet, so this takes real cores."""
        with self._borrow_cores() as supervisor:
            if not supervisor:
                self._check(self._supervisor, case, partial(protocol.Verify, repeats_s=_REPEATS_S), "")
                return
            case = replace(case, instance=Instance(case.instance.workload, case.instance.problem, supervisor.facts))
            context = f"on {supervisor.facts.compute_units} cores at once, where a race shows"
            self._check(supervisor, case, partial(protocol.Verify, repeats_s=self._race_s()), context)

    def _check_wide(self, usual: Case) -> None:
        for reach in _REACHES:
            try:
                case = self._cases.open(usual.instance, Draw(usual.instance.problem, self._seed, reach), usual)
            except UnanswerableError:
                continue
            if counts := self._supervisor.run(case, protocol.Verify(self._cases.default)).ok:
                mend = "a `fill` such as { low = -1, high = 1 } rules out"
                context = f"on inputs far outside [-1, 1), which the default config gets right and {mend}"
                others = [each for each in self._left if each != self._cases.default]
                self._check(self._supervisor, case, protocol.Verify, context, others, reach=reach)
            shutil.rmtree(case.folder)
            if counts:
                return

    def _check_edge(self, instance: Instance) -> None:
        case = self._cases.open(instance, Draw(instance.problem, self._seed))
        context = f"with {format_config(instance.problem)}"
        self._check(self._supervisor, case, protocol.Verify, context, edge_problem=instance.problem)
        shutil.rmtree(case.folder)


def _fixed_inputs(usual: Case, new: Case) -> list[str]:
    """Return the inputs that come from a file or a function, and are the same for every seed."""
    arguments = usual.instance.arguments.items()
    filled = [name for name, each in arguments if each.is_input and isinstance(each.fill, ArrayFile | Function)]
    return [name for name in filled if filecmp.cmp(usual.input_file(name), new.input_file(name), shallow=False)]


def _suits(instance: Instance, config: Config) -> bool:
    return instance.admits(config) and not instance.lacks(config)


def is_threaded(instance: Instance) -> bool:
    kernel, bundle = instance.workload.kernel, instance.workload.bundle
    if kernel.language == "opencl":
        return instance.facts.kind != "other"  # A simulator runs its work-groups as it likes, and slowly.
    texts = [*kernel.flags, *(bundle.text(name) for name in kernel.files if name not in kernel.libraries)]
    return any(word in text for text in texts for word in ("openmp", "omp ", "omp.h", "pthread", "threads.h"))
