"""The checks that are too costly for every trial. A config passes them before it wins, or before a lookup gives it."""

import filecmp
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.results import Result
from tunefleet.core.values import Config, format_config
from tunefleet.devices import protocol
from tunefleet.devices.backend import Reuse
from tunefleet.devices.protocol import Case
from tunefleet.devices.worker.cases import Cases, UnanswerableError
from tunefleet.devices.worker.other_inputs import changed_a_little, draws_if_blank
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.workloads.dataset import has_default_floats
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.parts import ArrayFile, Function

BorrowCores = Callable[[], AbstractContextManager[Supervisor | None]]
"""Lends a supervisor that has several cores, if the worker's own has one and more are to be had."""

_REACHES = (1000.0, 30.0)
"""Of these ranges for floats, the widest in which the default config is right counts."""
_ON_DRAWN_INPUTS = "on random inputs in place of the constant ones"
_REPEATS_S = 0.01
_ALL_RACES_S = 0.5
_SHORTEST_RACE_S = 0.15
"""The time in which races may show: for all the configs together, and at least for each."""
_SIGNS_OF_THREADS = ("openmp", "omp ", "omp.h", "pthread", "threads.h", "<thread>", "<future>", "<execution>")
_SIGNS_OF_THREADS_IN_PYTHON = ("prange", "parallel", "threading", "threadpool")


class Audit:
    """One round of checks on new inputs from `seed`. Each config leaves it at its first failure."""

    def __init__(
        self, supervisor: Supervisor, borrow_cores: BorrowCores, cases: Cases, configs: Sequence[Config], seed: int
    ) -> None:
        self.results: dict[str, Result] = {}
        """By the text of each config: its failure, or else the result of its first check."""
        self._supervisor = supervisor
        self._borrow_cores = borrow_cores
        self._cases = cases
        self._left = list(configs)
        self._seed = seed

    def run(self, usual: Case, new: Case, reuse: Reuse, edges: Iterable[Instance]) -> None:
        """`usual` has the inputs that the configs have met before, and `new` has others. All are of one variant."""
        instance = usual.instance
        threaded = _is_threaded(instance)
        needs_cores = threaded and instance.facts.compute_units == 1 and instance.facts.kind != "gpu"
        if needs_cores:
            repeats_s = 0.0
        elif threaded:
            repeats_s = self._race_s()
        else:
            repeats_s = _REPEATS_S
        first_check = partial(protocol.Verify, reuse=reuse, repeats_s=repeats_s, other=new)
        borrowing = self._borrow_cores() if needs_cores and self._left else nullcontext()
        with borrowing as on_cores:
            with _starting(on_cores):
                self._check(self._supervisor, usual, first_check, "", list(self._left))
                is_checked = not instance.workload.check.is_off
                fixed = _fixed_inputs(usual, new) if is_checked else []
                if fixed and instance.workload.language.keeps_state:
                    self._check_state(usual, fixed)
                if fixed:
                    self._check_beyond_blanks(usual, fixed)
            if self._left and needs_cores:
                self._check_races(usual, on_cores)
        if self._left and has_default_floats(instance) and not instance.workload.check.is_off:
            self._check_wide(usual)
        for edge in edges:
            if any(_suits(edge, config) for config in self._left):
                self._check_edge(edge)

    def fail_the_rest(self, result: Result) -> None:
        """Give this result to the configs that have not failed yet."""
        self.results |= {format_config(config): result for config in self._left}
        self._left.clear()

    def _check(
        self,
        supervisor: Supervisor,
        case: Case,
        request: Callable[[Config], protocol.Verify],
        context: str,
        configs: Sequence[Config] | None = None,
        **extra: Any,
    ) -> None:
        """Check these configs, or all that are left and suit the case. A failure gets the `context` and `extra`."""
        if configs is None:
            configs = [config for config in self._left if _suits(case.instance, config)]
        for config in configs:
            result = supervisor.run(case, request(config))
            if result.ok:
                self.results.setdefault(format_config(config), result)
                continue
            self._left.remove(config)
            message = ": ".join(filter(None, [context, result.message]))
            details = result.extra | extra | {"seed": self._seed}
            self.results[format_config(config)] = replace(result, message=message, extra=details)

    def _check_state(self, usual: Case, fixed: list[str]) -> None:
        """Other values of these may have no reference, so a config is held to what it gives in a new process."""
        if usual.instance.workload.language.imports_modules:
            self._supervisor.stop()  # A module from outside the workload keeps its state from one config to the next.
        changed = changed_a_little(usual, fixed)
        for config in list(self._left):
            if other := self._cases.altered(usual, changed, config):
                request = partial(protocol.Verify, other=other, is_brief=True)
                self._check(self._supervisor, usual, request, "it keeps state between calls", [config])
                shutil.rmtree(other.folder)

    def _check_beyond_blanks(self, usual: Case, fixed: list[str]) -> None:
        """Many a wrong config is right on zeros. Other values have no reference, so one config judges the others."""
        has_reference = not usual.instance.workload.unreferenced
        for drawn in draws_if_blank(usual, fixed, self._seed):
            judge = self._cases.default | usual.instance.variant
            if has_reference and self._left:  # The default config may be one that the reference has refuted.
                judge = self._left[0]
            others = [each for each in self._left if each != judge]
            if not others or not (other := self._cases.altered(usual, drawn, judge)):
                continue
            with ExitStack() as stack:
                stack.callback(shutil.rmtree, other.folder)
                if has_reference:
                    self._require_agreement(other, judge, others)
                else:
                    context = f"{_ON_DRAWN_INPUTS}, with the default's answer"
                    self._check(self._supervisor, other, partial(protocol.Verify, is_brief=True), context, others)

    def _require_agreement(self, drawn: Case, judge: Config, others: list[Config]) -> None:
        for config in others:
            if not self._supervisor.run(drawn, protocol.Verify(config, is_brief=True)).ok:
                raise UnanswerableError(
                    f"{format_config(judge)} and {format_config(config)} differ {_ON_DRAWN_INPUTS}, and the reference "
                    "cannot tell which is right on those. Tune on inputs that are not constant."
                )

    def _race_s(self) -> float:
        return max(_SHORTEST_RACE_S, _ALL_RACES_S / max(1, len(self._left)))

    def _check_races(self, case: Case, on_cores: Supervisor | None) -> None:
        """Threads that take turns on one core seldom meet, so this takes real cores."""
        if not on_cores:
            self._check(self._supervisor, case, partial(protocol.Verify, repeats_s=_REPEATS_S), "")
            return
        self._supervisor.close_large_case()
        case = replace(case, instance=case.instance.of(case.instance.workload, on_cores.facts))
        context = f"on {on_cores.facts.compute_units} cores at once, where a race shows"
        self._check(on_cores, case, partial(protocol.Verify, repeats_s=self._race_s()), context)

    def _check_wide(self, usual: Case) -> None:
        others = [each for each in self._left if each != self._cases.default]
        for reach in _REACHES:
            with suppress(UnanswerableError), ExitStack() as stack:
                case = self._open(stack, usual.instance, reach, usual)
                if self._default_is_right(stack, case, reach):
                    mend = "a `fill` such as { low = -1, high = 1 } rules out"
                    context = f"on inputs far outside [-1, 1), which the default config gets right and {mend}"
                    self._check(self._supervisor, case, protocol.Verify, context, others, reach=reach)
                    return

    def _default_is_right(self, stack: ExitStack, case: Case, reach: float) -> bool:
        default = self._cases.default
        instance = case.instance.for_config(default)
        if instance is not case.instance:
            case = self._open(stack, instance, reach, self._cases.get(instance, self._seed))
        return self._supervisor.run(case, protocol.Verify(default)).ok

    def _open(self, stack: ExitStack, instance: Instance, reach: float = 1, usual: Case | None = None) -> Case:
        case = self._cases.open(instance, self._seed, reach, usual)
        stack.callback(shutil.rmtree, case.folder)
        return case

    def _check_edge(self, instance: Instance) -> None:
        context = f"with {format_config(instance.problem)}"
        with ExitStack() as stack:
            try:
                case = self._open(stack, instance.for_config(self._left[0]))
            except InputError as error:
                raise UnanswerableError(f"{context}: {error}") from None
            self._check(self._supervisor, case, protocol.Verify, context, edge_problem=instance.problem)


