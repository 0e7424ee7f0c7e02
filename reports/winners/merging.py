"""Brings new winners into a file, and drops the entries that no longer stand."""

from collections.abc import Iterator
from dataclasses import replace

from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.reports.winners.entries import Entry, Winners, require_objective, require_workload
from tunefleet.reports.winners.freshness import facts_of, is_fresh, lacks_only_data
from tunefleet.reports.winners.specialising import entry_for
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing
from tunefleet.workloads.builtin_files import builtin_files
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload


def no_winners(workload: Workload) -> Winners:
    order = [*workload.problem, *workload.space.names]
    return Winners(
        workload=workload.name,
        language=workload.language.name,
        problem=dict(workload.problem),
        order=order,
        devices={},
        entries=[],
        builtin=workload.path in [str(file) for file in builtin_files().values()],
        objective=workload.objective_key,
        aims=workload.objective.as_json() if workload.objective_key else {},
    )


def merged(old: Winners, new: Winners, file: Location) -> Winners:
    """For each device class, cache mode and problem that it has, `new` replaces all of the old entries."""
    require_workload(old, new.workload, file)
    require_objective(old, new.objective, file)
    if old.entries and _is_of_another_version(old, new):
        cause = f"{file} and the other winners were tuned with different versions of {old.workload}"
        raise InputError(f"{cause}. Export onto the older file, which removes what no longer stands.")
    replaced = set(map(_place, new.entries))
    kept = [entry for entry in old.entries if _place(entry) not in replaced]
    return replace(new, devices=old.devices | new.devices, entries=[*kept, *new.entries])


def news(standing: Winners, new: Winners) -> Winners:
    """Leave out the problems that have the same winner as before, and serve other sizes already.

    This export may not have checked those sizes, or may have found another stand-in for them.
    """
    winners = {_place(entry): entry.config for entry in new.entries if entry.won}
    same = {_place(entry) for entry in standing.entries if entry.won and winners.get(_place(entry)) == entry.config}
    settled = same & {_place(entry) for entry in standing.entries if entry.open}
    return replace(new, entries=[entry for entry in new.entries if _place(entry) not in settled])


def _is_of_another_version(old: Winners, new: Winners) -> bool:
    if old.problem.keys() != new.problem.keys() or set(old.order) != set(new.order):
        return True
    new_versions = {entry.version for entry in new.entries}
    return bool(new_versions) and new_versions != {entry.version for entry in old.entries}


def _place(entry: Entry) -> tuple[str, str, str]:
    return entry.device_class, entry.cache, to_json(entry.problem)


def still_standing(winners: Winners, standing: Standing) -> Winners:
    """Judge a file's entries by the workload as it is now, and by what this store knows of them."""
    if winners.workload != standing.workload.name:
        return winners
    return replace(winners, entries=list(_standing_entries(winners, standing)))


def _standing_entries(winners: Winners, standing: Standing) -> Iterator[Entry]:
    workload = standing.workload
    for entry in winners.entries:
        config = to_json(entry.config)
        if standing.evidence.fault(config, to_json(entry.problem), entry.device_class):
            continue
        serves_others = not standing.evidence.fault(config, None, entry.device_class)
        if lacks_only_data(entry, workload):
            if serves_others or not entry.open:
                yield entry
        elif is_fresh(entry, winners, workload) and not _has_fallen(entry, standing):
            narrowed = _narrowed(entry, winners, workload, serves_others)
            if narrowed.won or narrowed.open:
                yield narrowed


def _narrowed(entry: Entry, winners: Winners, workload: Workload, serves_others: bool) -> Entry:
    """A constraint that is new binds it too. One that is gone still does, since it was checked only within that."""
    instance = Instance(workload, entry.problem, facts_of(winners, entry.device_class), entry.cache == "cold")
    plan = instance.plan({name: entry.config[name] for name in workload.space.names})
    now = entry_for(
        replace(plan, generated=entry.generated), entry.device_class, entry.open if serves_others else [], entry.won
    )
    if not now.open:
        return now
    return replace(now, holds=list(dict.fromkeys([*entry.holds, *now.holds])))


def _has_fallen(entry: Entry, standing: Standing) -> bool:
    """Whether this store has tuned its problem for these very files, and none of its winners for that holds."""
    if entry.cache != standing.cache:
        return False
    stored = standing.winners_on(to_json(entry.problem))
    own = [
        won
        for won in stored
        if won.device_class == entry.device_class and won.row["source_hash"] == standing.workload.source_hash
    ]
    return any(won.config == entry.config for won in own) and not any(map(standing.holds, own))
