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
from collections.abc import Collection
from multiprocessing.connection import Connection
from queue import SimpleQueue

from tunefleet.cluster.addresses import without_token
from tunefleet.cluster.pool.transport import Broken, News, probe_here
from tunefleet.cluster.ray.environment import joining_environment, private_environment
from tunefleet.core.errors import TuneError
from tunefleet.devices.host.cleanup import ScratchFolder
from tunefleet.devices.worker.messages import Message, Release, Supply, WorkerSpec
from tunefleet.devices.worker.study_state import SEARCH_SEED

_LONGEST_TEMP_PATH = 18
"""Ray puts sockets deep inside its folder, and a socket's path may have only 107 bytes."""
_HEAD_SILENCE_S = 30.0


class RayTransport:
    """Joins the cluster at `address`. With none, it starts a private Ray, and probes this machine meanwhile."""

    def __init__(self, languages: Collection[str], address: str | None = None) -> None:
        environment = joining_environment() if address else None
        self._address = address
        self._shared: set[str] = set()
        self.news = SimpleQueue[News]()
        usual = tempfile.gettempdir()
        self._ray_folder = ScratchFolder("tfray-", usual if len(usual) <= _LONGEST_TEMP_PATH else "/tmp")
        self._temporary = ScratchFolder("tunefleet-job-")
        self._log = self._temporary.path / "driver.log"
        ours, theirs = socket.socketpair()
        with theirs, self._log.open("wb") as log:
            self._driver = subprocess.Popen(
                [sys.executable, "-P", "-m", "tunefleet.cluster.ray.driver", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                cwd=self._ray_folder.path,
                env=environment or private_environment(self._ray_folder.path, self._temporary.path),
                start_new_session=True,
            )
        self._socket = ours
        self._connection = Connection(os.dup(ours.fileno()))
        self._listener = threading.Thread(target=self._listen, name="ray-listener", daemon=True)
        self._listener.start()
        self._send((address, list(languages)))
        if not address:
            probe_here(languages, self.news)

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while self._connection.poll(_HEAD_SILENCE_S if self._address else None):
                for item in self._connection.recv():
                    self.news.put(item)
        cause = "Ray stopped. --no-ray runs a job without it."
        if self._address:
            cause = f"the head of the cluster at {self._address} does not answer."
        with contextlib.suppress(OSError):
            log = without_token(self._log.read_text(errors="replace"))[-2000:]
            log = log.strip(" \n+-|").rpartition("\n")[2].strip(" |") if self._address else log
            self.news.put(Broken(TuneError(f"{cause}\n{log}".strip())))

    def _send(self, command: object) -> None:
        with contextlib.suppress(OSError):  # The listener reports why.
            self._connection.send(command)

    def start(self, spec: WorkerSpec) -> None:
        self._send(spec)

    def post(self, worker: str, message: Message) -> None:
        """The inputs of a study's search go to Ray's object store once, for all workers."""
        if isinstance(message, Release):
            self._shared.discard(message.study)
        if not (isinstance(message, Supply) and message.draw.seed == SEARCH_SEED):
            self._send((worker, message))
            return
        if message.study not in self._shared:
            self._shared.add(message.study)
            self._send(message)
        self._send((worker, message.study))

    def stop(self, worker: str) -> None:
        self._send((worker, None))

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
