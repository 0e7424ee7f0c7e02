"""Builds OpenCL programs, and loads those that another process has built."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyopencl as cl

from tunefleet.backends.opencl.log_lines import with_own_lines
from tunefleet.backends.opencl.typedefs import answered_types, asking_text
from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.devices.compile.cache import BuildCache
from tunefleet.devices.compile.compiler import Compiled
from tunefleet.devices.compile.signatures import Formal
from tunefleet.devices.compile.sources import Sources
from tunefleet.devices.device import Device
from tunefleet.devices.host.locks import file_lock
from tunefleet.workloads.dtypes import C_TYPES
from tunefleet.workloads.languages import quote_spaces
from tunefleet.workloads.plan import Plan

_PROGRAMS_KEPT = 64
_DEVICE_FAULTS = (cl.status_code.OUT_OF_RESOURCES, cl.status_code.OUT_OF_HOST_MEMORY, cl.status_code.INVALID_DEVICE)


class OpenCLCompiler:
    """An artifact is the program's text, which a CPU driver finds in its own cache. A GPU's binary lies beside it.

    Asking PoCL for a binary would make it generate code for every kernel at once.
    """

    reads_as_c = True

    def __init__(self, device: Device, queue: Any, cache: BuildCache) -> None:
        self.target = device.target
        self._queue = queue
        self._cache = cache
        self._keeps_binaries = not device.on_cores
        self._text_name = "input.cl" if device.driver.startswith("Oclgrind") else "<kernel>"
        self._programs: dict[str, Any] = {}

    def options(self, sources: Sources, plan: Plan) -> tuple[str, ...]:
        folders = (f"-I{folder.relative_to(self._cache.root)}" for folder in sources.include_folders)
        return (*folders, *map(quote_spaces, plan.flags))

    def tail(self, sources: Sources, plan: Plan, suffix: str) -> str:
        return ""

    def compile(self, artifact: str, text: str, options: Sequence[str]) -> Compiled:
        program, log = self.program(text, options)
        if program is not None:
            self._keep(artifact, program)
            self._cache.write(artifact, text.encode())
            if self._keeps_binaries:
                with contextlib.suppress(cl.Error):
                    self._cache.write(f"{artifact}.bin", program.get_info(cl.program_info.BINARIES)[0])
        return Compiled(program is not None, with_own_lines(log, text, self._text_name))

    def load(self, artifact: str, options: Sequence[str], from_text: bool) -> Any:
        """Return the program, or None if it cannot be had. Only one that is built `from_text` knows its arguments."""
        program = self._programs.get(artifact)
        if program is None and self._keeps_binaries and not from_text:
            program = self._from_binary(f"{artifact}.bin", options)
        if program is None:
            with contextlib.suppress(OSError):
                program = self._rebuilt(artifact, options)
            self._keep(artifact, program)
        return program

    def _from_binary(self, file: str, options: Sequence[str]) -> Any:
        """It is kept under the name of its own file, so that it is never taken for one that knows its arguments."""
        program = self._programs.get(file)
        if program is None:
            with contextlib.suppress(OSError, cl.Error):
                binary = (self._cache.folder / file).read_bytes()
                program, _ = self._built(cl.Program(self._queue.context, [self._queue.device], [binary]), options)
                self._keep(file, program)
        return program

    def _rebuilt(self, artifact: str, options: Sequence[str], more_text: str = "") -> Any:
        text = (self._cache.folder / artifact).read_text(encoding="utf-8")
        # Two processes that build one program in PoCL's cache can fail each other's build.
        with file_lock(self._cache.root / "locks" / f"load-{artifact[:2]}"):
            program, _ = self.program(text + more_text, options)
        return program

    def with_real_types(self, artifact: str, options: Sequence[str], formals: list[Formal]) -> list[Formal]:
        """Return a built kernel's parameters with the types that their typedefs stand for, if the compiler tells."""
        types = {formal.type for formal in formals}
        names = sorted(name for name in types if name.rstrip("0123456789") not in [*C_TYPES, "void"])
        if not names:
            return formals
        device = self._queue.device
        program = self._rebuilt(artifact, options, f"\n{asking_text(names, device)}\n")
        if program is None:
            return formals
        real = answered_types(names, program, device)
        return [replace(formal, **real.get(formal.type, {})) for formal in formals]

    def _keep(self, artifact: str, program: Any) -> None:
        if program is not None:
            self._programs[artifact] = program
        if len(self._programs) > _PROGRAMS_KEPT:
            del self._programs[next(iter(self._programs))]

    def program(self, text: str, options: Sequence[str] = ()) -> tuple[Any, str]:
        """Return the program, or None, and the log."""
        return self._built(cl.Program(self._queue.context, text), options)

    def _built(self, program: Any, options: Sequence[str]) -> tuple[Any, str]:
        device = self._queue.device
        try:
            program.build(["-cl-kernel-arg-info", *options], [device])
        except cl.Error as error:
            if error.code in _DEVICE_FAULTS:  # As a compile error, it would be blamed on the config unchecked.
                raise TrialError(Status.LAUNCH_ERROR, f"the device cannot build: {error}") from None
            log = program.get_build_info(device, cl.program_build_info.LOG)
            kept = [line for line in log.splitlines() if "failed to build the program" not in line]
            return None, "\n".join(kept).strip() or str(error)
        return program, program.get_build_info(device, cl.program_build_info.LOG)
