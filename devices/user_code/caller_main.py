"""The process in which a workload's `verify` function and its generator run."""

import os
import reprlib
import sys
from pathlib import Path
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.devices.user_code.serving import connect, requests_on, unpack
from tunefleet.workloads.outside_files import variables_as_seen_now


def _watch_variables(folder: Path, read: set[str]) -> None:
    """Note the environment variables that code in this folder asks for."""
    environment_class = type(os.environ)
    get = environment_class.__getitem__

    def noting(environment: Any, name: str) -> Any:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_name in ("get", "getenv", "__contains__"):
            frame = frame.f_back
        if frame.f_code.co_filename.startswith(str(folder)):
            read.add(os.fsdecode(name))
        return get(environment, name)

    environment_class.__getitem__ = noting  # type: ignore[method-assign]


def _plain(value: Any) -> Any:
    """Return it in types that the other process has. What is no such value becomes its text, and keeps its truth."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size == 1):
        return value.item()
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, str):
        return str(value)
    return [reprlib.repr(value)] if isinstance(value, np.ndarray) or value else []


def main() -> None:
    connection = connect()
    bundle, folder = connection.recv()
    code, reads = unpack(connection, bundle, folder)
    variables: set[str] = set()
    _watch_variables(folder, variables)
    for request in requests_on(connection):
        try:
            returned = _plain(code.call(request.function, request.where, request.offered))
        except InputError as error:
            returned = error
        read = reads.news()
        if request.may_read_variables:
            read |= variables_as_seen_now(variables)
        connection.send((returned, read))


if __name__ == "__main__":
    main()
