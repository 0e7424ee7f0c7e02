"""Chooses the devices that a job uses, and the workers to start on them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tunefleet.cluster.settings import Settings
from tunefleet.devices.c_device import INSTALL_COMPILER
from tunefleet.devices.device import Device, Node
from tunefleet.devices.probing import INSTALL_POCL
from tunefleet.devices.worker import Slot
from tunefleet.search.errors import InputError, TuneError
from tunefleet.search.splitting import adjust_team, balance211
from tunefleet.workloads.model import Language

MOST_WORKERS_PER_DEVICE = 16
_MOST_HOST_CORES = 9


def choose_devices(node: Node, language: Language, wishes: Sequence[str]) -> list[Device]:
    """Return the node's devices that a wish matches. With no wishes: its GPUs, or else its CPU."""
    usable = [device for device in node.devices if device.language == language and not device.fault]
    if not wishes:
        by_kind = (choose_devices(node, language, [kind]) for kind in ("gpu", "cpu", "other"))
        return next(filter(None, by_kind), [])
    chosen: list[Device] = []
    for wish in wishes:
        matches = [device for device in usable if _matches(device, wish.strip().lower())]
        chosen += [device for device in matches if not device.spare] or matches
    return list(dict.fromkeys(chosen))


def _matches(device: Device, wish: str) -> bool:
    if wish in ("all", "cpu", "gpu", "other"):
        return wish in ("all", device.facts.kind)
    return wish in f"{device.facts.vendor} {device.facts.name} | {device.driver} | {device.uid}".lower()


def require_devices(node: Node, language: Language, wishes: Sequence[str]) -> list[Device]:
    if chosen := choose_devices(node, language, wishes):
        return chosen
    devices = [device for device in node.devices if device.language == language]
    if usable := [f"{device.facts.name} ({device.facts.kind})" for device in devices if not device.fault]:
        raise InputError(f"--device {', '.join(wishes)}: no device matches. There is: {', '.join(usable)}")
    faults = "".join(f"\n  {device.facts.name} ({device.driver}): {device.fault}" for device in devices)
    if language == "c":
        raise TuneError(f"C kernels cannot be built here.{faults}\n{INSTALL_COMPILER}")
    raise TuneError(f"no OpenCL device works here.{faults}\n{INSTALL_POCL}")


def place(node: Node, devices: Sequence[Device], settings: Settings, job: str) -> list[Slot]:
    """Return a slot for each GPU and each set of cores, or as many for each device class as `--workers` says."""
    on_cores = [device.with_cores(settings.cores_per_worker) for device in devices if device.on_cores]
    gpus = len(devices) - len(on_cores)
    # Beside workers that measure on cores, a GPU gets one core. Otherwise the GPUs share them all, to compile on.
    host_cores = min(
        1 if on_cores else _MOST_HOST_CORES,
        max(0, node.cores - settings.cores_per_worker * bool(on_cores)) // max(1, gpus),
    )
    sets = (node.cores - gpus * host_cores) // settings.cores_per_worker
    if on_cores and not sets:
        raise InputError(f"--cores-per-worker {settings.cores_per_worker}: {node.name} has {node.cores} core(s) to use")
    classes: dict[str, list[Device]] = {}
    for device in [*on_cores, *(device for device in devices if not device.on_cores)]:
        classes.setdefault(device.device_class, []).append(device)
    work = 2**63 if settings.budget is None else settings.budget * len(settings.problems)
    slots: list[Slot] = []
    guests = itertools.count(1)
    for number, alike in enumerate(classes.values()):
        room = len(balance211(sets, len(on_cores), number)) if alike[0].on_cores else len(alike)
        if (settings.workers or 0) > MOST_WORKERS_PER_DEVICE * max(1, room):
            raise InputError(
                f"--workers {settings.workers}: the limit here is {MOST_WORKERS_PER_DEVICE * max(1, room)}"
            )
        for index in range(adjust_team(settings.workers or 0, work, max(1, room))):
            slot = Slot(f"{node.name}/{len(slots)}", job, node.id, tuple(alike))
            slots.append(replace(slot, host_cores=host_cores) if index < room else replace(slot, guest=next(guests)))
    return slots
