"""Finding the config to use. This starts no Ray, and touches a device only to verify or to learn which one is here."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from tunefleet.cluster.settings import is_cold
from tunefleet.reports.choices import Choice, fallback_choices, stored_choices
from tunefleet.reports.portable import portable_choices
from tunefleet.reports.selection import matching_classes
from tunefleet.reports.winners import Won, standing_winners
from tunefleet.search.errors import InputError, TuneError, suggest
from tunefleet.storage.kept_workloads import stored_workload
from tunefleet.storage.store import Store
from tunefleet.workloads.files import Location
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.loading import as_workload
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import Wanted, one_problem


def _find_workload(workload: Workload | Location, store: Store) -> Workload:
    """A name that is neither a file nor built in may be that of a workload which the store's jobs have tuned."""
    try:
        return as_workload(workload)
    except InputError:
        if stored := stored_workload(str(workload), store):
            return stored
        raise


def best(
    workload: Workload | Location,
    problem: Wanted | None = None,
    *,
    device: str | None = None,
    store: Location | None = None,
    verify: bool = False,
    portable: bool = False,
    cache: str = "warm",
) -> Choice:
    """Return the stored winner or, marked as not exact, the best stand-in for it, as `tune best` does.

    `device` is a kind, or part of a stored device's name. With `verify`, the config is run here first, and a wrong
    one gives way to the next. `portable` picks the config whose worst slowdown over the stored studies is least.
    """
    if device is not None and not isinstance(device, str):
        raise InputError(f"device is a name, such as a PyOpenCL device's `name`, and not a {type(device).__name__}")
    opened = Store(store)
    loaded = _find_workload(workload, opened)
    winners = standing_winners(opened, loaded, "cold" if is_cold(cache) else "warm")
    loaded.require_kernel()
    classes = matching_classes({each.row["device_class"]: each.facts.kind for each in winners}, device or "all")
    wished = [each for each in winners if each.row["device_class"] in classes]
    if portable:
        choices = portable_choices(opened, loaded, problem or {}, wished)
    else:
        choices = _nearest(opened, loaded, problem or {}, wished, device)
    if verify:
        from tunefleet.verifying import first_correct  # Only this loads the measuring side.

        choice = first_correct(opened, loaded, choices, wished)
    else:
        choice = next(choices)
    notes = [choice.note, *opened.warnings(), _about_device(device, choice, winners, wished) if device else ""]
    if not choice.exact:
        notes += _unfetched(opened, loaded)
    return replace(choice, note="; ".join(filter(None, notes)))


def _unfetched(store: Store, workload: Workload) -> list[str]:
    """A lookup contacts no cluster, so it can only point to the jobs whose results may be waiting on one."""
    rows = store.rows("jobs", ["job", "extra"], workload=workload.name, state="running")
    waiting = [row["job"] for row in rows if json.loads(row["extra"]).get("mirrored")]
    return [f"`tune status {job}` fetches newer results from its cluster" for job in waiting]


def _about_device(device: str, choice: Choice, winners: list[Won], wished: list[Won]) -> str:
    if not wished:
        return suggest(device, {each.row["device"] for each in winners}) if winners else ""
    if device.lower() in (choice.device.lower(), wished[0].facts.kind, str(choice.device_class).lower()):
        return ""
    return f"{device!r} was taken to mean {choice.device}"


def _nearest(
    store: Store,
    workload: Workload,
    given: Wanted,
    winners: list[Won],
    device: str | None,
) -> Iterator[Choice]:
    problem = one_problem(workload, given)
    if not winners:
        from tunefleet.inspection import instance_here

        cause = f"the store {store.location} has no winner of {workload.name}"
        if not store.exists():
            cause = f"there is no store {store.location}"
        elif device:
            cause += f" on {device}"
        try:
            instance = instance_here(workload, problem, [device] if device else [])
        except TuneError:
            instance = Instance(workload, problem)
        return fallback_choices(instance, None, cause)
    device_class = _one_class(workload, winners, device)
    winners = [each for each in winners if each.row["device_class"] == device_class]
    instance = Instance(workload, problem, winners[0].facts)
    return chain(
        stored_choices(store, instance, winners),
        fallback_choices(instance, device_class, "no stored config suits this problem"),
    )


def _one_class(workload: Workload, winners: Sequence[Won], device: str | None) -> str:
    """Return the only class, else the one of this machine."""
    classes = {each.row["device_class"]: each.facts.compute_units for each in winners}
    if len(classes) == 1 or device in classes:
        return str(device if device in classes else next(iter(classes)))
    from tunefleet.cluster.placement import choose_devices
    from tunefleet.devices.probing import probe

    node = probe([workload.kernel.language])
    for each in [*choose_devices(node, workload.kernel.language, ()), *node.devices]:
        for device_class in sorted(classes, key=classes.__getitem__):
            if each.with_cores(classes[device_class]).device_class == device_class:
                return str(device_class)
    raise InputError(
        "\n  ".join(["several devices are stored, and none is this machine's. Name one with --device:", *classes])
    )
