"""Tells whether an entry is still one of the workload as it is now."""

from tunefleet.core.errors import InputError
from tunefleet.reports.winners.entries import Entry, Winners
from tunefleet.reports.winners.specialising import files_hash, version_of
from tunefleet.search.expressions.parse import Scope
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.model import Workload
from tunefleet.workloads.templates import fill_placeholders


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


def lacks_only_data(entry: Entry, workload: Workload) -> bool:
    """Whether a data file of its problem is not here, and all that can be compared without it is as it was."""
    has_same_names = entry.problem.keys() == workload.problem.keys() and entry.config.keys() == {*workload.space.names}
    if not has_same_names or entry.version != version_of(workload):
        return False
    for name, values in workload.space.parameters.items():
        if isinstance(values, tuple) and entry.config[name] not in values:
            return False
    scope = Scope(entry.problem, workload.derived).bind(entry.config)
    return not all(workload.bundle.find(fill_placeholders(path, scope)) for path in workload.file_fills.values())
