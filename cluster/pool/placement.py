"""Chooses the devices that a job uses, and the workers to start on them."""

from collections.abc import Callable, Sequence

from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.device import Device, Node
from tunefleet.devices.worker.messages import WorkerSpec
from tunefleet.devices.worker.probe import NO_EXEC
from tunefleet.search.scheduling.balance import balance211
from tunefleet.workloads.languages import find_language

_MOST_HOST_CORES = 32


def choose_devices(node: Node, language: str, wishes: Sequence[str]) -> list[Device]:
    """Return the node's devices that a wish matches. With no wishes: its GPUs, or else its CPU.

    A wish's parts, between commas, must all hold. A part is a kind, a piece of a name, or a node's KEY=VALUE label.
    """
    usable = [device for device in node.devices if device.language == language and not device.fault]
    labels = {f"{key}={value}".lower() for key, value in {**node.labels, "node": node.name}.items()}
    chosen: list[Device] = []
    for wish in wishes or [""]:
        parts = {part.strip() for part in wish.lower().split(",")} - labels - {""}
        if not parts and find_language(language).gpu_is_optional:
            parts = {"cpu"}
        matches = _matching(usable, parts)
        chosen += [device for device in matches if not device.spare] or matches
    return list(dict.fromkeys(chosen))


def _matching(devices: list[Device], parts: set[str]) -> list[Device]:
    if parts:
        return [device for device in devices if all(_matches(device, part) for part in parts)]
    for kind in ("gpu", "cpu", "other"):
        if of_kind := [device for device in devices if device.facts.kind == kind]:
            return of_kind
    return []


def _matches(device: Device, wish: str) -> bool:
    if wish in ("all", "cpu", "gpu", "other"):
        return wish in ("all", device.facts.kind)
    names = [f"{device.facts.vendor} {device.facts.name}", device.driver, device.uid, device.alias]
    return wish in " | ".join(names).lower()


def require_devices(nodes: Sequence[Node], language: str, wishes: Sequence[str]) -> list[Device]:
    chosen = [device for node in nodes for device in choose_devices(node, language, wishes)]
    if chosen:
        return chosen
    devices = [device for node in nodes for device in node.devices if device.language == language]
    usable = [f"{device.facts.name} ({device.facts.kind})" for device in devices if not device.fault]
    faults = "".join(dict.fromkeys(_fault_line(device) for device in devices if device.fault))
    is_here = nodes[0].id == "local"
    if usable:
        labels = {f"{key}={value}" for node in nodes for key, value in node.labels.items() if "node-id" not in key}
        there = ", ".join([*dict.fromkeys(usable), *sorted(labels)[:20]])
        if faults and is_here:  # A cluster's are named node by node.
            there += f"\nThese do not work:{faults}"
        raise InputError(f"--device {', '.join(wishes)}: no device matches. There is: {there}")
    where = "here" if is_here else "on any node"
    if NO_EXEC in faults:
        raise TuneError(f"no kernel can run {where}.{faults}")
    wanted = find_language(language)
    raise TuneError(f"no {wanted.title} device works {where}.{faults}\n{wanted.install_hint}")


def _fault_line(device: Device) -> str:
    return f"\n  {device.facts.name} ({device.driver}): {device.fault}"


def why_unmetered(node: Node, language: str, settings: Settings) -> dict[Device, str]:
    """Return the chosen devices on which a job that needs energy cannot measure it, each with the cause."""
    if not node.sockets:
        return {}
    chosen = choose_devices(node, language, settings.devices)
    causes = {device: node.unmetered[device.uid] for device in chosen if device.uid in node.unmetered}
    metered = [device for device in chosen if device not in causes]
    cores = settings.cores_per_worker
    for device in [device for device in metered if device.on_cores]:
        if not all(other.on_cores for other in metered):
            causes[device] = "the GPUs' workers would be billed to it. Tune it apart, with --device cpu."
        elif cores > max(node.sockets):
            causes[device] = f"a worker keeps to one socket, and none has the {cores} cores of --cores-per-worker"
    return causes


def plan_workers(
    node: Node, language: str, settings: Settings, job: str, is_stored: Callable[[str], bool] = lambda _: False
) -> list[WorkerSpec]:
    """Return a spec for each of the node's chosen GPUs and sets of cores.

    If its cores are too few for all the device classes on them, the workers of some wait until others are done.
    """
    unmetered = why_unmetered(node, language, settings)
    chosen = [device for device in choose_devices(node, language, settings.devices) if device not in unmetered]
    devices = [device.as_stored(is_stored) for device in chosen]
    cores = settings.cores_per_worker
    on_cores = [device.with_cores(cores) for device in devices if device.on_cores and node.cores >= cores]
    gpus = [device for device in devices if not device.on_cores]
    # Beside workers that measure on cores, a GPU gets one core. Otherwise the GPUs share them all, to compile on.
    if on_cores:
        host_cores = min(1, (node.cores - cores) // max(1, len(gpus)))
    else:
        host_cores = min(_MOST_HOST_CORES, node.cores // max(1, len(gpus)))
    core_sets = (node.cores - len(gpus) * host_cores) // cores
    if node.sockets:
        core_sets = min(core_sets, sum(count >= cores for count in node.sockets))
    # Each worker takes whichever of its alike devices is free.
    alike_devices: list[tuple[Device, ...]] = []
    for gpu in gpus:
        alike_devices.append(tuple(other for other in gpus if other.device_class == gpu.device_class))
    for number, device in enumerate(on_cores):
        share = len(balance211(core_sets, len(on_cores), number))
        alike_devices += [(device,)] * max(1, share)
    return [
        WorkerSpec(f"{node.name}/{number}", job, node.id, alike, host_cores=host_cores, is_metered=bool(node.sockets))
        for number, alike in enumerate(alike_devices)
    ]
