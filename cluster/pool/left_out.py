"""Says which nodes and GPUs a job cannot use, and why. What `--device` passes over needs no word."""

from collections.abc import Sequence
from dataclasses import replace

from tunefleet.cluster.pool.placement import choose_devices
from tunefleet.devices.device import Device, Node, no_driver
from tunefleet.workloads.languages import all_languages, find_language

NOT_OFFERED = "Ray does not offer this GPU; see --num-gpus of `ray start`"


def why_left_out(node: Node, language: str, wishes: Sequence[str], cores_per_worker: int = 1) -> list[str]:
    """Return a sentence for the node if it gets no worker, or else one for each part of it that gets none."""
    chosen = choose_devices(node, language, wishes)
    too_small = [device for device in chosen if device.on_cores and node.cores < cores_per_worker]
    causes = [(device, device.fault) for device in _broken(node, language, wishes, chosen)]
    for device in too_small:
        causes.append((device, f"the node has {node.cores} core(s) to use, and a worker takes {cores_per_worker}"))
    if len(chosen) > len(too_small):
        sentences = [f"{device.facts.name} on node {node.name} is left out: {cause}" for device, cause in causes]
        return list(dict.fromkeys(sentences))
    parts = [f"{device.facts.name}: {cause}" for device, cause in causes]
    if not parts and not wishes:
        parts.append(f"it has no {find_language(language).title} device")
    if not parts:
        return []
    return [f"node {node.name} is left out: {'; '.join(dict.fromkeys(parts))}"]


def why_left_out_by_language(nodes: Sequence[Node]) -> list[str]:
    """Return what jobs would say of these nodes, in the languages that come installed or work on one of them."""
    working = {device.language for node in nodes for device in node.devices if not device.fault}
    sentences = []
    for language in all_languages():
        if language.comes_installed or language.name in working:
            for node in nodes:
                sentences += [f"for {language.title}, {each}" for each in why_left_out(node, language.name, ["all"])]
    return sentences


def hidden_gpu(node: Node, language: str, wishes: Sequence[str]) -> Device | None:
    """Return a GPU in whose place the node's CPU would be tuned, only because Ray does not offer it."""
    if find_language(language).gpu_is_optional:
        return None
    if wishes or not any(device.on_cores for device in choose_devices(node, language, wishes)):
        return None
    withheld = [device for device in node.devices if device.language == language and device.fault == NOT_OFFERED]
    return next(iter(withheld), None)


def _broken(node: Node, language: str, wishes: Sequence[str], chosen: list[Device]) -> list[Device]:
    """Return the devices that would have been chosen if they worked, unless another driver serves for them."""
    served = {device.uid for device in chosen}
    has_cpu = any(device.on_cores for device in chosen)
    has_gpu = any(not device.on_cores for device in chosen)
    broken = []
    for device in node.devices:
        if device.language != language or not device.fault or device.uid in served:
            continue
        if device.on_cores and has_cpu:
            continue
        if device.on_cores and has_gpu and not wishes:
            continue
        if _is_wished(node, device, wishes):
            broken.append(device)
    return broken


def _is_wished(node: Node, device: Device, wishes: Sequence[str]) -> bool:
    if device.driver == no_driver(find_language(device.language), "").driver:
        wishes = [_known_parts(wish, device) for wish in wishes]
    mended = replace(device, fault="")
    return bool(choose_devices(replace(node, devices=(mended,)), device.language, wishes))


def _known_parts(wish: str, unlisted: Device) -> str:
    """What no driver lists may have any name, and be of any kind unless it is known as a GPU."""
    parts = [part.strip() for part in wish.lower().split(",")]
    known = [part for part in parts if "=" in part]
    if "cpu" in parts and not unlisted.on_cores:
        known.append("cpu")
    return ",".join(known)
