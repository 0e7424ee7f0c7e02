"""The child's side of a `CodeProcess`."""

import contextlib
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tunefleet.core.errors import TuneError
from tunefleet.devices.host import helper_process
from tunefleet.devices.user_code.file_reads import FileReads
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.user_code import WorkloadCode


def connect() -> Connection:
    """The child's first step. The user's code may import whatever the parent can."""
    connection = helper_process.connect()
    sys.path[:] = connection.recv()
    return connection


def unpack(connection: Connection, bundle: Bundle, folder: Path) -> tuple[WorkloadCode, FileReads]:
    """If that fails, the parent is told why, and this process ends."""
    try:
        return WorkloadCode(bundle, folder, connection.send), FileReads(bundle, folder)
    except OSError as error:
        connection.send(TuneError(f"the temporary folder {folder} cannot take the workload's files: {error}"))
        sys.exit()


def requests_on(connection: Connection) -> Iterator[Any]:
    """Yield them until the parent closes the channel."""
    with contextlib.suppress(EOFError):
        while True:
            yield connection.recv()