@contextmanager
def _starting(supervisor: Supervisor | None) -> Iterator[None]:
    """Have its child start meanwhile, on cores that are idle. If that fails, it does so again at its first use."""
    with ThreadPoolExecutor(1) as pool:
        if supervisor:
            pool.submit(supervisor.start)
        yield


def _fixed_inputs(usual: Case, new: Case) -> list[str]:
    """Return the inputs that come from a file or a function, and are the same for every seed."""
    arguments = usual.instance.arguments.items()
    filled = [name for name, each in arguments if each.is_input and isinstance(each.fill, ArrayFile | Function)]
    return [name for name in filled if filecmp.cmp(usual.input_file(name), new.input_file(name), shallow=False)]


def _suits(instance: Instance, config: Config) -> bool:
    return instance.admits(config) and not instance.lacks(config)


def _is_threaded(instance: Instance) -> bool:
    workload = instance.workload
    if workload.command:
        return False  # It may count its cores, so it runs only on those that it was given.
    if not workload.language.is_host_code or instance.facts.kind == "gpu":
        return instance.facts.kind != "other"  # A simulator runs its work-groups as it likes, and slowly.
    sources = [name for name in workload.kernel.files if name not in workload.kernel.libraries]
    if workload.kernel.generator:
        sources.append(workload.kernel.generator.file)
    values = str(dict(workload.space.parameters))  # One may be a flag.
    texts = [*workload.kernel.flags, values, *map(workload.bundle.text, sources)]
    signs = _SIGNS_OF_THREADS_IN_PYTHON if workload.language.imports_modules else _SIGNS_OF_THREADS
    return any(sign in text.lower() for text in texts for sign in signs)
