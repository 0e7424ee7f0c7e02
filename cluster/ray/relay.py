"""Starts an actor for each worker, and passes messages both ways. Only the helper process imports this."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, RayError

from tunefleet.cluster.pool.transport import Died, Gone, News
from tunefleet.cluster.ray.actor import LISTEN_S, WorkerActor
from tunefleet.cluster.ray.nodes import last_line, on_node, watch_nodes
from tunefleet.core.errors import TuneError
from tunefleet.devices.worker.messages import Release, Retired, Supply, Waiting, WorkerSpec

SILENCE_S = 10.0
_USUAL_START_S = 15.0
_KEPT_S, _UNKNOWN_GRANTS = (8, 16), 8
_Actor: Any = ray.remote(WorkerActor)


class Relay:
    """`languages` are those to probe a joined cluster for, and None on a private Ray.

    A command is a spec to start, a supply to keep in Ray's object store, or a worker's name with a message, with
    the study of a kept supply, or with None to stop it.
    """

    def __init__(self, tell: Callable[[list[News]], None], languages: Collection[str] | None) -> None:
        self._tell, self._languages = tell, languages
        self._workers: dict[str, tuple[asyncio.Task[None], asyncio.Queue[Any]]] = {}
        self._supplies: dict[str, Any] = {}
        self._granted: dict[str, dict[str | None, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._seekers: dict[str, int] = defaultdict(int)

    async def serve(self, commands: SimpleQueue[Any]) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._languages is not None:
                tasks.create_task(watch_nodes(self._languages, self._tell))
            while True:
                match command := commands.get_nowait() if commands.qsize() else await asyncio.to_thread(commands.get):
                    case WorkerSpec():
                        inbox = asyncio.Queue[Any]()
                        self._workers[command.name] = tasks.create_task(self._attend(command, inbox)), inbox
                    case Supply():
                        self._supplies[command.study] = await asyncio.to_thread(ray.put, command)
                    case (worker, None):
                        self._workers.pop(worker)[0].cancel()
                    case (worker, str(study)):
                        self._workers[worker][1].put_nowait(self._supplies[study])
                    case (worker, message):
                        self._workers[worker][1].put_nowait(message)
                        if isinstance(message, Release):
                            self._supplies.pop(message.study, None)

    async def _attend(self, spec: WorkerSpec, inbox: asyncio.Queue[Any]) -> None:
        is_remote, actor = self._languages is not None, None

        async def post(actor: Any) -> None:
            while True:  # One call at a time keeps the messages in order.
                await actor.post.remote(await inbox.get(), *(inbox.get_nowait() for _ in range(inbox.qsize())))

        async def listen(actor: Any) -> None:
            while True:
                if reports := await _answer(actor.listen.remote(), LISTEN_S + SILENCE_S):
                    self._tell(reports)

        waiting = asyncio.get_running_loop().call_later(
            _USUAL_START_S, lambda: self._tell([Waiting(spec.name)] if is_remote else [])
        )
        try:
            if is_remote and not spec.guest and not spec.devices[0].on_cores:
                actor, spec = await self._with_gpu(spec)
            else:
                actor = self._start(spec)
            await actor.begin.remote(spec, is_remote)
            waiting.cancel()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(post(actor))
                tasks.create_task(listen(actor))
        except* ActorUnschedulableError:
            self._tell([Gone(spec.node)])
        except* TuneError as errors:
            self._tell([Retired(spec.name, str(errors.exceptions[0]))])
        except* (RayError, TimeoutError) as faults:
            error = faults.exceptions[0]
            silent = isinstance(error, TimeoutError)
            reason = f"it did not answer for {SILENCE_S:g} s" if silent else last_line(error)
            self._tell([Died(spec.name, reason, silent)])
        finally:
            waiting.cancel()
            if actor:
                ray.kill(actor)

    def _start(self, spec: WorkerSpec, gpus: int = 0) -> Any:
        """On a cluster, Ray's CPUs keep its other users away. Locks and affinity decide the cores."""
        if self._languages is None:
            return _Actor.options(num_cpus=0, max_concurrency=2).remote()
        device = spec.devices[0]
        cpus = device.facts.compute_units if device.on_cores and not spec.guest else 0
        return _Actor.options(num_cpus=cpus, num_gpus=gpus, max_concurrency=2, **on_node(spec.node)).remote()

    async def _with_gpu(self, spec: WorkerSpec) -> tuple[Any, WorkerSpec]:
        """Return an actor to which Ray has granted one of the spec's GPUs, and the spec with that GPU alone.

        Ray grants any of a node's GPUs. An actor with another one is kept for the slots that want it, and so that Ray
        does not grant that one again. It is let go after a while, since another job may be waiting for it.
        """
        granted, asking, unknown = self._granted[spec.node], None, 0
        self._seekers[spec.node] += 1
        try:
            while True:
                for device in spec.devices:
                    if granted[device.uid]:
                        return granted[device.uid].pop(), replace(spec, devices=(device,))
                if asking is None:
                    actor = self._start(spec, gpus=1)
                    asking = asyncio.ensure_future(actor.gpu.remote(spec.devices[0].language))
                if (await asyncio.wait([asking], timeout=0.2))[0]:
                    uid, asking = asking.result(), None
                    granted[uid].append(actor)
                    asyncio.get_running_loop().call_later(random.uniform(*_KEPT_S), _let_go, granted[uid], actor)
                    if (unknown := unknown + (uid is None)) == _UNKNOWN_GRANTS:
                        raise TuneError(
                            "the GPUs that Ray grants on its node are not among those that the kernel's driver lists"
                        )
        finally:
            self._seekers[spec.node] -= 1
            unwanted = [actor] if asking else []
            for kept in granted.values() if not self._seekers[spec.node] else ():
                unwanted += [kept.pop() for _ in list(kept)]
            for each in unwanted:
                ray.kill(each)


def _let_go(kept: list[Any], actor: Any) -> None:
    if actor in kept:
        kept.remove(actor)
        ray.kill(actor)


async def _answer(call: Any, limit_s: float) -> Any:
    """Wait for a call. Time in which this process itself stood still does not count."""
    answer = asyncio.ensure_future(call)
    for _ in range(round(limit_s / LISTEN_S)):
        if (await asyncio.wait([answer], timeout=LISTEN_S))[0]:
            return answer.result()
    raise TimeoutError
