"""Reaches Ray actors through a helper process that is Ray's driver.

Ray reads settings when it is imported, prints to stdout, replaces signal handlers and cannot be interrupted while it
starts. In a process of its own none of that touches the caller, and it starts while the caller does other work.
"""

import contextlib
import os
import secrets
import site
import socket
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

from tunefleet.cluster.transport import Broken, News
from tunefleet.devices.environment import cache_folder, lock_folder
from tunefleet.devices.lifeline import Scratch
from tunefleet.devices.worker import Message, Slot

_LONGEST_TEMP_PATH = 18
"""Ray puts sockets deep inside its folder, and a socket's path may have only 107 bytes."""


def private_environment(home: Path, temporary: Path) -> dict[str, str]:
    """Return an environment in which Ray listens on loopback only, contacts nobody and leaves the home folder alone."""
    # Ray asks the cloud metadata addresses where it is running, unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return inherited | {
        "HOME": str(home),
        "TUNE_USER_HOME": os.environ.get("HOME", ""),
        "PYTHONUSERBASE": site.getuserbase(),
        "TMPDIR": str(temporary),
        "TUNE_CACHE_DIR": str(cache_folder()),
        "TUNE_LOCK_DIR": str(lock_folder().absolute()),
        "OPENBLAS_NUM_THREADS": "1",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    }


class RayTransport:
    def __init__(self) -> None:
        self.news = SimpleQueue[News]()
        usual = tempfile.gettempdir()
        self._ray_folder = Scratch("tfray-", usual if len(usual) <= _LONGEST_TEMP_PATH else "/tmp")
        self._temporary = Scratch("tunefleet-job-")
        self._log = self._temporary.path / "driver.log"
        ours, theirs = socket.socketpair()
        with theirs, self._log.open("wb") as log:
            self._driver = subprocess.Popen(
                [sys.executable, "-P", "-m", "tunefleet.cluster.ray_driver", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                cwd=self._ray_folder.path,
                env=private_environment(self._ray_folder.path, self._temporary.path),
                start_new_session=True,
            )
        self._socket = ours
        self._connection = Connection(os.dup(ours.fileno()))
        self._listener = threading.Thread(target=self._listen, name="ray-listener", daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                for item in self._connection.recv():
                    self.news.put(item)
        with contextlib.suppress(OSError):
            self.news.put(
                Broken(f"Ray stopped. --no-ray runs a job without it.\n{self._log.read_text()[-2000:]}".strip())
            )

    def _send(self, command: Slot | tuple[str, Message]) -> None:
        with contextlib.suppress(OSError):  # The listener reports why.
            self._connection.send(command)

    def start(self, slot: Slot) -> None:
        self._send(slot)

    def post(self, worker: str, message: Message) -> None:
        self._send((worker, message))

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
