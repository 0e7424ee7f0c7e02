"""What a failed trial's row says about its config."""

import json
import re

from tunefleet.core.results import WRONG, Status
from tunefleet.search.ranking.dissent import Sketches
from tunefleet.storage.store import Row

FAULTS = [str(each) for each in (*WRONG, Status.CRASHED, Status.COMPILE_ERROR, Status.LAUNCH_ERROR)]

_THE_MACHINES = re.compile(
    # A file or a tool was missing.
    r"No such file|file not found|not found$|cannot find|cannot execute|unable to execute|undefined reference"
    r"|cannot open shared|could not be started"
    # Disk or memory ran out.
    r"|No space left|quota exceeded|File too large|size limit|out of memory|memory exhausted|Cannot allocate"
    r"|OUT_OF_HOST_MEMORY|ALLOCATION_FAILURE|cannot be allocated|cannot build"
    # Something outside ended it.
    r"|SIGKILL|SIGTERM|SIGXFSZ|Killed|ended by signal|stopped answering|was lost",
    re.MULTILINE,
)


def is_wrong(row: Row) -> bool:
    """Whether the kernel was seen to do wrong. No later success undoes that."""
    return row["status"] in WRONG or (row["status"] == Status.CRASHED and json.loads(row["extra"]).get("own_process"))


def is_the_machines(row: Row) -> bool:
    """Whether a failure may lie with the machine as it was then. A message is all that such a failure leaves."""
    return row["status"] in FAULTS and not is_wrong(row) and bool(_THE_MACHINES.search(row["message"]))


def problem_of(row: Row) -> str:
    """Return the problem on which a row's result was found, which for a finalist may be an edge size."""
    edge = json.loads(row["extra"]).get("edge_problem")
    return row["problem"] if edge is None else json.dumps(edge, sort_keys=True)


def sketches_of(row: Row) -> Sketches | None:
    """Return how a wrong output differed from the default config's. Where no sketch was stored, the message tells."""
    if row["status"] != Status.WRONG_RESULT or "never written" in row["message"]:
        return None
    return json.loads(row["extra"]).get("sketches") or ({row["message"]: []} if row["verified"] == "default" else None)
