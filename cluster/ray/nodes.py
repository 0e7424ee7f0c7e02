"""Watches a cluster's nodes, and probes each one that comes. Only the helper process imports this."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import RayError

from tunefleet.cluster.pool.transport import Gone, News, Surveyed, Unusable
from tunefleet.cluster.ray.actor import probe_node
from tunefleet.devices.device import Node

_LOOK_EVERY_S = 1.0
_FIRST_NODE_S, _STRAGGLERS_S = 120.0, 15.0
_ATTEMPTS = 3


def on_node(node_id: str) -> dict[str, Any]:
    return {"label_selector": {"ray.io/node-id": node_id}}


def last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1][:300]


async def watch_nodes(languages: Collection[str], tell: Callable[[list[News]], None]) -> None:
    """It tells at every look, even of nothing, so that silence means that the head is lost."""
    probes: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as tasks:
        first = True
        while True:
            listed = await asyncio.to_thread(ray.nodes)
            alive = {
                each["NodeID"]: each for each in listed if each["Alive"] and each["Resources"].keys() & {"CPU", "GPU"}
            }
            gone = probes.keys() - alive.keys()
            for node_id in gone:
                probes.pop(node_id).cancel()
            tell([Gone(node_id) for node_id in gone])
            for node_id in alive.keys() - probes.keys():
                probes[node_id] = tasks.create_task(_probe(alive[node_id], languages, tell))
            if first:
                first, _ = False, tasks.create_task(_end_survey(list(probes.values()), tell))
            await asyncio.sleep(_LOOK_EVERY_S + len(listed) / 100)


async def _end_survey(probes: list[asyncio.Task[None]], tell: Callable[[list[News]], None]) -> None:
    """A node that is much slower than the first joins the job later."""
    if probes:
        await asyncio.wait(probes, timeout=_FIRST_NODE_S, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(probes, timeout=_STRAGGLERS_S)
    tell([Surveyed()])


async def _probe(listed: dict[str, Any], languages: Collection[str], tell: Callable[[list[News]], None]) -> None:
    name = f"{listed['NodeManagerHostname']}-{listed['NodeID'][:6]}"
    task: Any = ray.remote(probe_node).options(num_cpus=0, max_retries=0, **on_node(listed["NodeID"]))
    for _ in range(_ATTEMPTS):
        try:
            found = await task.remote(version("tunefleet"), languages)
            break
        except RayError as error:
            found = last_line(error)
    tell([_as_ray_offers(found, name, listed) if isinstance(found, Node) else Unusable(name, found)])


def _as_ray_offers(node: Node, name: str, listed: dict[str, Any]) -> Node:
    """A job takes no more cores and GPUs than the node was started with."""
    cores, gpus = (int(listed["Resources"].get(each, 0)) for each in ("CPU", "GPU"))
    # Ray counts one vendor's GPUs, and a built-in Intel GPU is not among them if there is another.
    found = (device for device in node.devices if not device.on_cores)
    withheld = sorted(
        found, key=lambda each: [name not in each.facts.vendor for name in ("NVIDIA", "Advanced", "AMD")]
    )[gpus:]
    fault = "Ray does not offer this GPU; see --num-gpus of `ray start`"
    devices = tuple(replace(each, fault=fault) if each in withheld else each for each in node.devices)
    return Node(listed["NodeID"], name, node.host, min(node.cores, cores), devices, dict(listed.get("Labels", {})))
