"""Gets from Ray an actor with a GPU that a worker wants. Only the helper process imports this."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import ray
from ray.actor import ActorHandle

from tunefleet.cluster.ray.actor import WorkerActor
from tunefleet.core.errors import TuneError
from tunefleet.devices.device import Device
from tunefleet.devices.worker.messages import WorkerSpec

Actor = ActorHandle[WorkerActor]

_LOOK_EVERY_S = 0.2
_SPARE_KEPT_S = 8
_MOST_UNKNOWN_GRANTS = 8


@dataclass(frozen=True)
class Grant:
    actor: Actor
    device: Device


@dataclass(frozen=True)
class _Request:
    """A new actor, and its answer to which GPU it has. The answer comes once Ray has a GPU to give."""

    actor: Actor
    uid: asyncio.Future[str | None]


class GpuGrants:
    """The GPUs of one node.

    Ray grants any of them. An actor with a GPU that its worker does not want is kept as a spare, for the workers that
    do, and so that Ray does not grant that GPU again. It is let go after a while, since another job may be waiting.
    """

    def __init__(self, start_actor: Callable[[WorkerSpec], Actor]) -> None:
        self._start_actor = start_actor
        self._spares = defaultdict[str | None, list[Actor]](list)
        self._seekers = 0

    async def obtain(self, spec: WorkerSpec) -> Grant:
        """Wait until an actor has one of the spec's devices."""
        request = None
        unknown_grants = 0
        self._seekers += 1
        try:
            while True:
                if grant := self._take_spare(spec):
                    return grant
                if request is None:
                    request = self._request(spec)
                # Meanwhile another worker's request may bring the GPU that this one wants.
                await asyncio.wait([request.uid], timeout=_LOOK_EVERY_S)
                if not request.uid.done():
                    continue
                uid = request.uid.result()
                self._keep_spare(uid, request.actor)
                request = None
                if uid is None:
                    unknown_grants += 1
                if unknown_grants == _MOST_UNKNOWN_GRANTS:
                    raise TuneError(
                        "the GPUs that Ray grants on its node are not among those that the kernel's driver lists"
                    )
        finally:
            self._seekers -= 1
            if request:
                ray.kill(request.actor)
            if not self._seekers:
                self._let_all_go()

    def _request(self, spec: WorkerSpec) -> _Request:
        actor = self._start_actor(spec)
        return _Request(actor, asyncio.ensure_future(actor.gpu.remote(spec.devices[0].language)))

    def _take_spare(self, spec: WorkerSpec) -> Grant | None:
        for device in spec.devices:
            if self._spares[device.uid]:
                return Grant(self._spares[device.uid].pop(), device)
        return None

    def _keep_spare(self, uid: str | None, actor: Actor) -> None:
        self._spares[uid].append(actor)
        # The time varies, so that two jobs that each hold what the other wants do not let go and ask again in step.
        kept_s = random.uniform(_SPARE_KEPT_S, 2 * _SPARE_KEPT_S)
        asyncio.get_running_loop().call_later(kept_s, self._let_go, uid, actor)

    def _let_go(self, uid: str | None, actor: Actor) -> None:
        if actor in self._spares[uid]:
            self._spares[uid].remove(actor)
            ray.kill(actor)

    def _let_all_go(self) -> None:
        for actors in self._spares.values():
            for actor in actors:
                ray.kill(actor)
        self._spares.clear()
