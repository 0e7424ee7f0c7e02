"""Children on spare cores that build a GPU worker's next configs, so that the device only measures."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from tunefleet.core.errors import TuneError
from tunefleet.core.results import Result
from tunefleet.devices.protocol import Build, Case, Prepare
from tunefleet.devices.worker.child_process import ClosedError
from tunefleet.devices.worker.supervisor import Supervisor

_LEFT_TO_THE_TRIAL = (TuneError, OSError, ClosedError)
"""Whatever goes wrong here, the measuring child builds the config itself and says why."""


@dataclass(frozen=True)
class Prebuilt:
    """`share_ms` was spent on each config of a `Prepare`. `result` is that of a `Build`."""

    share_ms: float = 0
    result: Result | None = None


class BackgroundBuilds:
    """An OpenCL builder needs a context. One that the device turns away ends, and leaves its work to the others."""

    def __init__(self, make_supervisor: Callable[[], Supervisor], cpus: Sequence[int]) -> None:
        self._queue = SimpleQueue[tuple[Case, Prepare | Build, Future[Prebuilt]] | None]()
        self._is_dismissed = False
        self._threads = [
            threading.Thread(target=self._serve, args=(make_supervisor(), cpu), daemon=True) for cpu in cpus
        ]
        for thread in self._threads:
            thread.start()

    def __len__(self) -> int:
        return sum(thread.is_alive() for thread in self._threads)

    def submit(self, case: Case, request: Prepare | Build) -> Future[Prebuilt]:
        """The future never fails."""
        future = Future[Prebuilt]()
        self._queue.put((case, request, future))
        return future

    def result(self, awaited: Future[Prebuilt], supervisor: Supervisor) -> Prebuilt:
        """Wait for a build. Meanwhile the device has nothing to measure, so this thread's own child builds too."""
        with contextlib.suppress(Empty):
            while not awaited.done():
                if work := self._queue.get_nowait():
                    _build(supervisor, *work)
        return awaited.result()

    def dismiss(self, wait_s: float | None = None) -> None:
        """End the children, once each has finished the build that it is at. `result` does those that are left."""
        self._is_dismissed = True
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join(wait_s)

    def close(self) -> None:
        self.dismiss(wait_s=2)

    def _serve(self, supervisor: Supervisor, cpu: int) -> None:
        os.sched_setaffinity(0, [cpu])
        with contextlib.closing(supervisor), contextlib.suppress(*_LEFT_TO_THE_TRIAL):
            while not self._is_dismissed:
                supervisor.start()
                if work := self._queue.get():
                    _build(supervisor, *work)


def _build(supervisor: Supervisor, case: Case, request: Prepare | Build, future: Future[Prebuilt]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    prebuilt = Prebuilt()
    try:
        with contextlib.suppress(*_LEFT_TO_THE_TRIAL):
            if isinstance(request, Build):
                prebuilt = Prebuilt(result=supervisor.run(case, request))
            else:
                prebuilt = Prebuilt(share_ms=supervisor.prepare(case, request))
    finally:
        future.set_result(prebuilt)
