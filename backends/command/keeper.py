"""The measuring child's end of the keeper, the process that runs commands for it."""

import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.devices.deadline import Deadline, Step, StepWatch

_TAIL_CHARACTERS = 3000
_SLACK_S = 10.0
"""The keeper holds a command to its limit. The worker steps in only if the keeper is this much later."""


@dataclass(frozen=True)
class Outcome:
    """`code` is None if the time ran out, or if there is a `refusal` to start the program."""

    stdout: bytes
    stderr: bytes
    code: int | None = None
    wall_ms: float = 0
    refusal: str = ""

    @property
    def tail(self) -> str:
        """The end of what it printed, with the errors last."""
        return "\n".join(filter(None, map(_tail, [self.stdout, self.stderr])))

    def explain(self, cause: str) -> str:
        return f"{cause}\n{self.tail}".strip()

    def exit_code(self, program: str, is_the_same_for_all: bool, deadline: Deadline) -> int:
        """Raise TrialError if it has none. If all configs have this `program`, its lack is the workload's fault."""
        if self.refusal:
            status = Status.COMPILE_ERROR if deadline.step is Step.BUILD else Status.LAUNCH_ERROR
            bad_workload = is_the_same_for_all and self.refusal.startswith("No such file")
            raise TrialError(status, f"{program} could not be started: {self.refusal}", bad_workload, refused=True)
        if self.code is None:
            overdue = deadline.overdue_result()
            raise TrialError.of(replace(overdue, message=self.explain(overdue.message)))
        return self.code


def _tail(printed: bytes) -> str:
    text = printed[-4 * _TAIL_CHARACTERS :].decode(errors="replace").replace("\0", "").rstrip()
    if len(text) > _TAIL_CHARACTERS:
        return f"[cut] {text[-_TAIL_CHARACTERS:]}"
    return text


class Keeper:
    def __init__(self, watch: StepWatch) -> None:
        self._watch = watch
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        return self._started().pid

    def _started(self) -> "subprocess.Popen[bytes]":
        """It has a process group of its own, so that it outlives this process for long enough to clean up."""
        if self._process is None:
            words = [sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper_main.py"))]
            self._process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
        return self._process

    def run(
        self,
        words: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        deadline: Deadline,
        joins_streams: bool = False,
    ) -> Outcome:
        """Run a program on this process's cores. When this returns, nothing that it has started is left."""
        process = self._started()
        assert process.stdin and process.stdout
        request = {
            "words": list(words),
            "folder": str(folder),
            "environment": {**environment, "PWD": str(folder)},
            "cpus": os.sched_getaffinity(0),
            "limit_s": deadline.limit_s,
            "joins_streams": joins_streams,
        }
        self._watch.begin(replace(deadline, limit_s=deadline.limit_s + _SLACK_S))
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            return Outcome(**pickle.load(process.stdout))
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            raise TrialError(Status.CRASHED, "the process that had started the command was lost") from None
        finally:
            self._watch.end()

    def close(self) -> None:
        if self._process:
            with suppress(OSError):
                self._process.communicate()
            self._process = None
