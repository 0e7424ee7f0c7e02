"""Shows an autoscaler what a job can use, as tasks that wait for a new node. Only the helper process imports this.

Ray's `request_resources` is one value for the whole cluster, which each job would overwrite and a killed one would
leave standing. Waiting tasks add up, and end with their driver.
"""

import contextlib
from collections import defaultdict
from typing import Any

import ray

from tunefleet.cluster.pool.demand import Demand, Need
from tunefleet.cluster.ray.actor import scout
from tunefleet.cluster.ray.nodes import NODE_ID

_REMOTE_SCOUT: Any = ray.remote(scout)


class Scouts:
    """A scout ends as soon as a node has room for it, and no other takes its place until the job has counted that node.

    So a cluster does not go on growing by nodes that the job cannot use.
    """

    def __init__(self) -> None:
        self._counted_nodes = frozenset[str]()
        self._sent = defaultdict[Need, list[ray.ObjectRef[None]]](list)

    def ask(self, demand: Demand) -> None:
        if demand.counted_nodes != self._counted_nodes:
            self._counted_nodes = demand.counted_nodes
            for need in self._sent:
                self._recall(need, keep=0)
        for need in self._sent:
            self._recall(need, keep=demand.workers.get(need, 0))
        for need, count in demand.workers.items():
            with contextlib.suppress(ValueError):  # Ray refuses a label that no node can have.
                self._send(need, count)

    def _recall(self, need: Need, keep: int) -> None:
        while len(self._sent[need]) > keep:
            ray.cancel(self._sent[need].pop())

    def _send(self, need: Need, count: int) -> None:
        selector = dict(need.labels)
        if self._counted_nodes:
            selector.setdefault(NODE_ID, f"!in({','.join(sorted(self._counted_nodes))})")
        task = _REMOTE_SCOUT.options(
            num_cpus=need.cores, num_gpus=int(need.gpu), label_selector=selector, max_retries=0
        )
        while len(self._sent[need]) < count:
            self._sent[need].append(task.remote())
