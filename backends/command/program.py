"""One config of a command: its runs, and what each must print and write."""

import re
import signal
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from tunefleet.backends.command.dependencies import Dependencies
from tunefleet.backends.command.folders import BuildFolder
from tunefleet.backends.command.keeper import Keeper, Outcome
from tunefleet.backends.command.readings import read_metrics
from tunefleet.core.results import Status
from tunefleet.devices.backend import Memory, Program, TrialError
from tunefleet.devices.deadline import Deadline
from tunefleet.devices.host.processes import describe_exit, is_own_crash
from tunefleet.search.objectives import TIME
from tunefleet.workloads.commands import filled, names_in, stays_inside
from tunefleet.workloads.plan import Plan

_SIGNALS_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGXCPU, signal.SIGXFSZ)
_NOT_ITS_OWN_CODES = {126, 127, *(128 + number for number in _SIGNALS_FROM_OUTSIDE)}
"""With these a shell says that it could not start a program, or that something has ended it."""


class CommandProgram(Program):
    """Every run is checked, the timed ones too."""

    def __init__(
        self,
        plan: Plan,
        folder: BuildFolder,
        environment: Mapping[str, str],
        keeper: Keeper,
        dependencies: Dependencies,
        proven: set[str],
        compile_ms: float,
    ) -> None:
        """`proven` has the hashes of the workloads of which some run has succeeded in this environment."""
        workload = plan.instance.workload
        assert workload.command
        scope = plan.instance.scope.bind(plan.config)
        bound = plan.launches[0].command
        self.log = folder.log
        self.compile_ms = compile_ms
        self.pid = keeper.pid
        self._command = workload.command
        self._words = bound["run"]
        self._environment = {**environment, **bound["env"]}
        self._stated = bound["env"].values()
        self._expect = filled(workload.check.expect, scope, re.escape)
        self._outputs = [filled(path, scope) for path in workload.check.files]
        self._folder = folder
        self._keeper = keeper
        self._dependencies = dependencies
        self._proven = proven
        self._source_hash = workload.source_hash
        self._has_run = False
        self._wall_ms = 0.0
        self.readings: dict[str, list[float]] = defaultdict(list)

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        self._folder.reset()
        self.written = {name: self._cleared(name) for name in self._outputs}
        outcome = self._run(deadline)
        self._require_success(outcome, deadline)
        try:
            metrics = self._checked_metrics(outcome.stdout.decode(errors="replace"))
        except ValueError as fault:
            raise TrialError(Status.WRONG_RESULT, outcome.explain(str(fault))) from None
        time_ms = metrics.pop(TIME, outcome.wall_ms)
        self._wall_ms = outcome.wall_ms
        self.untimed_ms = max(0, outcome.wall_ms - time_ms)
        for name, value in metrics.items():
            self.readings[name].append(value)
        return time_ms

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        return self.launch(memory, deadline)

    def repeat(self, memory: Mapping[str, Memory], deadline: Deadline, cycles: int, launches: int) -> float:
        """A meter cannot tell the part that a command times by itself from the rest, so the whole run counts."""
        if not launches:
            for _ in range(cycles):
                self._folder.reset()
        total_ms = 0.0
        for _ in range(cycles * launches):
            self.launch(memory, deadline)
            total_ms += self._wall_ms
        return total_ms

    def close(self) -> None:
        self._folder.close()

    def _cleared(self, output: str) -> Path:
        if stays_inside(output) and (path := self._folder.clear(output)):
            return path
        raise TrialError(Status.LAUNCH_ERROR, f"outputs: {output} lies outside the folder that the command runs in")

    def _run(self, deadline: Deadline) -> Outcome:
        call = (self._words, self._folder.root, self._environment)
        if self._has_run:
            return self._keeper.run(*call, deadline)
        self._has_run = True
        with self._dependencies.noting(*call, self._stated):
            return self._keeper.run(*call, deadline)

    def _require_success(self, outcome: Outcome, deadline: Deadline) -> None:
        code = outcome.exit_code(self._words[0], not names_in(self._command.run[:1]), deadline)
        if code == 0:
            self._proven.add(self._source_hash)
            return
        message = outcome.explain(f"the command {describe_exit(code)}")
        if code > 0:
            is_its_own = self._source_hash in self._proven and code not in _NOT_ITS_OWN_CODES
            raise TrialError(Status.CRASHED, message, exit_code=code, own_process=is_its_own)
        raise TrialError(Status.CRASHED, message, own_process=is_own_crash(code))

    def _checked_metrics(self, stdout: str) -> dict[str, float]:
        """Raises ValueError if the run is wrong."""
        if not re.search(self._expect, stdout, re.MULTILINE):
            raise ValueError(f"expect: nothing that it printed matches '{self._expect}'")
        for name, path in self.written.items():
            if not path.is_file():
                raise ValueError(f"{name}: it was never written")
        return read_metrics(self._command, stdout, self._words)
