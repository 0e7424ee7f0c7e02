"""What a failed trial's row says about its config."""

import json

from tunefleet.core.machine_faults import may_be_the_machines
from tunefleet.core.results import WRONG, Status
from tunefleet.search.ranking.dissent import Sketches
from tunefleet.storage.store import Row

FAULTS = [str(status) for status in (*WRONG, Status.CRASHED, Status.COMPILE_ERROR, Status.LAUNCH_ERROR)]


def is_wrong(row: Row) -> bool:
    """Whether the kernel was seen to do wrong. No later success undoes that."""
    if row["status"] != Status.CRASHED:
        return row["status"] in WRONG
    extra = json.loads(row["extra"])
    if not extra.get("own_process"):
        return False
    if "exit_code" in extra:  # That is how a command's own check fails, but also how it reports a full disk.
        return not may_be_the_machines(row["message"])
    return "std::bad_alloc" not in row["message"]  # C++ aborts when memory runs out.


def is_the_machines(row: Row) -> bool:
    """Whether a failure may lie with the machine as it was then."""
    if row["status"] not in FAULTS or is_wrong(row):
        return False
    return "exit_code" in json.loads(row["extra"]) or may_be_the_machines(row["message"])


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
