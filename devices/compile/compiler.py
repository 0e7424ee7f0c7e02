"""What a back end's compiler provides. `Builder` adds the cache and joint builds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tunefleet.devices.compile.sources import Sources
from tunefleet.workloads.outside_files import OutsideFiles
from tunefleet.workloads.plan import Plan


@dataclass(frozen=True)
class Compiled:
    """`outside` has the headers and libraries that were read from beyond the cache."""

    worked: bool
    log: str
    outside: OutsideFiles = field(default_factory=dict)


class Compiler(Protocol):
    """Turns text that starts with the parameters' `#define` lines into an artifact."""

    target: str
    """All that built code depends on, beside its text and options."""
    reads_as_c: bool
    """Whether its language has C's comments and declarations.

    Only then can configs be joined, or share a build because they differ in nothing that the source uses.
    """

    def options(self, sources: Sources, plan: Plan) -> tuple[str, ...]: ...

    def tail(self, sources: Sources, plan: Plan, suffix: str) -> str:
        """Return the code that follows a config's own. In a joint build, the names in it must end in `suffix`."""

    def compile(self, artifact: str, text: str, options: Sequence[str]) -> Compiled:
        """If it works, leave a file of this name in the cache."""
