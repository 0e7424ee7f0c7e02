"""The winners that stand, for every version of every workload in a store."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from tunefleet.core.errors import InputError
from tunefleet.search.objectives import Objective
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.named_workloads import as_it_is_now, latest_of_each_file
from tunefleet.storage.origins import IsHere
from tunefleet.storage.provenance import Provenances
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.storage.store import Store
from tunefleet.storage.versions import Versions
from tunefleet.workloads.model import Workload

IsHereIn = Callable[[str], IsHere]
"""Gets a language, and returns the test for this machine's device classes in it."""


def current_winners(store: Store, is_here: IsHereIn, provenances: Provenances) -> Iterator[tuple[Won, bool]]:
    """Yield what lookups give as exact, and whether that is for a workload file as it is now."""
    by_name: dict[str, list[JobRecord]] = {}
    for record in read_jobs(store):
        by_name.setdefault(record.workload, []).append(record)
    for name, jobs in by_name.items():
        present = list(_rules_of_present_files(store, jobs, is_here))
        winners = {won.row["study"]: won for standing in present for won in _winners(standing)}
        yield from ((won, True) for won in winners.values())
        earlier = _earlier_versions(jobs, present, provenances)
        if not earlier:
            continue
        versions = Versions(store, name, provenances)
        for source_hash, cache in earlier:
            if standing := versions.standing(source_hash, cache):
                for workload in _by_objective(standing.workload, jobs):
                    yield from ((won, False) for won in _winners(standing.for_objective_of(workload)))


def _rules_of_present_files(store: Store, jobs: list[JobRecord], is_here: IsHereIn) -> Iterator[Standing]:
    """Yield one for each workload file, cache mode and objective. A file that cannot be read has none."""
    for record in latest_of_each_file(jobs):
        with contextlib.suppress(InputError):
            for workload in _by_objective(as_it_is_now(store, record), jobs):
                for cache in ("warm", "cold"):
                    yield Standing(store, workload, is_here(workload.device_language), cache)


def _by_objective(workload: Workload, jobs: list[JobRecord]) -> list[Workload]:
    """Return the workload with each objective that one of the jobs had."""
    stored = {to_json(record.settings.get("objective")): record.settings.get("objective") for record in jobs}
    aimed = [replace(workload, objective=Objective.from_json(each)) for each in stored.values()]
    return list({each.objective_key: each for each in aimed}.values())


def _winners(standing: Standing) -> list[Won]:
    winners = standing.winners()
    standing.require_intact()
    return winners


def _earlier_versions(
    jobs: list[JobRecord], present: list[Standing], provenances: Provenances
) -> list[tuple[str, str]]:
    """Return each other version's hash, with each cache mode in which it was tuned."""
    present_hashes = {standing.workload.source_hash for standing in present}
    # Other versions of tunefleet may have hashed the present files otherwise.
    for standing in present:
        present_hashes.update(won.row["source_hash"] for won in standing.all_winners if standing.is_current(won))
    earlier = []
    for record in jobs:
        source_hash = provenances[record.job].source_hash
        if source_hash and source_hash not in present_hashes:
            earlier.append((source_hash, record.settings["cache"].lower()))
    return list(dict.fromkeys(earlier))
