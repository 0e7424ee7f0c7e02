"""Stored results as tables and files."""

import json
import os
import shlex
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from tunefleet.core.aims import Aims
from tunefleet.core.errors import InputError, suggest
from tunefleet.core.files import Location
from tunefleet.core.labels import checked_labels
from tunefleet.core.spelling import is_cold
from tunefleet.core.values import Wanted
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.naming import winners_file_named
from tunefleet.output_files import format_of_file, write_output
from tunefleet.reports.export.selection import Selection, Wishes
from tunefleet.reports.export.tables import WRITERS
from tunefleet.reports.export.wide_table import wide_table
from tunefleet.reports.summary import JobResult
from tunefleet.search.objectives import PLAIN
from tunefleet.storage.finalists import winner_from_a_front
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import Store
from tunefleet.subjects import Found, Subject, find_subject, objective_of_job, store_of, warn_of_damage
from tunefleet.workloads.aims import aimed, overridden

_SHIPPED = ("winners", "python", "header")
FORMATS = (*_SHIPPED, *WRITERS)
_OF_ONE_VERSION = (*_SHIPPED, "t4", "space")
_BY_OBJECTIVE = (*_SHIPPED, "json", "t4")
_FORMAT_OF_ENDING = {
    "winners.json": "winners",
    ".py": "python",
    ".t4.json": "t4",
    ".space.parquet": "space",
    ".h": "header",
    ".json": "json",
    ".csv": "csv",
    ".parquet": "parquet",
}


def _select(found: Found, store: Store, wishes: Wishes) -> Selection:
    """The objective is the job's, or else the workload's, as far as the wishes do not override it."""
    objective = found.workload.objective if found.workload else PLAIN
    if found.job:
        objective = objective_of_job(found.job)
    asked = overridden(objective, wishes.aims)
    standing = None
    if found.workload:
        workload = replace(found.workload, objective=objective)
        if asked != objective:  # A job's own objective stands, even if the file has lost its metrics since.
            workload = aimed(workload, wishes.aims)
        machine = ThisMachine(workload.device_language)
        standing = Standing(store, workload, machine.has, wishes.cache or _cache_mode(found, store))
    job_id = found.job.job if found.job else None
    return Selection(store, found.name, standing, job_id, wishes, asked)


def _wishes(
    problem: Wanted | None, device: str | None, cache: str | None, all_versions: bool, labels: Mapping[str, str] | None
) -> Wishes:
    if cache is not None:
        cache = "cold" if is_cold(cache) else "warm"
    return Wishes(problem or {}, device, cache, all_versions, checked_labels(labels))


def _cache_mode(found: Found, store: Store) -> str:
    """A workload's results are its warm ones, unless it has only been tuned cold."""
    if found.job:
        return str(found.job.settings["cache"])
    jobs = store.rows("jobs", ["settings"], workload=found.name)
    modes = {json.loads(job["settings"])["cache"].lower() for job in jobs}
    return "cold" if modes == {"cold"} else "warm"


def results(
    subject: Subject = None,
    *,
    problem: Wanted | None = None,
    device: str | None = None,
    cache: str | None = None,
    all_versions: bool = False,
    labels: Mapping[str, str] | None = None,
    store: Location | None = None,
) -> Any:
    """Return the search trials of a job or a workload as an Arrow table, with a typed column for each parameter."""
    opened = store_of(subject, store)
    wishes = _wishes(problem, device, cache, all_versions, labels)
    selection = _select(find_subject(subject, opened), opened, wishes)
    table = wide_table(selection.trials())
    _warn(selection)
    return table


def export(
    subject: Subject = None,
    output: Location | None = None,
    *,
    format: str | None = None,
    problem: Wanted | None = None,
    device: str | None = None,
    cache: str | None = None,
    all_versions: bool = False,
    labels: Mapping[str, str] | None = None,
    store: Location | None = None,
    **objective: Unpack[Aims],
) -> bytes:
    """Return a job's or a workload's results as `tune export` writes them, and write them to any `output`."""
    form = _choose_format(format, output)
    if all_versions and form in _OF_ONE_VERSION:
        raise InputError(f"--all-versions: the format {form} holds one version. Use csv, parquet or json.")
    aims = {name: given for name, given in objective.items() if given is not None}
    wishes = replace(_wishes(problem, device, cache, all_versions, labels), aims=aims)
    if not isinstance(subject, JobResult) and (file := winners_file_named(store)):
        from tunefleet.file_export import export_from_file

        if aims:
            raise InputError(f"--{next(iter(aims))}: {file} is a winners file, and this needs a store")
        return export_from_file(file, subject, form, wishes, output)
    opened = store_of(subject, store)
    found = find_subject(subject, opened)
    selection = _select(found, opened, wishes)
    content = _shipped(selection, found, form, output) if form in _SHIPPED else WRITERS[form](selection)
    if form in _BY_OBJECTIVE and not all_versions:
        _warn_of_other_objectives(selection, takes_fronts=form in _SHIPPED)
    _warn(selection)
    if output:
        write_output(output, content, opened, found.workload, form)
    return content


def _choose_format(asked: str | None, output: Location | None) -> str:
    if asked:
        form = asked.strip().lower()
        if form not in FORMATS:
            raise InputError(f"--format: there is no format {asked!r}. {suggest(form, FORMATS)}")
        return form
    if not output:
        return "json"
    if format_of_file(output) == "winners":
        return "winners"
    for ending, form in _FORMAT_OF_ENDING.items():
        if os.fspath(output).lower().endswith(ending):
            return form
    raise InputError(f"--format: the name {output} does not tell the format. {suggest('', FORMATS)}")


def _shipped(selection: Selection, found: Found, form: str, output: Location | None) -> bytes:
    from tunefleet.reports.winners.c_header import c_header, require_header_for
    from tunefleet.reports.winners.python_module import python_module
    from tunefleet.shipping import shipped_winners, winners_file

    standing = selection.standing
    if not standing or not found.is_readable:
        place = selection.store.location
        raise InputError(f"the store {place} has no winner of {selection.workload}, or its file cannot be read")
    if form == "header":  # Before the checks, which take long.
        require_header_for(standing.workload.language)
    machine = ThisMachine(standing.workload.device_language)
    if form == "winners":
        return winners_file(standing, machine, selection.has_study_of, output, found.is_kept)
    write = c_header if form == "header" else python_module
    return write(shipped_winners(standing, machine, selection.has_study_of)).encode()


def _warn(selection: Selection) -> None:
    """Warn the caller of a public function of damaged files, or else of stale results."""
    is_of_present_files = not selection.job and not selection.wishes.all_versions
    has_stale = is_of_present_files and not all(stands for _, stands in selection.winners())
    if selection.standing:
        selection.standing.require_intact(surely=True)
    warn_of_damage(selection.store, stacklevel=4)
    if has_stale and not selection.store.damaged:
        warnings.warn("some results are from before the workload's last edit", stacklevel=3)


def _warn_of_other_objectives(selection: Selection, takes_fronts: bool) -> None:
    others = selection.of_other_objectives()
    if takes_fronts and selection.standing:
        others = [won for won in others if not winner_from_a_front(selection.standing, won)]
    if others:
        options = "; ".join(dict.fromkeys(shlex.join(won.objective.options(selection.objective)) for won in others))
        cause = f"some problems have not been tuned to {selection.objective}"
        warnings.warn(f"{cause}. For the winners that they have, export with: {options}", stacklevel=3)
