"""Finding the config to use. This starts no Ray, and touches a device only to verify or to learn which one is here."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tunefleet.cluster.settings import is_cold
from tunefleet.reports.choices import (
    VERIFY_FILES,
    Choice,
    Won,
    choice_of,
    fallback_choices,
    is_usable,
    portable_configs,
    standing_winners,
    stored_choices,
)
from tunefleet.reports.selection import matches_problem, matching_classes
from tunefleet.search.axes import Value, format_config
from tunefleet.search.errors import InputError, StoreError, TuneError, suggest
from tunefleet.storage.jobs import kept_files, now, read_jobs
from tunefleet.storage.schemas import SCHEMAS, to_json
from tunefleet.storage.store import Store
from tunefleet.workloads.assignments import one_problem
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.loading import as_workload, load_workload, restore_workload
from tunefleet.workloads.model import Workload
from tunefleet.workloads.spaces import build_space, default_config

Location = str | os.PathLike[str]
_MOST_ATTEMPTS = 100


def find_workload(workload: Workload | Location, store: Store) -> Workload:
    """A name that is neither a file nor built in may be that of a workload which the store's jobs have tuned."""
    try:
        return as_workload(workload)
    except InputError:
        if stored := stored_workload(str(workload), store):
            return stored
        raise


def stored_workload(name: str, store: Store, job: str | None = None) -> Workload | None:
    """Return a job's workload, by default the latest job's of this name, as its file is now if that is still there."""
    jobs = [each for each in read_jobs(store, workload=name) if each.files and job in (None, each.job)]
    if not jobs:
        return None
    extra = jobs[-1].extra
    if extra.get("path") and Path(extra["path"]).is_file():
        return load_workload(extra["path"])
    return restore_workload(kept_files(store, jobs[-1]), extra["entry"], extra["origin"])


def best(
    workload: Workload | Location,
    problem: Mapping[str, Value | Sequence[Value]] | None = None,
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
    opened = Store(store)
    loaded = find_workload(workload, opened)
    winners = standing_winners(opened, loaded, "cold" if is_cold(cache) else "warm")
    loaded.require_kernel()
    classes = matching_classes({each.row["device_class"]: each.facts.kind for each in winners}, device or "all")
    wished = [each for each in winners if each.row["device_class"] in classes]
    choices = (
        _portable(opened, loaded, problem or {}, wished)
        if portable
        else _nearest(opened, loaded, problem or {}, wished, device)
    )
    choice = _verified(opened, loaded, choices, wished) if verify else next(choices)
    notes = [choice.note, *opened.warnings()]
    if device and winners and not wished:
        notes.append(suggest(device, {each.row["device"] for each in winners}))
    elif (
        device
        and wished
        and device.lower() not in (choice.device.lower(), wished[0].facts.kind, str(choice.device_class).lower())
    ):
        notes.append(f"{device!r} was taken to mean {choice.device}")
    return replace(choice, note="; ".join(filter(None, notes)))


def _nearest(
    store: Store,
    workload: Workload,
    given: Mapping[str, Value | Sequence[Value]],
    winners: list[Won],
    device: str | None,
) -> Iterator[Choice]:
    problem = one_problem(workload, given)
    if not winners:
        from tunefleet.inspection import instance_here

        cause = f"the store {store.location} has no winner of {workload.name}" + f" on {device}" * bool(device)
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


def _portable(
    store: Store, workload: Workload, given: Mapping[str, Value | Sequence[Value]], winners: list[Won]
) -> Iterator[Choice]:
    """The launch sizes are for the given problem if that is one, and otherwise for the first that is covered."""
    current = [each for each in winners if not each.stale]
    covered = [each for each in current if matches_problem(each.problem, given)] or current
    if not covered:
        raise InputError(f"--portable: the store {store.location} has no current winner of {workload.name} to go by")
    several = any(isinstance(each, list | tuple | range) and len(each) > 1 for each in given.values())
    problem = covered[0].problem if several or not given else one_problem(workload, given)
    instances = [Instance(workload, each.problem, each.facts) for each in covered]
    instance, found = Instance(workload, problem, covered[0].facts), False
    for config, costs, count in portable_configs(store, covered):
        if all(is_usable(each, config) for each in [instance, *instances]):
            worst, found = max(each["slowdown"] for each in costs), True
            note = f"its worst slowdown, {worst:.2f}, is the least of {count:,} config(s) that all these studies tried"
            yield choice_of(instance, covered[0].row["device_class"], config, "portable", costs=costs, note=note)
    if not found:
        raise TuneError(
            "--portable: no config has been correct in all studies. Tune them together with --strategy random."
        )


def _verified(store: Store, workload: Workload, choices: Iterator[Choice], winners: list[Won]) -> Choice:
    """Return the first that is correct here. Those that are not are stored, so that no later lookup offers them."""
    import pyarrow as pa

    from tunefleet.cluster.single import SingleWorker
    from tunefleet.devices.requests import TimeLimits
    from tunefleet.inspection import local_device

    first, rejected = next(choices), list[dict[str, Any]]()
    wishes = [first.device] if first.device_class and first.source != "portable" else []
    cores = [each.facts.compute_units for each in winners if wishes and each.row["device_class"] == first.device_class]
    device = local_device(workload, wishes, next(iter(cores), 1))
    instance = Instance(workload, first.problem, device.facts)
    default, _ = default_config(instance, build_space(instance))
    with closing(SingleWorker(device, TimeLimits(), lambda text: None)) as worker:
        for choice in islice(chain([first], choices), _MOST_ATTEMPTS):
            if (result := worker.evaluate(instance, choice.config, default, 0, timed=False)).ok:
                return replace(choice, verified=True, rejected=rejected)
            rejected.append({"config": choice.config, "status": str(result.status), "message": result.message})
            name = f"{VERIFY_FILES}{now():%Y%m%d-%H%M%S-%f}"
            row: dict[str, Any] = {
                "job": name,
                "study": name,
                "workload": workload.name,
                "device": device.facts.name,
                "trial": 0,
            }
            row |= {"fingerprint": instance.fingerprint(device.driver, default), "problem": to_json(instance.problem)}
            row |= {"device_class": device.device_class, "phase": "verify", "verified": "none", "extra": "{}"}
            row |= rejected[-1] | {"config": to_json(choice.config), "finished_at": now(), "node": "", "worker": ""}
            with suppress(StoreError):  # An application's store may be read-only.
                store.write("trials", name, pa.Table.from_pylist([row], SCHEMAS["trials"]))
    last = rejected[-1]
    raise TuneError(
        f"none of {len(rejected)} configs is correct for {format_config(first.problem)}. The last: {last['message']}"
    )
