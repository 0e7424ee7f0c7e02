"""Makes a module or a header from a winners file, which may have the devices of many stores."""

from dataclasses import replace

from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.naming import names_files, require_own_name
from tunefleet.output_files import write_output
from tunefleet.reports.export.selection import Wishes
from tunefleet.reports.winners.c_header import c_header
from tunefleet.reports.winners.file import read_winners
from tunefleet.reports.winners.freshness import is_fresh, lacks_only_data
from tunefleet.reports.winners.python_module import python_module
from tunefleet.storage.device_classes import matching_classes
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import matches_problem
from tunefleet.workloads.readers.load import as_workload

_WRITERS = {"header": c_header, "python": python_module}


def export_from_file(
    file: Location, subject: Workload | Location | None, form: str, wishes: Wishes, output: Location | None
) -> bytes:
    """Given a workload's files, it takes only the entries that are for those."""
    if form not in _WRITERS or wishes.labels:
        raise InputError(f"{file} has no trials and no jobs. It gives a module or a header, with no --label.")
    winners = read_winners(file)
    entries = winners.entries
    workload = None
    if subject and names_files(subject, winners):
        workload = as_workload(subject)
        entries = [each for each in entries if is_fresh(each, winners, workload) or lacks_only_data(each, workload)]
    require_own_name(workload or subject, winners, file)

    cache = wishes.cache or ("warm" if any(entry.cache == "warm" for entry in entries) else "cold")
    kinds = {name: facts["kind"] for name, facts in winners.devices.items()}
    classes = matching_classes(kinds, wishes.device or "all")
    entries = [entry for entry in entries if entry.cache == cache and entry.device_class in classes]
    entries = [entry for entry in entries if matches_problem(entry.problem, wishes.problem)]
    if not entries:
        raise InputError(f"{file} has no such winner, or only from before the workload's last edit")
    content = _WRITERS[form](replace(winners, entries=entries)).encode()
    if output:
        write_output(output, content, None, workload, form)
    return content
