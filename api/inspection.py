"""Looking at a workload without running a job: its space, and single configs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from tunefleet.cluster.placement import choose_devices, require_devices
from tunefleet.cluster.single import SingleWorker
from tunefleet.cluster.studies import SEARCH_SEED
from tunefleet.devices.device import Device
from tunefleet.devices.probing import probe
from tunefleet.devices.requests import TimeLimits
from tunefleet.search.axes import Config, Value
from tunefleet.search.errors import InputError
from tunefleet.search.trials import Result
from tunefleet.workloads.assignments import expand_problems
from tunefleet.workloads.instance import Instance, Plan
from tunefleet.workloads.model import Problem, Workload, expressions_in
from tunefleet.workloads.spaces import build_space, default_config, dictated_config


@dataclass(frozen=True)
class CheckResult:
    instance: Instance
    device: Device
    config: Config
    plan: Plan
    result: Result


def one_problem(workload: Workload, given: Mapping[str, Value | Sequence[Value]]) -> Problem:
    problems = expand_problems(workload, given)
    if len(problems) > 1:
        raise InputError("--problem: this command takes one value for each name")
    return problems[0]


def local_device(workload: Workload, wishes: Sequence[str], cores: int) -> Device:
    node = probe()
    device = require_devices(node, workload.kernel.language, wishes)[0]
    if device.on_cores and not 1 <= cores <= node.cores:
        raise InputError(f"--cores-per-worker {cores}: this machine has {node.cores} core(s) to use")
    return device.with_cores(cores)


def instance_here(workload: Workload, problem: Problem, wishes: Sequence[str]) -> Instance:
    """Bind a workload to this machine's device if its space depends on one. With no device, generic facts serve."""
    needed = {name for each in expressions_in(workload.space) for name in workload.inputs_of(each)}
    if wishes:
        return Instance(workload, problem, local_device(workload, wishes, 1).facts)
    if any(name.startswith("device.") for name in needed):
        for device in choose_devices(probe(), workload.kernel.language, ()):
            return Instance(workload, problem, device.with_cores(1).facts)
    return Instance(workload, problem)


def check_config(
    workload: Workload,
    problem: Problem,
    device: Device,
    given: str | int | None,
    limits: TimeLimits,
    notice: Callable[[str], None],
) -> CheckResult:
    """Build, check and time one config, named by its values or its index in the list. None is the default config."""
    instance = Instance(workload, problem, device.facts)
    space = build_space(instance)
    default, _ = default_config(instance, space)
    if isinstance(given, int):
        if not 0 <= given < space.count:
            raise InputError(f"--index {given}: the configs are numbered from 0 to {space.count - 1:,}")
        config = space[given]
    else:
        config = dictated_config(instance, space, given) if given else default
    plan = instance.plan(config)
    with closing(SingleWorker(device, limits, notice)) as worker:
        return CheckResult(instance, device, config, plan, worker.evaluate(instance, config, default, SEARCH_SEED))
