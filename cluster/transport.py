"""How workers are started and reached, and the plainest way: threads here, each with a child process."""

import time
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol

from tunefleet.devices.worker import Message, Report, Slot, Worker


@dataclass(frozen=True)
class Died:
    """A worker's process is gone."""

    worker: str
    reason: str


@dataclass(frozen=True)
class Broken:
    """The transport as a whole has failed."""

    reason: str


News = Report | Died | Broken


class Transport(Protocol):
    """No method waits for a worker."""

    news: SimpleQueue[News]

    def start(self, slot: Slot) -> None: ...

    def post(self, worker: str, message: Message) -> None: ...

    def close(self) -> None:
        """End every process that the transport started."""


class LocalTransport:
    def __init__(self) -> None:
        self.news = SimpleQueue[News]()
        self._workers: dict[str, Worker] = {}

    def start(self, slot: Slot) -> None:
        self._workers[slot.name] = Worker(slot, self.news.put)

    def post(self, worker: str, message: Message) -> None:
        self._workers[worker].post(message)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.cancel()
        deadline = time.monotonic() + 2
        for worker in self._workers.values():
            worker.join(max(0.0, deadline - time.monotonic()))
