"""The transport for this machine alone: each worker is a thread here, with a child process of its own."""

import threading
import time
from concurrent.futures import Future
from queue import SimpleQueue

from tunefleet.cluster.pool.demand import Demand
from tunefleet.cluster.pool.transport import Broken, News, Surveyed
from tunefleet.core.errors import TuneError
from tunefleet.devices.worker.child_process import ChildProcess
from tunefleet.devices.worker.messages import Message, WorkerSpec
from tunefleet.devices.worker.probe import WarmChild, probe
from tunefleet.devices.worker.worker import Worker


class LocalTransport:
    """It starts to probe the machine at once, in a thread that Ctrl-C does not wait for."""

    def __init__(self, language: str, for_energy: bool = False) -> None:
        self.news = SimpleQueue[News]()
        self._workers: dict[str, Worker] = {}
        self._warm = Future[WarmChild]()
        self._is_warm_taken = False
        threading.Thread(target=self._probe, args=(language, for_energy), name="prober", daemon=True).start()

    def _probe(self, language: str, for_energy: bool) -> None:
        try:
            self.news.put(probe([language], keep=self._warm.set_result, for_energy=for_energy))
            self.news.put(Surveyed())
        except OSError as error:
            self.news.put(Broken(TuneError(str(error))))
        except Exception as error:
            self.news.put(Broken(error))

    def start(self, spec: WorkerSpec) -> None:
        self._workers[spec.name] = Worker(spec, self.news.put, first_child=self._take_warm_child(spec))

    def _take_warm_child(self, spec: WorkerSpec) -> ChildProcess | None:
        if self._is_warm_taken or not self._warm.done() or not self._warm.result().suits(spec.devices[0]):
            return None
        self._is_warm_taken = True
        return self._warm.result().child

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
        self._warm.add_done_callback(lambda warm: warm.result().close())
