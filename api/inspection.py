"""Looking at a workload without running a job: its space, and single configs."""

import itertools
import json
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tunefleet.cluster.pool.placement import choose_devices, require_devices
from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.files import Location
from tunefleet.core.results import Result
from tunefleet.core.values import Array, Config, Problem, Value, Wanted, format_config
from tunefleet.devices.backend import Reuse
from tunefleet.devices.device import ONLY_A_TARGET, Device
from tunefleet.devices.host.cleanup import ScratchFolder
from tunefleet.devices.protocol import Build, Case, SaveOutputs, TimeLimits
from tunefleet.devices.worker.probe import missing_package, probe
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.search.messages import Effort
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import find_language
from tunefleet.workloads.model import Workload, expressions_in
from tunefleet.workloads.named_config import dictated_config
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.problems import one_problem
from tunefleet.workloads.readers.load import as_workload
from tunefleet.workloads.spaces import build_space, default_config


@dataclass(frozen=True)
class CheckResult:
    instance: Instance
    config: Config
    plan: Plan
    result: Result


@dataclass(frozen=True)
class SweepFailure:
    problem: Problem
    seed: int
    result: Result


@dataclass(frozen=True)
class SweepResult:
    """`passed` and `skipped` count problems. The constraints rule the config out for the skipped ones."""

    config: Config
    passed: int
    skipped: int
    failure: SweepFailure | None


def local_device(workload: Workload, wishes: Sequence[str], cores: int) -> Device:
    workload.require_kernel()
    node = probe([workload.device_language])
    device = require_devices([node], workload.device_language, wishes)[0]
    if device.on_cores and not 1 <= cores <= node.cores:
        raise InputError(f"--cores-per-worker {cores}: this machine has {node.cores} core(s) to use")
    return device.with_cores(cores)


def target_device(workload: Workload, arch: str) -> Device:
    """Return a device that is known only by its architecture. Configs can be built for it, but not run."""
    workload.require_kernel()
    language = workload.language
    arch = arch.strip().lower()
    vendor = _vendor_language(language, arch)
    if package := missing_package(language):
        raise TuneError(f"the package {package} is not installed. {language.install_hint}")
    facts = DeviceFacts(**vendor.usual_facts)
    if shared_kib := vendor.target_shared_kib.get(arch.rstrip("af")):  # A letter asks for more instructions.
        facts = replace(facts, local_mem_size=shared_kib << 10)
    return Device(language.name, ONLY_A_TARGET, "", replace(facts, name=arch, arch=arch))


def _vendor_language(language: Language, arch: str) -> Language:
    """Return the language that knows an architecture: this one, or one whose GPUs it borrows."""
    vendors = [each for each in [language, *map(find_language, language.lenders)] if each.target_pattern]
    if not vendors:
        raise InputError(f"--target: {language.title} kernels are built for the device that runs them")
    for vendor in vendors:
        if re.fullmatch(vendor.target_pattern, arch):
            return vendor
    examples = " or ".join(vendor.usual_facts["arch"] for vendor in vendors)
    raise InputError(f"--target {arch}: name a {language.title} architecture, such as {examples}")


def build_config(device: Device, instance: Instance, given: str | int | None, limits: TimeLimits) -> CheckResult:
    """Build one config afresh and run nothing."""
    config, _ = _named_config(instance, given)
    plan = instance.plan(config)
    with ExitStack() as stack:
        scratch = ScratchFolder("tunefleet-build-")
        stack.callback(scratch.remove)
        supervisor = stack.enter_context(closing(Supervisor(device, cache_folder(), scratch.path, threading.Event())))
        result = supervisor.run(Case(instance.for_workers(), scratch.path, limits), Build(config, Reuse.NONE))
    if result.bad_workload:
        raise InputError(result.message)
    return CheckResult(instance, config, plan, result)


def instance_here(workload: Workload, problem: Problem, wishes: Sequence[str]) -> Instance:
    """Bind a workload to this machine's device if its space depends on one. With no device, generic facts serve."""
    if wishes:
        return Instance(workload, problem, local_device(workload, wishes, 1).facts)
    if _space_depends_on_device(workload):
        language = workload.device_language
        devices = choose_devices(probe([language]), language, ())
        if devices:
            return Instance(workload, problem, devices[0].with_cores(1).facts)
    return Instance(workload, problem)


