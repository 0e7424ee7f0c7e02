"""Works out a `Choice` from a workload's own files."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tunefleet.core.values import Config
from tunefleet.lookup.choice import Choice
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload


def choice_of(instance: Instance, device_class: str | None, config: Config, source: str, **fields: Any) -> Choice:
    workload = instance.workload
    config = {name: config[name] for name in workload.space.names}
    plan = instance.plan(config)
    return Choice(
        workload=workload.name,
        problem=instance.problem,
        device=instance.facts.name,
        device_class=device_class,
        config=config,
        defines=plan.defines,
        flags=[*_include_flags(workload), *plan.flags],
        launches=[launch.as_json() for launch in plan.launches],
        source=source,
        language=workload.kernel.language,
        compiler=plan.compiler,
        sources=_paths(workload, plan.sources),
        link=_paths(workload, workload.kernel.link),
        arrays=plan.arrays(),
        **fields,
    )


def _paths(workload: Workload, names: Iterable[str]) -> list[str]:
    return [str(workload.bundle.on_disk(name) or name) for name in names]


def _include_flags(workload: Workload) -> list[str]:
    """Say where the kernel's own headers lie, if it has any."""
    kernel = workload.kernel
    headers = set(kernel.files).difference(kernel.sources, kernel.family, kernel.link, kernel.libraries)
    if not headers:
        return []
    folders = map(workload.bundle.on_disk, kernel.include_dirs)
    return [f"-I{folder}" for folder in folders if folder]


def with_generated_source(choice: Choice, workload: Workload, facts: DeviceFacts) -> Choice:
    if not workload.kernel.generator:
        return choice
    from tunefleet.devices.user_code.caller import generated_source  # Only such workloads pay for this import.

    return replace(choice, generated=generated_source(Instance(workload, choice.problem, facts).plan(choice.config)))
