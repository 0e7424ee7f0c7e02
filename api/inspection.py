"""Looking at a workload without running a job: its space, and single configs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tunefleet.cluster.pool.placement import choose_devices, require_devices
from tunefleet.core.errors import InputError
from tunefleet.core.results import Result
from tunefleet.core.values import Config, format_config
from tunefleet.devices.device import Device
from tunefleet.devices.worker.probe import probe
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.search.messages import Effort
from tunefleet.workloads.instance import Instance, Plan
from tunefleet.workloads.model import Problem, Workload, expressions_in
from tunefleet.workloads.named_config import dictated_config
from tunefleet.workloads.spaces import build_space, default_config


@dataclass(frozen=True)
class CheckResult:
    instance: Instance
    config: Config
    plan: Plan
    result: Result


@dataclass(frozen=True)
class SweepResult:
    """`failure` has the problem, the seed and the result."""

    config: Config
    passed: int
    skipped: int
    failure: tuple[Problem, int, Result] | None


def local_device(workload: Workload, wishes: Sequence[str], cores: int) -> Device:
    workload.require_kernel()
    node = probe([workload.kernel.language])
    device = require_devices([node], workload.kernel.language, wishes)[0]
    if device.on_cores and not 1 <= cores <= node.cores:
        raise InputError(f"--cores-per-worker {cores}: this machine has {node.cores} core(s) to use")
    return device.with_cores(cores)


def instance_here(workload: Workload, problem: Problem, wishes: Sequence[str]) -> Instance:
    """Bind a workload to this machine's device if its space depends on one. With no device, generic facts serve."""
    needed = {name for each in expressions_in(workload.space) for name in workload.inputs_of(each)}
    if wishes:
        return Instance(workload, problem, local_device(workload, wishes, 1).facts)
    if any(name.startswith("device.") for name in needed):
        for device in choose_devices(probe([workload.kernel.language]), workload.kernel.language, ()):
            return Instance(workload, problem, device.with_cores(1).facts)
    return Instance(workload, problem)


def _named_config(instance: Instance, given: str | int | None) -> tuple[Config, Config]:
    """Return the config that has these values or this index in the list, and the default config."""
    space = build_space(instance)
    default, _ = default_config(instance, space)
    if not isinstance(given, int):
        return dictated_config(instance, space, given) if given else default, default
    if not 0 <= given < space.count:
        raise InputError(f"--index {given}: the configs are numbered from 0 to {space.count - 1:,}")
    return space[given], default


def check_config(worker: SingleWorker, instance: Instance, given: str | int | None, seed: int) -> CheckResult:
    config, default = _named_config(instance, given)
    return CheckResult(
        instance, config, instance.plan(config), worker.evaluate(instance, config, default, seed, Effort.THOROUGH)
    )


def sweep_config(
    worker: SingleWorker, instance: Instance, given: str | int | None, problems: list[Problem], seed: int, repeats: int
) -> SweepResult:
    """Check one config on each problem in turn, each time with a new seed, up to the first failure."""
    config, default = _named_config(instance, given)
    seeds, passed, skipped = itertools.count(seed), 0, 0
    for problem in problems:
        sized = instance.resized(problem)
        if sized is None or not sized.admits(config):
            skipped += 1
            continue
        for each in itertools.islice(seeds, repeats):
            if not (result := worker.evaluate(sized, config, default, each, Effort.VERIFY)).ok:
                return SweepResult(config, passed, skipped, (problem, each, result))
        passed += 1
    if not passed:
        raise InputError(f"--sweep: the constraints rule {format_config(config)} out for all of these problems")
    return SweepResult(config, passed, skipped, None)
