"""What a lookup is asked, and what it answers. It imports nothing that is slow to load."""

import shlex
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tunefleet.core.aims import Aims
from tunefleet.core.errors import TuneError
from tunefleet.core.files import Location
from tunefleet.core.values import Config, Problem, Wanted, format_config
from tunefleet.reports.winners.entries import Entry, Winners
from tunefleet.workloads.languages import find_language

if TYPE_CHECKING:
    from tunefleet.workloads.model import Workload

EDITED = "this was tuned before the workload was last edited"
"""The note of a stale choice."""


class Question(NamedTuple):
    """The arguments of `best`."""

    workload: "Workload | Location | None"
    problem: Wanted
    device: str | None
    store: Location | None
    verify: bool | None
    portable: bool
    cache: str
    exact: bool
    aims: Aims


@dataclass(frozen=True)
class Choice:
    """A config, with all that it takes to build and launch it for `problem`.

    `source` is winner, finalist, nearest, portable, ranked or default. It is `exact` only if it won for this very
    problem, objective and files, or is on a front that answers the objective. Only then, or as a finalist, has it a
    `time_ms` and `metrics`. A `stale` one won before the workload was last edited. A `verified` one has passed a
    lookup's check on this device, now or earlier. `job`, `study` and `source_hash` are those of the study that it comes
    from, if it comes from one. One that is `unchecked` is from a job with `--no-check`.

    `sources` and `link` are the files to compile, unless a generator has made the `generated` text. `compiler` is empty
    unless the workload names one. `arrays` has the `type` and the `shape` of each array.
    """

    workload: str
    problem: Problem
    device: str
    device_class: str | None
    config: Config
    defines: dict[str, str]
    flags: list[str]
    launches: list[dict[str, Any]]
    source: str
    exact: bool = False
    stale: bool = False
    time_ms: float | None = None
    speedup: float | None = None
    tuned_for: Problem | None = None
    verified: bool = False
    rejected: list[dict[str, Any]] = field(default_factory=list)
    costs: list[dict[str, Any]] = field(default_factory=list)
    note: str = ""
    _: KW_ONLY
    language: str
    metrics: dict[str, float] = field(default_factory=dict)
    job: str | None = None
    study: str | None = None
    source_hash: str | None = None
    unchecked: bool = False
    compiler: str = ""
    sources: list[str] = field(default_factory=list)
    link: list[str] = field(default_factory=list)
    generated: str = ""
    arrays: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def options(self) -> list[str]:
        """The defines, and then the flags, each quoted as the language's compiler needs it."""
        return list(map(find_language(self.language).quote, self._words()))

    def _words(self) -> list[str]:
        if find_language(self.language).imports_modules:
            return []
        defines = [f"-D{name}={value}" for name, value in self.defines.items()]
        return [*defines, *self.flags]

    def as_json(self) -> dict[str, Any]:
        words = map(find_language(self.language).quote_for_command, self._words())
        described = asdict(self) | {"options": shlex.join(words)}
        if self.unchecked:
            described["verified"] = "none"
        return described


def nearest_note(tuned_for: Problem) -> str:
    return f"this problem has not been tuned, so this is from the nearest that has: {format_config(tuned_for)}"


def origin_of(entry: Entry, winners: Winners, problem: Problem) -> dict[str, Any]:
    """Return the fields of a `Choice` that say where a fresh entry comes from."""
    tuned_for = winners.in_order(entry.problem)
    if entry.won and entry.problem == problem:
        return {"source": "winner", "exact": True, "tuned_for": tuned_for}
    return {"source": "nearest", "tuned_for": tuned_for, "note": nearest_note(tuned_for)}


def no_answer(file: object, problem: Problem) -> TuneError:
    cause = f"nothing in {file} is known to be right for {format_config(problem) or 'this workload'}"
    return TuneError(f"{cause}. Tune that problem, and export it onto the file.")
