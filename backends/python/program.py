"""What a Python kernel's programs have in common, on the host and on a GPU."""

import gc
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tunefleet.backends.python.build import Build
from tunefleet.backends.python.imports import Imports
from tunefleet.devices.backend import Memory, Program
from tunefleet.devices.deadline import Deadline, StepWatch
from tunefleet.devices.gpu.stages import Work
from tunefleet.workloads.sized_launch import Stage


class PythonProgram(Program):
    """Its first launch counts as building: it is checked as any other, but has the build's deadline, and no time."""

    log = ""
    times_every_launch = False

    def __init__(self, build: Build, imports: Imports, watch: StepWatch) -> None:
        self.compile_ms = 0.0
        self._build = build
        self._imports = imports
        self._watch = watch
        self._has_run = False
        self._memory: Mapping[str, Memory] = {}
        self._works: dict[Stage, list[Work]] = {}

    def load(self) -> None:
        """Import the module and compile what can be. The first launch does that, if nothing has before."""
        with self._building():
            self._build.load()

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        if self._has_run:
            self._use(memory)
            self._watch.begin(deadline)
            return self._launch()
        with self._building():
            self._set_up()
        self.load()
        with self._building():
            self._use(memory)
            with self._imports.noting():
                self._launch()
        self._has_run = True
        return 0.0

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        self._use(memory)
        gc.disable()  # A collection would be timed, whoever has made the garbage.
        try:
            return self._sample(deadline)
        finally:
            gc.enable()
            self._watch.end()

    def close(self) -> None:
        self._works = {}
        self._memory = {}
        self._build.close()

    def _set_up(self) -> None:
        """Do what must come before the first launch imports the module."""

    def _bind(self, memory: Mapping[str, Memory]) -> dict[Stage, list[Work]]:
        raise NotImplementedError

    def _launch(self) -> float:
        raise NotImplementedError

    def _sample(self, deadline: Deadline) -> float:
        raise NotImplementedError

    def _use(self, memory: Mapping[str, Memory]) -> None:
        if memory is not self._memory:
            self._works = self._bind(memory)
            self._memory = memory

    @contextmanager
    def _building(self) -> Iterator[None]:
        self._watch.begin_build()
        started = time.perf_counter()
        try:
            yield
        finally:
            self.compile_ms += (time.perf_counter() - started) * 1e3
            self._watch.end()
