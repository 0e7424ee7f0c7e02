"""The helper process that is Ray's driver. It ends when its channel to the job closes, and a private Ray with it."""

import asyncio
import contextlib
import ctypes
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

_PR_SET_CHILD_SUBREAPER = 36


def _children() -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(status.parent.name))
    return found


def _end_everything() -> NoReturn:
    """Kill all descendants. As their subreaper, this process inherits the orphans of each generation."""
    while children := _children():
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        for child in children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child, 0)
    os._exit(0)


def _receive(connection: Connection, commands: SimpleQueue[Any]) -> None:
    try:
        while True:
            commands.put(connection.recv())
    finally:
        _end_everything()


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    connection, commands = Connection(int(sys.argv[1])), SimpleQueue[Any]()
    os.set_inheritable(connection.fileno(), False)
    # Import first: the thread imports as it unpickles, and two threads that import one package can deadlock.
    from tunefleet.cluster.pool.transport import Broken
    from tunefleet.core.errors import TuneError

    threading.Thread(target=_receive, args=(connection, commands), daemon=True).start()
    try:
        from tunefleet.cluster.ray.relay import Relay
        from tunefleet.cluster.ray.start import join_cluster, start_private_ray

        address, languages = commands.get()
        if address:
            join_cluster(address)
        else:
            start_private_ray(Path.cwd())
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Ray stops a job's every process, and the job must end first.
        relay = Relay(connection.send, languages if address else None)
        asyncio.new_event_loop().run_until_complete(relay.serve(commands))
    except TuneError as error:
        connection.send([Broken(error)])
    except BaseException:
        traceback.print_exc()
    _end_everything()


if __name__ == "__main__":
    main()
