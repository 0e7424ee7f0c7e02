"""What a lookup is asked, and what it answers. It imports nothing that is slow to load."""

import shlex
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tunefleet.core.aims import Aims
from tunefleet.core.files import Location
from tunefleet.core.values import Config, Problem, Wanted
from tunefleet.workloads.languages import find_language

if TYPE_CHECKING:
    from tunefleet.workloads.model import Workload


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
    `time_ms` and `metrics`. A `stale` one won before the workload was last
    edited. A `verified` one has passed a lookup's check on this device, now or earlier. `job`, `study` and
    `source_hash` are those of the study that it comes from, if it comes from one. One that is `unchecked` is from a
    job with `--no-check`.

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
    language: str = field(kw_only=True)
    metrics: dict[str, float] = field(default_factory=dict, kw_only=True)
    job: str | None = field(default=None, kw_only=True)
    study: str | None = field(default=None, kw_only=True)
    source_hash: str | None = field(default=None, kw_only=True)
    unchecked: bool = field(default=False, kw_only=True)
    compiler: str = field(default="", kw_only=True)
    sources: list[str] = field(default_factory=list, kw_only=True)
    link: list[str] = field(default_factory=list, kw_only=True)
    generated: str = field(default="", kw_only=True)
    arrays: dict[str, dict[str, Any]] = field(default_factory=dict, kw_only=True)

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
