"""What runs on Ray's nodes: a probe, a scout, and one actor for each worker. Only Ray's own processes import this."""

import contextlib
import os
import threading
import time
from collections.abc import Collection
from importlib.metadata import version
from queue import Empty, SimpleQueue

import ray

from tunefleet.cluster.ray.environment import restore_users_variables
from tunefleet.cluster.ray.waits import read_waits
from tunefleet.core.errors import TuneError
from tunefleet.devices.device import Node
from tunefleet.devices.worker.messages import Message, Report, WorkerSpec
from tunefleet.devices.worker.probe import granted_gpu, probe
from tunefleet.devices.worker.worker import Worker

LISTEN_S = 2.0


def probe_node(wanted_version: str, languages: Collection[str], for_energy: bool) -> Node | str:
    """Return the inventory, or why there is none."""
    if version("tunefleet") != wanted_version:
        return f"it has tunefleet {version('tunefleet')}, and the job has {wanted_version}"
    try:
        return probe(languages, for_energy=for_energy)
    except (TuneError, OSError) as error:
        return str(error)


def scout() -> None:
    """All that this task is for is done while it waits for a node."""


class WorkerActor:
    _worker: Worker

    def __init__(self) -> None:
        restore_users_variables()
        self._reports = SimpleQueue[Report]()
        self._unheard_s = 0

    def gpu(self, language: str) -> str | None:
        """Return the uid of the device that Ray granted, if the language has it."""
        gpu_ids = ray.get_gpu_ids()
        if not gpu_ids:
            return None
        return granted_gpu(language, str(gpu_ids[0]))

    def begin(self, spec: WorkerSpec, on_cluster: bool) -> None:
        self._worker = Worker(spec, self._reports.put, owns_process=True)
        if on_cluster:
            threading.Thread(target=self._end_when_orphaned, daemon=True).start()

    def _end_when_orphaned(self) -> None:
        """On a node that is cut off, Ray cannot end this actor, and it would keep its device from other jobs."""
        limit_s = read_waits().job_silence_s
        while self._unheard_s < limit_s:  # Counting, unlike a clock, leaves out time in which this process stood still.
            time.sleep(1)
            self._unheard_s += 1
        os._exit(1)

    def post(self, *messages: Message) -> None:
        for message in messages:
            self._worker.post(message)

    def listen(self) -> list[Report]:
        """Return the worker's reports as soon as there is one, or none after LISTEN_S."""
        self._unheard_s = 0
        reports = []
        with contextlib.suppress(Empty):
            reports.append(self._reports.get(timeout=LISTEN_S))
            while True:
                reports.append(self._reports.get_nowait())
        return reports
