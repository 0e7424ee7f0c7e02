"""The helper process that is Ray's driver. It ends when its channel to the job closes, and a private Ray with it."""

import asyncio
import contextlib
import ctypes
import os
import signal
import sys
import threading
import traceback
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import NoReturn

import psutil

# These come before the thread that imports as it unpickles, since two threads that import one package can deadlock.
from tunefleet.cluster.pool.transport import Broken
from tunefleet.cluster.ray.commands import Command, Connect
from tunefleet.core.errors import TuneError

_PR_SET_CHILD_SUBREAPER = 36


def _end_everything() -> NoReturn:
    """Kill all descendants. As their subreaper, this process inherits the orphans of each generation."""
    this = psutil.Process()
    while children := this.children():
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        for child in children:
            child.wait()
    os._exit(0)


def _give_up(connection: Connection, error: TuneError) -> NoReturn:
    try:
        connection.send([Broken(error)])
    finally:
        _end_everything()


def _receive(connection: Connection, commands: SimpleQueue[Command]) -> None:
    try:
        while True:
            commands.put(connection.recv())
    finally:
        _end_everything()


def _serve(connection: Connection, commands: SimpleQueue[Command]) -> None:
    # Ray is slow to import, and by now a job that ends meanwhile is noticed.
    from tunefleet.cluster.ray.relay import Relay
    from tunefleet.cluster.ray.start import join_cluster, start_private_ray

    connect = commands.get()
    assert isinstance(connect, Connect)
    if connect.address:
        join_cluster(connect.address, partial(_give_up, connection))
    else:
        start_private_ray(Path.cwd())
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Ray stops a job's every process, and the job must end first.
    relay = Relay(connection.send, connect)
    asyncio.new_event_loop().run_until_complete(relay.serve(commands))


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    commands = SimpleQueue[Command]()
    threading.Thread(target=_receive, args=(connection, commands), daemon=True).start()
    try:
        _serve(connection, commands)
    except TuneError as error:
        _give_up(connection, error)
    except BaseException:
        traceback.print_exc()
    _end_everything()


if __name__ == "__main__":
    main()
