"""Reaches Ray actors through a helper process that is Ray's driver.

Ray reads settings when it is imported, prints to stdout, replaces signal handlers and cannot be interrupted while it
starts. In a process of its own none of that touches the caller, and it starts while the caller does other work.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from multiprocessing.connection import Connection
from queue import SimpleQueue

from tunefleet.cluster.addresses import without_token
from tunefleet.cluster.pool.demand import Demand
from tunefleet.cluster.pool.transport import Broken, News
from tunefleet.cluster.ray.commands import Command, Connect, Post, PostShared, Share, Start, Stop
from tunefleet.cluster.ray.environment import joining_environment, private_environment
from tunefleet.cluster.ray.waits import read_waits
from tunefleet.core.errors import TuneError
from tunefleet.devices.host.array_files import folder_on_disk
from tunefleet.devices.host.cleanup import ScratchFolder
from tunefleet.devices.worker.messages import Message, Release, Supply, WorkerSpec
from tunefleet.devices.worker.study_state import SEARCH_SEED
from tunefleet.workloads.dataset import Dataset

_LONGEST_TEMP_PATH = 18
"""Ray puts sockets deep inside its folder, and a socket's path may have only 107 bytes."""


def require_ray() -> str:
    """Return Ray's version without importing it, or raise if it is not installed."""
    try:
        return version("ray")
    except PackageNotFoundError:
        raise TuneError(
            "Ray is not installed. `pip install 'ray[default]'` adds it, and --no-ray runs a job without it."
        ) from None


def _new_ray_folder() -> ScratchFolder:
    parent = tempfile.gettempdir()
    if len(parent) > _LONGEST_TEMP_PATH:
        parent = "/tmp"
    return ScratchFolder("tfray-", parent)


class RayTransport:
    """Joins the cluster at `address`. With none, it starts a private Ray, whose survey ends once that is up.

    With `tell`, the news goes there.
    """

    def __init__(
        self,
        languages: Collection[str],
        address: str | None = None,
        tell: Callable[[News], None] | None = None,
        for_energy: bool = False,
    ) -> None:
        require_ray()
        # This may refuse the token's file, so it comes before anything that must be cleaned up.
        environment = joining_environment() if address else None
        self.news = SimpleQueue[News]()
        self._tell = tell or self.news.put
        self._address = address
        self._shared_studies: set[str] = set()
        self._lent: dict[str, Dataset] = {}
        """The latest data that each worker was sent as files, which last only while it is kept."""
        self._ray_folder = _new_ray_folder()
        self._temporary = ScratchFolder("tunefleet-job-", folder_on_disk())
        self._log = self._temporary.path / "driver.log"
        if environment is None:
            environment = private_environment(self._ray_folder.path, self._temporary.path)
        self._socket, drivers_end = socket.socketpair()
        with drivers_end:
            self._driver = self._start_driver(drivers_end, environment)
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._listener = threading.Thread(target=self._listen, name="ray-listener", daemon=True)
        self._listener.start()
        self._send(Connect(address, tuple(languages), for_energy))

    def _start_driver(self, channel: socket.socket, environment: dict[str, str]) -> subprocess.Popen[bytes]:
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "tunefleet.cluster.ray.driver", str(channel.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[channel.fileno()],
                cwd=self._ray_folder.path,
                env=environment,
                start_new_session=True,
            )

    def _listen(self) -> None:
        """Pass on the driver's news until it ends or, on a cluster, falls silent."""
        waits = read_waits()
        limit_s = waits.join_s + waits.head_silence_s
        with contextlib.suppress(EOFError, OSError):
            while not self._address or self._connection.poll(limit_s):
                for item in self._connection.recv():
                    self._tell(item)
                limit_s = waits.head_silence_s
        with contextlib.suppress(OSError):
            self._tell(Broken(TuneError(self._why_it_ended().strip())))

    def _why_it_ended(self) -> str:
        log = without_token(self._log.read_text(errors="replace"))[-2000:]
        if not self._address:
            return f"Ray stopped. --no-ray runs a job without it.\n{log}"
        # Python draws a frame of these characters around a group of exceptions.
        last_line = log.strip(" \n+-|").rpartition("\n")[2].strip(" |")
        return f"the head of the cluster at {self._address} does not answer.\n{last_line}"

    def _send(self, command: Command) -> None:
        with contextlib.suppress(OSError):  # The listener reports why.
            self._connection.send(command)

    def start(self, spec: WorkerSpec) -> None:
        self._send(Start(spec))

    def post(self, worker: str, message: Message) -> None:
        if isinstance(message, Supply) and isinstance(message.dataset, Dataset) and message.dataset.folder:
            if not self._address:
                self._lent[worker] = message.dataset
                self._send(Post(worker, replace(message, dataset=replace(message.dataset, inputs={}, expected={}))))
                return
            message = replace(message, dataset=replace(message.dataset, folder=None))  # Other nodes cannot see it.
        # One supply is shared for each study, so data that differs between its configs is sent by itself.
        if isinstance(message, Supply) and message.draw.seed == SEARCH_SEED and not message.draw.variant:
            self._post_shared(worker, message)
            return
        if isinstance(message, Release):
            self._shared_studies.discard(message.study)
        self._send(Post(worker, message))

    def _post_shared(self, worker: str, supply: Supply) -> None:
        """The inputs of a study's search go to Ray's object store once, for all workers."""
        if supply.study not in self._shared_studies:
            self._shared_studies.add(supply.study)
            self._send(Share(supply))
        self._send(PostShared(worker, supply.study))

    def stop(self, worker: str) -> None:
        self._lent.pop(worker, None)
        self._send(Stop(worker))

    def ask(self, demand: Demand) -> None:
        if self._address:
            self._send(demand)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        try:
            self._driver.wait(2)
        except subprocess.TimeoutExpired:
            self._driver.kill()
        self._listener.join()
        self._socket.close()
        self._connection.close()
        self._ray_folder.remove()
        self._temporary.remove()
