"""The report's part that sets the winners of several devices side by side."""

import json
from typing import Any

from tunefleet.reports.page.search_section import JUDGED
from tunefleet.reports.summary import StudyResult
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Won
from tunefleet.storage.store import Row, Store, rows_of

_MOST_PROBLEMS = 12
_MOST_DEVICES = 12


def across_devices(store: Store, record: JobRecord, studies: list[StudyResult]) -> list[dict[str, Any]]:
    """For each problem, the winner that stands on every stored device class, and how each fares on the others."""
    hindsight = Hindsight(store, record.workload)
    standing = hindsight.as_of(record.job)
    if standing is None:
        return []
    distinct_problems = dict.fromkeys(to_json(study.problem) for study in studies)
    problems = list(distinct_problems)[:_MOST_PROBLEMS]
    winners = standing.winners(lambda won: won.row["problem"] in problems)
    winners.sort(key=lambda won: won.row["time_ms"])
    tables = []
    for problem in problems:
        rows = [won.row for won in winners if won.row["problem"] == problem]
        if len(rows) > 1:
            entries = _side_by_side(store, hindsight, rows[:_MOST_DEVICES])
            tables.append({"problem": json.loads(problem), "entries": entries})
    return tables


def _side_by_side(store: Store, hindsight: Hindsight, winners: list[Row]) -> list[Row]:
    """Add to each winner its config's trial, if any, on the device class of every one."""
    trials = store.read(
        "trials",
        [*JUDGED, "time_ms"],
        phase="search",
        fingerprint=[winner["fingerprint"] for winner in winners],
        config=[winner["config"] for winner in winners],
    )
    tried = {(row["device_class"], row["config"]): row for row in rows_of(hindsight.corrected(trials))}
    entries = []
    for winner in winners:
        elsewhere = [tried.get((other["device_class"], winner["config"])) for other in winners]
        entries.append(winner | {"values": Won(winner).config, "metrics": Won(winner).metrics, "elsewhere": elsewhere})
    return entries
