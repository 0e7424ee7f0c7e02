"""Watches a cluster's nodes, and probes each one that comes. Only the helper process imports this."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import RayError

from tunefleet.cluster.pool.demand import runs_on_gpus
from tunefleet.cluster.pool.left_out import NOT_OFFERED
from tunefleet.cluster.pool.transport import Gone, News, Surveyed, Unusable
from tunefleet.cluster.ray.actor import probe_node
from tunefleet.devices.device import Device, Node, no_driver
from tunefleet.workloads.languages import find_language

Tell = Callable[[list[News]], None]

NODE_ID = "ray.io/node-id"
_LOOK_EVERY_S = 1.0
_LOOK_PER_NODE_S = 0.01
_FIRST_NODE_S = 120.0
_STRAGGLERS_S = 15.0
_PROBE_ATTEMPTS = 3
_VENDORS_THAT_RAY_PREFERS = ("NVIDIA", "Advanced", "AMD")


@dataclass(frozen=True)
class _Offer:
    """What Ray says that a node has."""

    node_id: str
    name: str
    cores: int
    gpus: int
    labels: dict[str, str]


def on_node(node_id: str) -> dict[str, Any]:
    """Return the options that place a task or an actor on one node."""
    return {"label_selector": {NODE_ID: node_id}}


def last_line(error: BaseException) -> str:
    text = str(error).strip() or type(error).__name__
    return text.splitlines()[-1][:300]


async def watch_nodes(languages: Collection[str], for_energy: bool, tell: Tell) -> None:
    """It tells at every look, even of nothing, so that silence means that the head is lost."""
    probes: dict[str, asyncio.Task[None]] = {}
    survey = None
    async with asyncio.TaskGroup() as tasks:
        while True:
            listed = await asyncio.to_thread(ray.nodes)
            offers = {entry["NodeID"]: _offer(entry) for entry in listed if _can_work(entry)}
            gone = probes.keys() - offers.keys()
            for node_id in gone:
                probes.pop(node_id).cancel()
            tell([Gone(node_id) for node_id in gone])
            for node_id in offers.keys() - probes.keys():
                probes[node_id] = tasks.create_task(_probe(offers[node_id], languages, for_energy, tell))
            if survey is None:
                survey = tasks.create_task(_end_survey(list(probes.values()), tell))
            await asyncio.sleep(_LOOK_EVERY_S + _LOOK_PER_NODE_S * len(listed))


def _can_work(entry: dict[str, Any]) -> bool:
    if not entry["Alive"]:
        return False
    return "CPU" in entry["Resources"] or "GPU" in entry["Resources"]


def _offer(entry: dict[str, Any]) -> _Offer:
    """Read an entry of `ray.nodes()`."""
    return _Offer(
        node_id=entry["NodeID"],
        name=f"{entry['NodeManagerHostname']}-{entry['NodeID'][:6]}",
        cores=int(entry["Resources"].get("CPU", 0)),
        gpus=int(entry["Resources"].get("GPU", 0)),
        labels=dict(entry.get("Labels", {})),
    )


async def _end_survey(probes: list[asyncio.Task[None]], tell: Tell) -> None:
    """A node that is much slower than the first joins the job later."""
    if probes:
        await asyncio.wait(probes, timeout=_FIRST_NODE_S, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(probes, timeout=_STRAGGLERS_S)
    tell([Surveyed()])


async def _probe(offer: _Offer, languages: Collection[str], for_energy: bool, tell: Tell) -> None:
    task: Any = ray.remote(probe_node).options(num_cpus=0, max_retries=0, **on_node(offer.node_id))
    for _ in range(_PROBE_ATTEMPTS):
        try:
            found = await task.remote(version("tunefleet"), languages, for_energy)
            break
        except RayError as error:
            found = last_line(error)
    if isinstance(found, Node):
        tell([_as_offered(found, offer, languages)])
    else:
        tell([Unusable(offer.name, found, offer.node_id)])


def _as_offered(node: Node, offer: _Offer, languages: Collection[str]) -> Node:
    """A job takes no more cores and GPUs than the node was started with."""
    gpus = [device for device in node.devices if not device.on_cores]
    uids = list(dict.fromkeys(gpu.uid for gpu in sorted(gpus, key=_vendor_rank)))  # Several languages may list one.
    withheld = [gpu for gpu in gpus if gpu.uid in uids[offer.gpus :]]
    devices = []
    for device in node.devices:
        if device in withheld and not device.fault:
            device = replace(device, fault=NOT_OFFERED)
        devices.append(device)
    if offer.gpus and not gpus:
        devices += [_unlisted_gpu(language) for language in languages if runs_on_gpus(language)]
    cores = min(node.cores, offer.cores)
    return replace(node, id=offer.node_id, name=offer.name, cores=cores, devices=tuple(devices), labels=offer.labels)


def _unlisted_gpu(language: str) -> Device:
    wanted = find_language(language)
    device = no_driver(wanted, f"Ray offers it, but no {wanted.title} driver lists it")
    return replace(device, facts=replace(device.facts, kind="gpu", name="GPU"))


def _vendor_rank(gpu: Device) -> list[bool]:
    """Ray counts one vendor's GPUs, and a built-in Intel GPU is not among them if there is another."""
    return [vendor not in gpu.facts.vendor for vendor in _VENDORS_THAT_RAY_PREFERS]
