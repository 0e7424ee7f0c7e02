"""What a failed trial's row says about its config."""

import json
import re

from tunefleet.core.results import WRONG, Status
from tunefleet.search.ranking.dissent import Sketches
from tunefleet.storage.store import Row

FAULTS = [str(status) for status in (*WRONG, Status.CRASHED, Status.COMPILE_ERROR, Status.LAUNCH_ERROR)]

_THE_MACHINES = re.compile(
    # A file or a tool was missing.
    r"No such file|file not found|not found$|cannot find|cannot execute|unable to execute|undefined reference"
    r"|cannot open shared|could not be started|No module named|(cannot|could not) open source file"
    # Disk or memory ran out.
    r"|No space left|quota exceeded|File too large|size limit|out of memory|memory exhausted|Cannot allocate"
    r"|OUT_OF_HOST_MEMORY|ALLOCATION_FAILURE|cannot be allocated|cannot build|MemoryError|bad_alloc"
    # Something outside ended it.
    r"|SIGKILL|SIGTERM|SIGXFSZ|Killed|ended by signal|stopped answering|was lost",
    re.MULTILINE,
)


def is_wrong(row: Row) -> bool:
    """Whether the kernel was seen to do wrong. No later success undoes that."""
    if row["status"] == Status.CRASHED:
        was_out_of_memory = "std::bad_alloc" in row["message"]  # C++ then aborts.
        return bool(json.loads(row["extra"]).get("own_process")) and not was_out_of_memory
    return row["status"] in WRONG


def is_the_machines(row: Row) -> bool:
    """Whether a failure may lie with the machine as it was then. A message is all that such a failure leaves."""
    if row["status"] not in FAULTS or is_wrong(row):
        return False
    return bool(_THE_MACHINES.search(row["message"]))


def problem_of(row: Row) -> str:
    """Return the problem on which a row's result was found, which for a finalist may be an edge size."""
    edge = json.loads(row["extra"]).get("edge_problem")
    if edge is None:
        return str(row["problem"])
    return json.dumps(edge, sort_keys=True)


def sketches_of(row: Row) -> Sketches | None:
    """Return how a wrong output differed from the default config's. Where no sketch was stored, the message tells."""
    if row["status"] != Status.WRONG_RESULT or "never written" in row["message"]:
        return None
    stored: Sketches | None = json.loads(row["extra"]).get("sketches")
    if stored:
        return stored
    if row["verified"] == "default":
        return {row["message"]: []}
    return None
