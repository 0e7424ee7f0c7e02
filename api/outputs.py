"""Stored results as tables, files and comparisons."""

import contextlib
import json
import os
import shlex
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from tunefleet.core.aims import Aims
from tunefleet.core.errors import InputError, TuneError, suggest
from tunefleet.core.files import Location
from tunefleet.core.labels import checked_labels
from tunefleet.core.spelling import is_cold
from tunefleet.core.values import Wanted
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.output_files import format_of_file, write_output
from tunefleet.reports.export.selection import Selection, Wishes
from tunefleet.reports.export.tables import WRITERS
from tunefleet.reports.export.wide_table import wide_table
from tunefleet.reports.summary import JobResult
from tunefleet.reports.winners.file import is_winners_file
from tunefleet.search.objectives import PLAIN, Objective
from tunefleet.storage.jobs import JobRecord, find_job, read_jobs
from tunefleet.storage.kept_workloads import workload_of
from tunefleet.storage.named_workloads import as_it_is_now, latest_job_of
from tunefleet.storage.origins import Origins
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import Store
from tunefleet.workloads.aims import aimed, overridden
from tunefleet.workloads.builtin_files import builtin_files
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import load_workload

if TYPE_CHECKING:
    from tunefleet.reports.comparison import Comparison

Subject = JobResult | Workload | Location | None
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


@dataclass(frozen=True)
class _Found:
    """What a subject names: a workload, and perhaps one `job` of it.

    `workload` is None if no files of it are known. If they are not `is_readable` where they lay, it is a job's copy.
    So is one that `is_kept`, whose file is gone.
    """

    name: str
    workload: Workload | None = None
    is_readable: bool = True
    job: JobRecord | None = None
    is_kept: bool = False


def _store_of(subject: Subject, store: Location | None) -> Store:
    if not store and isinstance(subject, JobResult):
        return Store(subject.store)
    return Store(store)


def _job_id(job: JobResult | str | None) -> str | None:
    return job.job if isinstance(job, JobResult) else job


def _find_subject(subject: Subject, store: Store) -> _Found:
    """The subject is a job or a workload; with none, the latest job's workload."""
    if isinstance(subject, Workload):
        return _Found(subject.name, subject)
    if subject is None:
        return _workload_of_job(store, find_job(store, None))
    if isinstance(subject, JobResult):
        record = find_job(store, subject.job)
        return replace(_workload_of_job(store, record), job=record)

    typed = os.fspath(subject)
    stored_names = {row["workload"] for row in store.rows("jobs", ["workload"])}
    if typed in stored_names:
        latest = latest_job_of(typed, store)
        if latest is None:
            return _Found(typed)
        return _workload_of_job(store, latest)
    if Path(typed).exists() or typed.lower() in builtin_files():
        workload = load_workload(typed)
        return _Found(workload.name, workload)
    try:
        record = find_job(store, typed)
    except InputError as error:
        raise InputError(f"{error} Nor is it a workload. {suggest(typed, stored_names)}") from None
    return replace(_workload_of_job(store, record), job=record)


def _workload_of_job(store: Store, record: JobRecord) -> _Found:
    """Results stay usable while their workload is being edited, by the files that its job kept."""
    name = record.workload
    if not record.files:
        return _Found(name)
    with contextlib.suppress(TuneError):
        workload = as_it_is_now(store, record)
        if workload.name == name:
            return _Found(name, workload, is_kept=not workload.path)
    with contextlib.suppress(TuneError):
        workload = workload_of(store, record)
        if workload.name == name:
            return _Found(name, workload, is_readable=False)
    return _Found(name, is_readable=False)


def _select(found: _Found, store: Store, wishes: Wishes) -> Selection:
    """The objective is the job's, or else the workload's, as far as the wishes do not override it."""
    objective = found.workload.objective if found.workload else PLAIN
    if found.job:
        objective = _objective_of(found.job)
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


def _objective_of(record: JobRecord) -> Objective:
    return Objective.from_json(record.settings.get("objective"))


def _wishes(
    problem: Wanted | None, device: str | None, cache: str | None, all_versions: bool, labels: Mapping[str, str] | None
) -> Wishes:
    if cache is not None:
        cache = "cold" if is_cold(cache) else "warm"
    return Wishes(problem or {}, device, cache, all_versions, checked_labels(labels))


def _cache_mode(found: _Found, store: Store) -> str:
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
    opened = _store_of(subject, store)
    wishes = _wishes(problem, device, cache, all_versions, labels)
    selection = _select(_find_subject(subject, opened), opened, wishes)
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
    if not isinstance(subject, JobResult) and is_winners_file(file := store or os.environ.get("TUNE_STORE")):
        from tunefleet.file_export import export_from_file

        assert file
        if aims:
            raise InputError(f"--{next(iter(aims))}: {file} is a winners file, and this needs a store")
        return export_from_file(file, subject, form, wishes, output)
    opened = _store_of(subject, store)
    found = _find_subject(subject, opened)
    selection = _select(found, opened, wishes)
    if form in _BY_OBJECTIVE and not all_versions:
        _warn_of_other_objectives(selection)
    content = _shipped(selection, found, form, output) if form in _SHIPPED else WRITERS[form](selection)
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


