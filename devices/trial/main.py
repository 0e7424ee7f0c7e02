"""The child process: the only place where a driver is loaded or a kernel runs."""

import contextlib
import errno
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from tunefleet.core.errors import TuneError
from tunefleet.devices import protocol
from tunefleet.devices.backend import Backend, Context, NoEnergyError, TrialError, backend_of
from tunefleet.devices.deadline import StepWatch
from tunefleet.devices.device import Device, no_driver
from tunefleet.devices.energy.meter import Meter
from tunefleet.devices.energy.sources import open_counter
from tunefleet.devices.host.helper_process import connect
from tunefleet.devices.trial.evaluator import Evaluator
from tunefleet.devices.user_code.caller import Caller
from tunefleet.devices.user_code.serving import requests_on
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import find_language
from tunefleet.workloads.outside_files import OutsideFiles

_FULL_DISK = (None, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Server:
    """Answers the worker's requests."""

    def __init__(self, language: Language, context: Context) -> None:
        self._language = language
        self._context = context
        self._backend: Backend | None = None
        self._meter: Meter | None = None
        self._attached = ("", "")
        self._evaluator: Evaluator | None = None
        self._caller = Caller()
        self._reported: set[str] = set()
        with contextlib.suppress(ImportError):  # A spare child loads it while it waits. A request reports a failure.
            backend_of(self._language)

    def respond(self, request: protocol.Request[object]) -> protocol.Response[object]:
        try:
            reply = self._reply(request)
        except TuneError as error:
            reply = error
        except OSError as error:
            message = f"the worker cannot go on: {error}"
            if error.errno in _FULL_DISK:
                message += (
                    f". The temporary folder {tempfile.gettempdir()} or the cache {self._context.cache} may be full."
                )
            reply = TuneError(message)
        is_spoiled = self._backend is not None and self._backend.is_spoiled
        return protocol.Response(reply, self._newly_read(), is_spoiled)

    def _reply(self, request: protocol.Request[object]) -> object:
        match request:
            case protocol.ListDevices():
                return self._list_devices()
            case protocol.Attach():
                return self._attach(request)
            case protocol.TryMeter():
                return self._try_meter(request.device)
            case protocol.Open():
                assert self._backend and self._meter
                self._evaluator = Evaluator(self._backend, request.case, self._context.watch, self._caller, self._meter)
                return None
            case protocol.Close():
                self._evaluator = None
                return None
        assert self._evaluator
        return self._evaluator.reply(request)

    def _list_devices(self) -> list[Device]:
        self._context.watch.begin_build()
        try:
            return backend_of(self._language).devices(self._context)
        except (ImportError, TuneError) as error:
            return [no_driver(self._language, str(error))]

    def _attach(self, request: protocol.Attach) -> protocol.Attached:
        self._context.watch.begin_build()
        try:
            wanted = (request.device.uid, request.device.target)
            if self._backend is None or wanted != self._attached:
                self._backend = backend_of(self._language)(request.device, self._context)
                self._meter = Meter(partial(open_counter, request.device))
                self._attached = wanted
            if request.prove:
                self._backend.prove()
        except TrialError as failure:
            return protocol.Attached(fault=failure.result.message)
        backend = self._backend
        return protocol.Attached(
            "", backend.survives_fault, backend.joins_builds, backend.finds_twins, backend.may_hide_spoiling
        )

    def _try_meter(self, device: Device) -> str:
        self._context.watch.begin_build()
        try:
            open_counter(device)
        except NoEnergyError as error:
            return str(error)
        return ""

    def _newly_read(self) -> OutsideFiles:
        if not self._backend:
            return {}
        read = self._backend.built_from | self._caller.outside
        new = {path: seen for path, seen in read.items() if path not in self._reported}
        self._reported |= new.keys()
        return new


def main() -> None:
    connection = connect()
    watch, cache, threads, language = sys.argv[2:]
    os.set_inheritable(int(watch), False)
    with contextlib.suppress(OSError):  # If memory runs out, this is the process to kill.
        Path("/proc/self/oom_score_adj").write_text("1000")
    context = Context(Path(cache), StepWatch(int(watch)), int(threads), language)
    server = Server(find_language(language), context)
    for request in requests_on(connection):
        connection.send(server.respond(request))


if __name__ == "__main__":
    main()
