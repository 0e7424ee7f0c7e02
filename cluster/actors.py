"""Ray itself: starting it, and one actor for each worker. Only Ray's own processes import this."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray.exceptions import RayError

from tunefleet.cluster.transport import Died, News
from tunefleet.devices.worker import Message, Report, Slot, Worker

_LISTEN_S = 2.0


def start_private_ray(folder: Path) -> None:
    from ray._private.node import Node

    # A private Ray needs no dashboard, autoscaler or log forwarding. Each is a Python process that takes a second of
    # CPU time to start, and `ray.init` has no switch for them. This is why Ray's version is pinned.
    for needless in ("start_api_server", "start_monitor", "start_log_monitor"):
        setattr(Node, needless, lambda *_, **__: None)
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        resources={"TPU": 0},
        num_cpus=min(2, len(os.sched_getaffinity(0))),
        num_gpus=0,
        _temp_dir=str(folder),
    )


class WorkerActor:
    def __init__(self, slot: Slot) -> None:
        if home := os.environ.get("TUNE_USER_HOME"):
            os.environ["HOME"] = home
        self._reports = SimpleQueue[Report]()
        self._worker = Worker(slot, self._reports.put, owns_process=True)

    def post(self, messages: list[Message]) -> None:
        for message in messages:
            self._worker.post(message)

    def listen(self) -> list[Report]:
        reports = []
        with contextlib.suppress(Empty):
            reports.append(self._reports.get(timeout=_LISTEN_S))
            while True:
                reports.append(self._reports.get_nowait())
        return reports


def relay(commands: SimpleQueue[Any], tell: Callable[[list[News]], None]) -> None:
    """Start an actor for each slot that comes, pass it its messages, and pass on its reports."""

    async def serve() -> None:
        inboxes: dict[str, asyncio.Queue[Message]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                command = await asyncio.to_thread(commands.get)
                if isinstance(command, Slot):
                    inboxes[command.name] = asyncio.Queue()
                    tasks.create_task(_attend(command, inboxes[command.name], tell))
                else:
                    inboxes[command[0]].put_nowait(command[1])

    asyncio.new_event_loop().run_until_complete(serve())


async def _attend(slot: Slot, inbox: asyncio.Queue[Message], tell: Callable[[list[News]], None]) -> None:
    # Ray's CPUs are only bookkeeping: the worker's own lock and affinity decide what it gets.
    actor: Any = ray.remote(WorkerActor).options(num_cpus=0, max_concurrency=2).remote(slot)

    async def post() -> None:
        while True:  # One call at a time keeps the messages in order.
            await actor.post.remote([await inbox.get(), *(inbox.get_nowait() for _ in range(inbox.qsize()))])

    async def listen() -> None:
        while True:
            if reports := await actor.listen.remote():
                tell(reports)

    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(post())
            tasks.create_task(listen())
    except* RayError as errors:
        ray.kill(actor)
        tell([Died(slot.name, str(errors.exceptions[0]).strip().splitlines()[-1][:300])])
