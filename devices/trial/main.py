"""The child process: the only place where a driver is loaded or a kernel runs."""

import contextlib
import errno
import importlib
import os
import resource
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tunefleet.core.errors import TuneError
from tunefleet.devices import protocol
from tunefleet.devices.backend import Backend, TrialError
from tunefleet.devices.deadline import Step, StepWatch
from tunefleet.devices.device import Device
from tunefleet.devices.trial.evaluator import Evaluator
from tunefleet.workloads.outside_files import OutsideFiles


class Server:
    _backend: Backend
    _evaluator: Evaluator

    def __init__(self, watch: StepWatch, cache: Path) -> None:
        self._watch, self._cache = watch, cache
        self._reported: set[str] = set()

    def newly_read(self) -> OutsideFiles:
        read = self._backend.built_from if hasattr(self, "_backend") else {}
        new = {path: seen for path, seen in read.items() if path not in self._reported}
        self._reported |= new.keys()
        return new

    def answer(self, request: protocol.Request) -> Any:
        match request:
            case protocol.ListDevices():
                from tunefleet.backends.opencl.devices import list_devices

                self._watch.begin(Step.BUILD, 60)
                return [device for device, _ in list_devices()]
            case protocol.Attach():
                return self._attach(request.device, request.prove)
            case protocol.Open():
                vars(self).pop("_evaluator", None)  # Its buffers may be needed for the new ones.
                self._evaluator = Evaluator(self._backend, request.case, self._watch)
                return None
        return self._evaluator.answer(request)

    def _attach(self, device: Device, prove: bool) -> str:
        self._watch.begin(Step.BUILD, 120)
        try:
            if device.language == "c":
                from tunefleet.backends.native.backend import NativeBackend

                self._backend = NativeBackend(device, self._cache, self._watch)
            else:
                from tunefleet.backends.opencl.backend import OpenCLBackend

                self._backend = OpenCLBackend(device, self._cache, self._watch)
            if prove:
                self._backend.prove()
        except TrialError as failure:
            return failure.result.message
        return ""


def _where_to_look(error: OSError, cache: str) -> str:
    is_full = error.errno in (None, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return f". The temporary folder {tempfile.gettempdir()} or the cache {cache} may be full." if is_full else ""


def main() -> None:
    channel, watch, cache, language = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # If memory runs out, this is the process to kill.
        Path("/proc/self/oom_score_adj").write_text("1000")
    for descriptor in (channel, watch):
        os.set_inheritable(int(descriptor), False)
    if language:
        importlib.import_module(f"tunefleet.backends.{'native' if language == 'c' else language}.backend")
    connection, server = Connection(int(channel)), Server(StepWatch(int(watch)), Path(cache))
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
            answer = TuneError(f"the worker cannot go on: {error}{_where_to_look(error, cache)}")
        connection.send((answer, server.newly_read()))


if __name__ == "__main__":
    main()
