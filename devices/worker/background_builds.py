"""Children on spare cores that build a GPU worker's next configs, so that the device only measures."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import Empty, SimpleQueue

from tunefleet.core.errors import TuneError
from tunefleet.devices.protocol import Case, Prepare
from tunefleet.devices.worker.child_process import ClosedError
from tunefleet.devices.worker.supervisor import Supervisor

_LEFT_TO_THE_TRIAL = (TuneError, OSError, ClosedError)
"""Whatever goes wrong here, the measuring child builds the config itself and says why."""


class BackgroundBuilds:
    def __init__(self, make_supervisor: Callable[[], Supervisor], cpus: Sequence[int]) -> None:
        self._queue = SimpleQueue[tuple[Case, Prepare, Future[float]] | None]()
        self._threads = [
            threading.Thread(target=self._serve, args=(make_supervisor(), cpu), daemon=True) for cpu in cpus
        ]
        for thread in self._threads:
            thread.start()

    def __len__(self) -> int:
        return len(self._threads)

    def submit(self, case: Case, request: Prepare) -> Future[float]:
        """The future has the milliseconds that were spent on each config. It never fails."""
        built = Future[float]()
        self._queue.put((case, request, built))
        return built

    def help_until(self, awaited: Future[float], supervisor: Supervisor) -> None:
        """Build with this thread's own child, for as long as its device has nothing to measure."""
        with contextlib.suppress(Empty):
            while not awaited.done():
                work = self._queue.get_nowait()
                assert work
                _build(supervisor, *work)

    def _serve(self, supervisor: Supervisor, cpu: int) -> None:
        os.sched_setaffinity(0, [cpu])
        with contextlib.closing(supervisor):
            with contextlib.suppress(*_LEFT_TO_THE_TRIAL):
                supervisor.start()
            while work := self._queue.get():
                _build(supervisor, *work)

    def close(self) -> None:
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join(2)


def _build(supervisor: Supervisor, case: Case, request: Prepare, built: Future[float]) -> None:
    if not built.set_running_or_notify_cancel():
        return
    spent_ms = 0.0
    try:
        with contextlib.suppress(*_LEFT_TO_THE_TRIAL):
            spent_ms = supervisor.prepare(case, request)
    finally:
        built.set_result(spent_ms)
