"""The transport of `--no-ray`: each worker is a thread here, with a child process of its own."""

import time
from collections.abc import Collection
from queue import SimpleQueue

from tunefleet.cluster.pool.demand import Demand
from tunefleet.cluster.pool.transport import News, probe_here
from tunefleet.devices.worker.messages import Message, WorkerSpec
from tunefleet.devices.worker.worker import Worker


class LocalTransport:
    def __init__(self, languages: Collection[str]) -> None:
        self.news = SimpleQueue[News]()
        self._workers: dict[str, Worker] = {}
        probe_here(languages, self.news)

    def start(self, spec: WorkerSpec) -> None:
        self._workers[spec.name] = Worker(spec, self.news.put)

    def post(self, worker: str, message: Message) -> None:
        self._workers[worker].post(message)

    def stop(self, worker: str) -> None:
        self._workers[worker].cancel()

    def ask(self, demand: Demand) -> None:
        """This machine is all there is."""

    def close(self) -> None:
        for worker in self._workers.values():
            worker.cancel()
        deadline = time.monotonic() + 2
        for worker in self._workers.values():
            worker.join(max(0.0, deadline - time.monotonic()))