def _shipped(selection: Selection, found: _Found, form: str, output: Location | None) -> bytes:
    from tunefleet.reports.winners.c_header import c_header
    from tunefleet.reports.winners.python_module import python_module
    from tunefleet.shipping import shipped_winners, winners_file

    standing = selection.standing
    if not standing or not found.is_readable:
        place = selection.store.location
        raise InputError(f"the store {place} has no winner of {selection.workload}, or its file cannot be read")
    if form == "header" and standing.workload.command:
        raise InputError("a C header launches a kernel, and this is a command. Export --format winners or python.")
    if form == "header" and standing.workload.language.imports_modules:
        raise InputError("a C header cannot call a Python kernel. Export --format winners or python.")
    machine = ThisMachine(standing.workload.device_language)
    if form == "winners":
        return winners_file(standing, machine, selection.has_study_of, output, found.is_kept)
    write = c_header if form == "header" else python_module
    return write(shipped_winners(standing, machine, selection.has_study_of)).encode()


def report(
    job: JobResult | str | None = None,
    output: Location | None = None,
    *,
    store: Location | None = None,
    **objective: Unpack[Aims],
) -> Path:
    """Write the report of a job, or of a workload's latest job, as one HTML file that works offline.

    It ranks by the job's objective, or by the one that is given. A workload's jobs that had that one come first.
    With no `output` the file is report.html, unless a file of that name is there and is no report.
    """
    from tunefleet.reports.page import is_report, report_page

    opened = _store_of(job, store)
    typed = _job_id(job)
    workload = None
    if typed and Path(typed).is_file():
        workload = load_workload(typed)
        record = _latest_aimed(_jobs_of(opened, workload), objective)
    elif latest := latest_job_of(typed or "", opened):
        alike = [each for each in read_jobs(opened, workload=latest.workload) if bool(each.files) == bool(latest.files)]
        record = _latest_aimed(alike, objective)
    else:
        record = find_job(opened, typed)
    if not output:
        output = "report.html"
        if os.path.exists(output) and not is_report(Path(output)):
            raise InputError(f"{output} is there, and tunefleet did not write it. Name another file with --output.")
    if Path(output).suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(f"--output: the report is an HTML page, so its name must end in .html, unlike {output}")
    page = report_page(opened, record, objective).encode(errors="replace")
    _warn_of_damage(opened)
    return write_output(output, page, opened, workload)


def _jobs_of(store: Store, workload: Workload) -> list[JobRecord]:
    """Return the jobs of these very files or, if there is none, of earlier versions."""
    origins = Origins(store, workload, lambda _: False)
    jobs = [record for record in read_jobs(store, workload=workload.name) if origins.is_kin({"job": record.job})]
    if not jobs:
        raise InputError(f"the store {store.location} has no job of {workload.origin}")
    origin_of = {record.job: origins.of_job(record.job) for record in jobs}
    current = {job for job, origin in origin_of.items() if origin and origin.source_hash == workload.source_hash}
    return [record for record in jobs if record.job in current] or jobs


def _latest_aimed(jobs: list[JobRecord], aims: Mapping[str, Any]) -> JobRecord:
    """Return the latest job that had the objective asked for, or else the very latest."""
    for record in reversed(jobs):
        own = _objective_of(record)
        if str(overridden(own, aims)) == str(own):
            return record
    return jobs[-1]


def compare(
    before: JobResult | str,
    after: JobResult | str,
    *,
    store: Location | None = None,
    store_after: Location | None = None,
) -> "Comparison":
    """Say what became faster or slower from one job to another, as `tune compare` does."""
    from tunefleet.reports.comparison import compare_jobs

    first = _store_of(before if isinstance(before, JobResult) else after, store)
    second = _store_of(after, store_after or store) if store_after or isinstance(after, JobResult) else first
    return compare_jobs(first, find_job(first, _job_id(before)), second, find_job(second, _job_id(after)))


def _warn(selection: Selection) -> None:
    """Warn the caller of a public function of damaged files, or else of stale results."""
    is_of_present_files = not selection.job and not selection.wishes.all_versions
    has_stale = is_of_present_files and not all(stands for _, stands in selection.winners())
    if selection.standing:
        selection.standing.require_intact(surely=True)
    _warn_of_damage(selection.store, stacklevel=4)
    if has_stale and not selection.store.damaged:
        warnings.warn("some results are from before the workload's last edit", stacklevel=3)


def _warn_of_other_objectives(selection: Selection) -> None:
    if others := selection.other_objectives():
        options = "; ".join(shlex.join(objective.options(selection.objective)) for objective in others)
        cause = f"some problems have not been tuned to {selection.objective}"
        warnings.warn(f"{cause}. For the winners that they have, export with: {options}", stacklevel=3)


def _warn_of_damage(store: Store, stacklevel: int = 3) -> None:
    for text in store.warnings():
        warnings.warn(text.removeprefix("warning: "), stacklevel=stacklevel)
