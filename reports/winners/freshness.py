"""Tells whether an entry is still one of the workload as it is now."""

from tunefleet.core.errors import InputError
from tunefleet.reports.winners.entries import Entry, Winners
from tunefleet.reports.winners.specialising import files_hash
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.model import Workload


def facts_of(winners: Winners, device_class: str) -> DeviceFacts:
    return DeviceFacts.from_json(winners.devices[device_class])


def is_fresh(entry: Entry, winners: Winners, workload: Workload) -> bool:
    """Whether it was tuned for these files, and the space still has it."""
    if entry.problem.keys() != workload.problem.keys():
        return False
    try:
        instance = Instance(workload, entry.problem, facts_of(winners, entry.device_class))
        return entry.files_hash == files_hash(workload, entry.problem) and is_listed(instance, entry.config)
    except InputError:
        return False
