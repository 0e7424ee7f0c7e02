"""Stored results as tables, files and comparisons."""

import contextlib
import json
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunefleet.core.errors import InputError, TuneError, suggest
from tunefleet.core.files import Location
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.output_files import write_output
from tunefleet.reports.export.selection import Selection
from tunefleet.reports.export.tables import WRITERS
from tunefleet.reports.export.wide_table import wide_table
from tunefleet.reports.summary import JobResult
from tunefleet.storage.jobs import JobRecord, find_job, read_jobs
from tunefleet.storage.kept_workloads import workload_of
from tunefleet.storage.named_workloads import as_it_is_now, latest_job_of
from tunefleet.storage.origins import Origins
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import Store
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import Wanted
from tunefleet.workloads.readers.load import builtin_files, load_workload

if TYPE_CHECKING:
    from tunefleet.reports.comparison import Comparison

Subject = JobResult | Workload | Location | None
FORMATS = ("header", *WRITERS)
_ENDINGS = {
    ".t4.json": "t4",
    ".space.parquet": "space",
    ".h": "header",
    ".hpp": "header",
    ".json": "json",
    ".csv": "csv",
    ".parquet": "parquet",
}


def _store_of(subject: Subject, store: Location | None) -> Store:
    return Store(store or (subject.store if isinstance(subject, JobResult) else None))


def _select(
    subject: Subject, store: Location | None, problem: Wanted | None, device: str | None
) -> tuple[Selection, bool]:
    """The subject is a job or a workload; with none, the latest job's workload. Also say if its file can be read."""
    opened, record, workload = _store_of(subject, store), None, None
    if isinstance(subject, Workload):
        name, workload = subject.name, subject
    elif subject is None or isinstance(subject, JobResult):
        record = find_job(opened, subject.job if subject else None)
        name = record.workload
    elif (typed := os.fspath(subject)) in (stored := {row["workload"] for row in opened.rows("jobs", ["workload"])}):
        name, record = typed, latest_job_of(typed, opened)
    elif Path(typed).exists() or typed.lower() in builtin_files():
        name = (workload := load_workload(typed)).name
    else:
        try:
            record = find_job(opened, typed)
        except InputError as error:
            raise InputError(f"{error} Nor is it a workload. {suggest(typed, stored)}") from None
        name = record.workload
    job = record if record and subject is not None and subject != name else None
    is_readable = True
    if record and record.files:
        workload, is_readable = _known_workload(opened, record, name)
    standing = None
    if workload:
        cache = job.settings["cache"] if job else _usual_cache(opened, name)
        standing = Standing(opened, workload, ThisMachine(workload.kernel.language).has, cache)
    return Selection(opened, name, standing, job.job if job else None, problem or {}, device), is_readable


def _known_workload(store: Store, record: JobRecord, name: str) -> tuple[Workload | None, bool]:
    """Results stay usable while their workload is being edited, by the files that its job kept."""
    for read, is_as_it_is_now in ((as_it_is_now, True), (workload_of, False)):
        with contextlib.suppress(TuneError):
            if (workload := read(store, record)).name == name:
                return workload, is_as_it_is_now
    return None, False


def _usual_cache(store: Store, name: str) -> str:
    """A workload's results are its warm ones, unless it has only been tuned cold."""
    modes = {json.loads(row["settings"])["cache"].lower() for row in store.rows("jobs", ["settings"], workload=name)}
    return "cold" if modes == {"cold"} else "warm"


def results(
    subject: Subject = None, *, problem: Wanted | None = None, device: str | None = None, store: Location | None = None
) -> Any:
    """Return the search trials of a job or a workload as an Arrow table, with a typed column for each parameter."""
    selection, _ = _select(subject, store, problem, device)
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
    store: Location | None = None,
) -> bytes:
    """Return a job's or a workload's results as `tune export` writes them, and write them to any `output`."""
    by_ending = (form for ending, form in _ENDINGS.items() if os.fspath(output or "").lower().endswith(ending))
    form = (format or next(by_ending, "" if output else "json")).strip().lower()
    form = "header" if form in ("c", "h") else form
    if form not in FORMATS:
        cause = f"there is no format {format!r}" if format else f"the name {output} does not tell the format"
        raise InputError(f"--format: {cause}. {suggest(form, FORMATS)}")
    selection, is_readable = _select(subject, store, problem, device)
    content = _header(selection, is_readable) if form == "header" else WRITERS[form](selection)
    _warn(selection)
    if output:
        write_output(output, content, selection.store, selection.standing.workload if selection.standing else None)
    return content


def _header(selection: Selection, is_readable: bool) -> bytes:
    from tunefleet.headers import header_text

    if not (standing := selection.standing) or not is_readable:
        place = selection.store.location
        raise InputError(f"the store {place} has no winner of {selection.workload}, or its file cannot be read")
    return header_text(standing, ThisMachine(standing.workload.kernel.language), selection.has_study_of).encode()


def report(
    job: JobResult | str | None = None, output: Location | None = None, *, store: Location | None = None
) -> Path:
    """Write the report of a job, or of a workload's latest job, as one HTML file that works offline.

    With no `output` that is report.html, unless a file of that name is there and is no report.
    """
    from tunefleet.reports.page import is_report, report_page

    opened = _store_of(job, store)
    typed = job.job if isinstance(job, JobResult) else job
    workload = load_workload(typed) if typed and Path(typed).is_file() else None
    record = (_latest_job(opened, workload) if workload else latest_job_of(typed or "", opened)) or find_job(
        opened, typed
    )
    if not output:
        output = "report.html"
        if os.path.exists(output) and not is_report(Path(output)):
            raise InputError(f"{output} is there, and tunefleet did not write it. Name another file with --output.")
    if Path(output).suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(f"--output: the report is an HTML page, so its name must end in .html, unlike {output}")
    page = report_page(opened, record).encode(errors="replace")
    _warn_of_damage(opened)
    return write_output(output, page, opened, workload)


def _latest_job(store: Store, workload: Workload) -> JobRecord:
    """Return the latest job of these very files or, if there is none, of an earlier version."""
    origins = Origins(store, workload, lambda _: False)
    jobs = [each for each in read_jobs(store, workload=workload.name) if origins.is_kin({"job": each.job})]
    current = [each for each in jobs if (made := origins.of_job(each.job)) and made.source_hash == workload.source_hash]
    if not jobs:
        raise InputError(f"the store {store.location} has no job of {workload.origin}")
    return (current or jobs)[-1]


def compare(before: JobResult | str, after: JobResult | str, *, store: Location | None = None) -> "Comparison":
    """Say what became faster or slower from one job to another, as `tune compare` does."""
    from tunefleet.reports.comparison import compare_jobs

    opened = _store_of(after, store)
    return compare_jobs(
        opened, *(find_job(opened, each.job if isinstance(each, JobResult) else each) for each in (before, after))
    )


def _warn(selection: Selection) -> None:
    has_stale = not selection.job and not all(stands for _, stands in selection.winners())
    if selection.standing:
        selection.standing.require_intact(surely=True)
    _warn_of_damage(selection.store, depth=4)
    if has_stale and not selection.store.damaged:
        warnings.warn("some results are from before the workload's last edit", stacklevel=3)


def _warn_of_damage(store: Store, depth: int = 3) -> None:
    for text in store.warnings():
        warnings.warn(text.removeprefix("warning: "), stacklevel=depth)