def _space_depends_on_device(workload: Workload) -> bool:
    inputs = {name for expression in expressions_in(workload.space) for name in workload.inputs_of(expression)}
    return any(name.startswith("device.") for name in inputs)


def _named_config(instance: Instance, given: str | int | None) -> tuple[Config, Config]:
    """Return the config that has these values or this index in the list, and the default config."""
    space = build_space(instance)
    default, _ = default_config(instance, space)
    if isinstance(given, int):
        if not 0 <= given < space.count:
            raise InputError(f"--index {given}: the configs are numbered from 0 to {space.count - 1:,}")
        return space[given], default
    if given:
        return dictated_config(instance, space, given), default
    return default, default


def check_config(worker: SingleWorker, instance: Instance, given: str | int | None, seed: int) -> CheckResult:
    config, default = _named_config(instance, given)
    plan = instance.plan(config)
    result = worker.evaluate(instance, config, default, seed, Effort.THOROUGH)
    return CheckResult(instance, config, plan, result)


def outputs_of(worker: SingleWorker, instance: Instance, given: str | int | None, seed: int) -> dict[str, Array]:
    """Return what one launch leaves in each output, right or wrong. Raises TuneError if it cannot be launched."""
    if instance.workload.command:
        raise InputError(f"{instance.workload.origin}: a command has no arrays to return or --save")
    config, default = _named_config(instance, given)
    if reason := instance.lacks(config):
        raise TuneError(f"{format_config(config)} is unsupported: {reason}")
    unchecked = Instance(instance.workload.unchecked(), instance.problem, instance.facts)
    plan = unchecked.plan(config)
    with (
        tempfile.TemporaryDirectory() as folder,
        worker.study(unchecked, config, default, seed, Effort.VERIFY) as study,
    ):
        if failure := worker.errand([study], SaveOutputs(config, Path(folder))):
            error = InputError if failure.result.bad_workload else TuneError
            raise error(f"{format_config(config)} ends in {failure.result.status}: {failure.result.message}")
        files = {name: Path(folder, f"{name}.npy") for name in plan.shapes}
        flat = {name: np.load(file).view(plan.instance.dtypes[name]) for name, file in files.items() if file.exists()}
    return {
        name: values.reshape(plan.shapes[name], order=instance.arguments[name].order) for name, values in flat.items()
    }


def sweep_config(
    worker: SingleWorker, instance: Instance, given: str | int | None, problems: list[Problem], seed: int, repeats: int
) -> SweepResult:
    """Check one config on each problem in turn, each time with a new seed, up to the first failure."""
    config, default = _named_config(instance, given)
    seeds = itertools.count(seed)
    passed = 0
    skipped = 0
    for problem in problems:
        sized = instance.resized(problem)
        if sized is None or not sized.admits(config):
            skipped += 1
            continue
        for input_seed in itertools.islice(seeds, repeats):
            result = worker.evaluate(sized, config, default, input_seed, Effort.VERIFY)
            if not result.ok:
                return SweepResult(config, passed, skipped, SweepFailure(problem, input_seed, result))
        passed += 1
    if not passed:
        raise InputError(f"--sweep: the constraints rule {format_config(config)} out for all of these problems")
    return SweepResult(config, passed, skipped, None)


def run(
    workload: Workload | Location,
    config: Mapping[str, Value] | None = None,
    problem: Wanted | None = None,
    *,
    seed: int = 0,
    device: str | None = None,
) -> dict[str, Any]:
    """Launch one config once, and return an array for each output. They are not compared with anything.

    Parameters that `config` leaves out have their defaults. Raises TuneError if it does not build, or does not run
    within its arrays.
    """
    if not isinstance(config, Mapping | None):
        raise InputError(f"config maps names to values, as a choice's `config` does, unlike a {type(config).__name__}")
    loaded = as_workload(workload)
    values = one_problem(loaded, problem or {})
    chosen = local_device(loaded, [device] if device else [], 1)
    given = json.dumps(dict(config), default=np.generic.item) if config else None
    with closing(SingleWorker(chosen, TimeLimits())) as worker:
        return outputs_of(worker, Instance(loaded, values, chosen.facts), given, seed)
