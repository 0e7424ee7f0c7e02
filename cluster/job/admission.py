"""Which nodes a job takes, what it says of the others, and how many more workers it asks for."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NoReturn

from tunefleet.cluster.pool.demand import Need, can_grow, needs_of
from tunefleet.cluster.pool.left_out import hidden_gpu, why_left_out
from tunefleet.cluster.pool.placement import plan_workers, require_devices, why_unmetered
from tunefleet.cluster.pool.pool import WorkerPool
from tunefleet.cluster.pool.transport import Unusable
from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.device import Node
from tunefleet.devices.worker.messages import WorkerSpec
from tunefleet.search.scheduling.study import Study

_MOST_NAMED = 5
_CONFIGS_PER_WORKER = 8
"""A node is slow to start, so a worker is worth asking for only if this many configs are left for it."""
_MOST_ASKED_FOR = 256


class Admission:
    def __init__(
        self,
        language: str,
        settings: Settings,
        job: str,
        is_stored: Callable[[str], bool],
        notice: Callable[[str], None],
    ) -> None:
        self._language = language
        self._settings = settings
        self._job = job
        self._is_stored = is_stored
        self._notice = notice
        self._needs = needs_of(language, settings)

    def admit_first(self, nodes: Sequence[Node], unusable: Sequence[Unusable]) -> None:
        """Refuse the job if it has nowhere to run, and no hope of a node that joins."""
        for node in nodes:
            if cause := self._hides_gpu(node):
                raise InputError(f"node {node.name} cannot be used as it is: {cause}")
        for left_out in unusable:
            self._notice(f"warning: {left_out}")
        if any(map(self._plan, nodes)):
            return
        if not nodes and not unusable:
            self._notice("no node of the cluster has CPUs or GPUs; asking for one, and waiting for it to join")
        elif self._may_get_another_sort(nodes):
            self._notice("no node of the cluster has what the job needs; asking for one, and waiting for it to join")
        else:
            self._refuse(nodes, unusable)

    def workers_for(self, node: Node) -> list[WorkerSpec]:
        """Plan a node's workers, and tell what is left out of it."""
        if cause := self._hides_gpu(node):
            self._notice(f"warning: node {node.name} is left out: {cause}")
            return []
        for sentence in [*self._why_left_out(node), *self._why_unmetered(node)]:
            self._notice(f"warning: {sentence}")
        return self._plan(node)

    def wanted(self, pool: WorkerPool, running: Sequence[Study]) -> dict[Need, int]:
        """Return how many more workers the job can use. Until a node has proved usable, that is one of each sort."""
        if not pool.devices:
            return dict.fromkeys(self._needs, 1)
        configs_left = Counter[str]()
        for study in running:
            configs_left[study.device_class] += study.configs_left
        wanted = Counter[Need]()
        for device_class, configs in configs_left.items():
            shortfall = pool.shortfall(device_class, self._team_for(configs))
            is_gpu = not pool.devices[device_class].on_cores
            needs = [need for need in self._needs if need.gpu == is_gpu]
            for need in needs:
                wanted[need] += math.ceil(shortfall / len(needs))
        return dict(+wanted)

    def _team_for(self, configs: int) -> int:
        """With no config left, the final still needs a worker."""
        team = min(_MOST_ASKED_FOR, configs // _CONFIGS_PER_WORKER)
        if self._settings.workers:
            team = min(self._settings.workers, configs)
        return max(1, team)

    def _plan(self, node: Node) -> list[WorkerSpec]:
        return plan_workers(node, self._language, self._settings, self._job, self._is_stored)

    def _why_left_out(self, node: Node) -> list[str]:
        return why_left_out(node, self._language, self._settings.devices, self._settings.cores_per_worker)

    def _why_unmetered(self, node: Node) -> list[str]:
        causes = why_unmetered(node, self._language, self._settings).items()
        sentences = [f"no energy can be measured of {each.facts.name} on {node.name}: {why}" for each, why in causes]
        return list(dict.fromkeys(sentences))

    def _hides_gpu(self, node: Node) -> str:
        gpu = hidden_gpu(node, self._language, self._settings.devices)
        if gpu is None:
            return ""
        return (
            f"Ray does not offer its GPU, {gpu.facts.name}. Start the node with --num-gpus, "
            "or give --device cpu to tune its CPU."
        )

    def _may_get_another_sort(self, nodes: Sequence[Node]) -> bool:
        if not any(map(can_grow, nodes)):
            return False
        return any(not any(map(need.is_met_by, nodes)) for need in self._needs)

    def _refuse(self, nodes: Sequence[Node], unusable: Sequence[Unusable]) -> NoReturn:
        causes = list(map(str, unusable))
        if not nodes:
            raise TuneError("\n".join(["no node of the cluster can be used.", *causes[:_MOST_NAMED]]))
        if self._settings.address:
            causes += [sentence for node in nodes for sentence in self._why_left_out(node)]
        if unmetered := [sentence for node in nodes for sentence in self._why_unmetered(node)]:
            lines = [*unmetered[:_MOST_NAMED], *causes[:_MOST_NAMED]]
            raise TuneError("\n".join(["the objective needs energy_j or power_w, and there is no meter.", *lines]))
        try:
            require_devices(nodes, self._language, self._settings.devices)
        except TuneError as error:
            raise type(error)("\n".join([str(error), *causes[:_MOST_NAMED]])) from None
        most = max(node.cores for node in nodes)
        too_few = f"--cores-per-worker {self._settings.cores_per_worker}: no node has more than {most} core(s) to use"
        raise InputError("\n".join([too_few, *causes[:_MOST_NAMED]]))
