"""Starts an actor for each worker, and passes messages both ways. Only the helper process imports this."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, RayError

from tunefleet.cluster.pool.demand import Demand
from tunefleet.cluster.pool.transport import Died, Gone, Surveyed
from tunefleet.cluster.ray.actor import LISTEN_S, WorkerActor
from tunefleet.cluster.ray.commands import Command, Connect, Post, PostShared, Share, Start, Stop
from tunefleet.cluster.ray.gpu_grants import Actor, GpuGrants
from tunefleet.cluster.ray.nodes import Tell, last_line, on_node, watch_nodes
from tunefleet.cluster.ray.scouts import Scouts
from tunefleet.cluster.ray.waits import read_waits
from tunefleet.core.errors import TuneError
from tunefleet.devices.worker.messages import Message, Release, Report, Retired, Supply, Waiting, WorkerSpec

_Inbox = asyncio.Queue[Message | ray.ObjectRef[Supply]]
"""What is still to be posted to an actor. Ray hands it a shared supply in place of the reference."""
_REMOTE_WORKER: Any = ray.remote(WorkerActor)


@dataclass(frozen=True)
class _Attendance:
    """The task that looks after one worker's actor. Cancelling it ends the actor."""

    task: asyncio.Task[None]
    inbox: _Inbox


class Relay:
    def __init__(self, tell: Tell, connect: Connect) -> None:
        self._tell = tell
        self._languages = connect.languages
        self._for_energy = connect.for_energy
        self._on_cluster = bool(connect.address)
        self._waits = read_waits()
        self._workers: dict[str, _Attendance] = {}
        self._shared: dict[str, ray.ObjectRef[Supply]] = {}
        self._scouts = Scouts()
        start_with_gpu = partial(self._start_actor, gpus=1)
        self._grants_by_node = defaultdict[str, GpuGrants](lambda: GpuGrants(start_with_gpu))

    async def serve(self, commands: SimpleQueue[Command]) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._on_cluster:
                tasks.create_task(watch_nodes(self._languages, self._for_energy, self._tell))
            else:
                self._tell([Surveyed()])
            while True:
                match await _next_command(commands):
                    case Start(spec):
                        inbox = _Inbox()
                        self._workers[spec.name] = _Attendance(tasks.create_task(self._attend(spec, inbox)), inbox)
                    case Post(worker, message):
                        self._workers[worker].inbox.put_nowait(message)
                        if isinstance(message, Release):
                            self._shared.pop(message.study, None)
                    case Share(supply):
                        self._shared[supply.study] = await asyncio.to_thread(ray.put, supply)
                    case PostShared(worker, study):
                        self._workers[worker].inbox.put_nowait(self._shared[study])
                    case Stop(worker):
                        self._workers.pop(worker).task.cancel()
                    case Demand() as demand:
                        self._scouts.ask(demand)

    async def _attend(self, spec: WorkerSpec, inbox: _Inbox) -> None:
        """Run a worker until it is stopped, or tell how it ended."""
        try:
            await self._run_actor(spec, inbox)
        except* ActorUnschedulableError:
            self._tell([Gone(spec.node)])
        except* TuneError as errors:
            self._tell([Retired(spec.name, str(errors.exceptions[0]))])
        except* (RayError, TimeoutError) as errors:
            self._tell([self._death(spec.name, errors.exceptions[0])])

    def _death(self, worker: str, error: BaseException) -> Died:
        if isinstance(error, TimeoutError):
            return Died(worker, f"it did not answer for {self._waits.actor_silence_s:g} s", silent=True)
        return Died(worker, last_line(error))

    async def _run_actor(self, spec: WorkerSpec, inbox: _Inbox) -> None:
        actor = None
        slow_start = asyncio.get_running_loop().call_later(self._waits.usual_start_s, self._tell_of_waiting, spec.name)
        needs_own_gpu = not spec.guest and not spec.devices[0].on_cores
        try:
            if self._on_cluster and needs_own_gpu:
                grant = await self._grants_by_node[spec.node].obtain(spec)
                actor = grant.actor
                spec = replace(spec, devices=(grant.device,))
            else:
                actor = self._start_actor(spec)
            await actor.begin.remote(spec, self._on_cluster)
            slow_start.cancel()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_post_messages(actor, inbox))
                tasks.create_task(self._pass_on_reports(actor))
        finally:
            slow_start.cancel()
            if actor:
                ray.kill(actor)

    def _tell_of_waiting(self, worker: str) -> None:
        """On a cluster, an actor that is slow to start is waiting for what Ray has given to others."""
        if self._on_cluster:
            self._tell([Waiting(worker)])

    def _start_actor(self, spec: WorkerSpec, gpus: int = 0) -> Actor:
        """On a cluster, Ray's CPUs keep its other users away. Locks and affinity decide the cores."""
        options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": 2}  # One call posts while another listens.
        if self._on_cluster:
            options |= {"num_gpus": gpus, **on_node(spec.node)}
            device = spec.devices[0]
            if device.on_cores and not spec.guest:
                options["num_cpus"] = device.facts.compute_units
        actor: Actor = _REMOTE_WORKER.options(**options).remote()
        return actor

    async def _pass_on_reports(self, actor: Actor) -> None:
        while True:
            reports = await _answer(actor.listen.remote(), LISTEN_S + self._waits.actor_silence_s)
            if reports:
                self._tell([*reports])


async def _next_command(commands: SimpleQueue[Command]) -> Command:
    if commands.empty():
        return await asyncio.to_thread(commands.get)
    return commands.get_nowait()


async def _post_messages(actor: Actor, inbox: _Inbox) -> None:
    """One call at a time keeps the messages in order."""
    while True:
        messages = [await inbox.get()]
        while not inbox.empty():
            messages.append(inbox.get_nowait())
        await actor.post.remote(*messages)


async def _answer(call: Awaitable[list[Report]], limit_s: float) -> list[Report]:
    """Wait for a call in short steps, so that time in which this process itself stood still does not count."""
    answer = asyncio.ensure_future(call)
    for _ in range(round(limit_s / LISTEN_S)):
        await asyncio.wait([answer], timeout=LISTEN_S)
        if answer.done():
            return answer.result()
    raise TimeoutError
