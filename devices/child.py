"""The child process: the only place where a driver is loaded or a kernel runs."""

import contextlib
import importlib
import os
import resource
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tunefleet.devices import requests
from tunefleet.devices.backend import Backend, TrialError
from tunefleet.devices.device import Device
from tunefleet.devices.evaluator import Evaluator
from tunefleet.devices.watch import Step, Watch
from tunefleet.search.errors import TuneError


class Server:
    _backend: Backend
    _evaluator: Evaluator

    def __init__(self, watch: Watch, cache: Path) -> None:
        self._watch, self._cache = watch, cache

    def answer(self, request: requests.Request) -> Any:
        match request:
            case requests.ListDevices():
                from tunefleet.devices.opencl_devices import list_devices

                self._watch.begin(Step.BUILD, 60)
                return [device for device, _ in list_devices()]
            case requests.Attach():
                return self._attach(request.device, request.prove)
            case requests.Open():
                vars(self).pop("_evaluator", None)  # Its buffers may be needed for the new ones.
                self._evaluator = Evaluator(self._backend, request.case, self._watch)
                return None
        return self._evaluator.answer(request)

    def _attach(self, device: Device, prove: bool) -> str:
        self._watch.begin(Step.BUILD, 120)
        try:
            if device.language == "c":
                from tunefleet.devices.c import CBackend

                self._backend = CBackend(device, self._cache, self._watch)
            else:
                from tunefleet.devices.opencl import OpenCLBackend

                self._backend = OpenCLBackend(device, self._cache, self._watch)
            if prove:
                self._backend.prove()
        except TrialError as failure:
            return failure.result.message
        return ""


def main() -> None:
    channel, watch, cache, language = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # If memory runs out, this is the process to kill.
        Path("/proc/self/oom_score_adj").write_text("1000")
    for descriptor in (channel, watch):
        os.set_inheritable(int(descriptor), False)
    if language:
        importlib.import_module(f"tunefleet.devices.{language}")
    connection, server = Connection(int(channel)), Server(Watch(int(watch)), Path(cache))
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        try:
            answer = server.answer(request)
        except TuneError as error:
            answer = error
        except OSError as error:
            answer = TuneError(f"the worker cannot go on: {error}")
        connection.send(answer)


if __name__ == "__main__":
    main()
