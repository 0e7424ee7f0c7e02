"""Brings new winners into a file, and drops the entries that no longer stand."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from pydantic import TypeAdapter, ValidationError

from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.reports.winners.entries import Entry, Winners
from tunefleet.reports.winners.file import damaged, read_winners
from tunefleet.reports.winners.freshness import is_fresh
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing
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
    )


def read_strictly(file: Location) -> Winners:
    """A lookup has no time to check every type. What is about to be written again has."""
    winners = read_winners(file)
    try:
        TypeAdapter(Winners).validate_python(asdict(winners))
        for entry in winners.entries:
            winners.devices[entry.device_class]
    except (ValidationError, KeyError) as error:
        raise damaged(file, error) from None
    return winners


def merged(old: Winners, new: Winners, file: Location) -> Winners:
    """For each device class, cache mode and problem that it has, `new` replaces all of the old entries."""
    if old.workload != new.workload:
        raise InputError(f"{file} has the winners of {old.workload}, not of {new.workload}. Choose another file.")
    replaced = set(map(_place, new.entries))
    kept = [entry for entry in old.entries if _place(entry) not in replaced]
    return replace(new, devices=old.devices | new.devices, entries=[*kept, *new.entries])


def _place(entry: Entry) -> tuple[str, str, str]:
    return entry.device_class, entry.cache, to_json(entry.problem)


def still_standing(winners: Winners, standing: Standing) -> Winners:
    """Judge a file's entries by the workload as it is now, and by what this store knows of them."""
    if winners.workload != standing.workload.name:
        return winners
    return replace(winners, entries=list(_standing_entries(winners, standing)))


def _standing_entries(winners: Winners, standing: Standing) -> Iterator[Entry]:
    for entry in winners.entries:
        config = to_json(entry.config)
        problem = to_json(entry.problem)
        if not is_fresh(entry, winners, standing.workload) or _has_fallen(entry, standing):
            continue
        if standing.evidence.fault(config, problem, entry.device_class):
            continue
        if not standing.evidence.fault(config, None, entry.device_class):
            yield entry
        elif entry.won:
            yield closed(entry)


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


def closed(entry: Entry) -> Entry:
    """Return it for its own problem alone."""
    own_problem = [f"{name} == {entry.problem[name]!r}" for name in entry.open]
    return replace(entry, holds=list(dict.fromkeys([*own_problem, *entry.holds])))
