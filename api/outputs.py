"""Stored results as tables, files and comparisons."""

import os
import uuid
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunefleet.lookup import find_workload
from tunefleet.reports.choices import standing_winners
from tunefleet.reports.exports import WRITERS
from tunefleet.reports.selection import Selection, wide_table
from tunefleet.reports.summary import JobResult
from tunefleet.search.axes import Value
from tunefleet.search.errors import InputError, suggest
from tunefleet.storage.jobs import find_job, read_jobs
from tunefleet.storage.store import Store
from tunefleet.workloads.loading import builtin_files, load_workload
from tunefleet.workloads.model import Workload

if TYPE_CHECKING:
    from tunefleet.reports.comparison import Comparison

Location = str | os.PathLike[str]
Subject = JobResult | Workload | Location | None
Problems = Mapping[str, Value | Sequence[Value]] | None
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


def _select(subject: Subject, store: Location | None, problem: Problems, device: str | None) -> Selection:
    """The subject is a job or a workload. With none, it is the latest job's workload."""
    opened, job = _store_of(subject, store), None
    if subject is None or isinstance(subject, JobResult | Workload):
        job = subject.job if isinstance(subject, JobResult) else None
        name = subject.name if isinstance(subject, Workload) else find_job(opened, job).workload
    elif (typed := os.fspath(subject)) in (stored := {row["workload"] for row in opened.rows("jobs", ["workload"])}):
        name = typed
    elif Path(typed).exists() or typed.lower() in builtin_files():
        name = load_workload(typed).name
    else:
        try:
            record = find_job(opened, typed)
        except InputError as error:
            raise InputError(f"{error} Nor is it a workload. {suggest(typed, stored)}") from None
        job, name = record.job, record.workload
    return Selection(opened, job, name, problem or {}, device)


def results(
    subject: Subject = None, *, problem: Problems = None, device: str | None = None, store: Location | None = None
) -> Any:
    """Return the search trials of a job or a workload as an Arrow table, with a typed column for each parameter."""
    table = wide_table((selection := _select(subject, store, problem, device)).trials())
    _warn(selection.store)
    return table


def export(
    subject: Subject = None,
    output: Location | None = None,
    *,
    format: str | None = None,
    problem: Problems = None,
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
    selection = _select(subject, store, problem, device)
    content = _header(subject, selection) if form == "header" else WRITERS[form](selection)
    _warn(selection.store)
    if output:
        _write(output, content)
    return content


def _header(subject: Subject, selection: Selection) -> bytes:
    from tunefleet.reports.c_header import c_header

    is_named = isinstance(subject, Workload) or (subject and not selection.job and Path(str(subject)).exists())
    workload = find_workload(subject if is_named else str(selection.workload), selection.store)  # type: ignore[arg-type]
    wanted = {(row["problem"], row["device_class"]) for row in selection.read("winners", []).to_pylist()}
    winners = [
        each
        for each in standing_winners(selection.store, workload)
        if (each.row["problem"], each.row["device_class"]) in wanted
    ]
    if not (current := [each for each in winners if not each.stale]):
        cause = "only winners from before its last edit" if winners else "no winner"
        raise InputError(
            f"for {workload.name}, the store {selection.store.location} has {cause}. Run `tune submit` first."
        )
    return c_header(workload, current).encode()


def report(
    job: JobResult | str | None = None, output: Location = "report.html", *, store: Location | None = None
) -> Path:
    """Write a job's report, by default the latest job's, as one HTML file that works offline."""
    from tunefleet.reports.page import report_page

    opened = _store_of(job, store)
    typed = job.job if isinstance(job, JobResult) else job
    of_workload = read_jobs(opened, workload=typed) if typed else []
    return _write(
        output,
        report_page(opened, of_workload[-1] if of_workload else find_job(opened, typed)).encode(errors="replace"),
    )


def compare(before: JobResult | str, after: JobResult | str, *, store: Location | None = None) -> "Comparison":
    """Say what became faster or slower from one job to another, as `tune compare` does."""
    from tunefleet.reports.comparison import compare_jobs

    opened = _store_of(after, store)
    return compare_jobs(
        opened, *(find_job(opened, each.job if isinstance(each, JobResult) else each) for each in (before, after))
    )


def _warn(store: Store) -> None:
    for text in store.warnings():
        warnings.warn(text.removeprefix("warning: "), stacklevel=3)


def _write(output: Location, content: bytes) -> Path:
    """A failed write leaves what was there."""
    path = Path(output).expanduser()
    temporary = path.resolve().parent / f".{uuid.uuid4().hex}.tmp"
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                temporary.write_bytes(content)
                temporary.replace(path.resolve())
            finally:
                temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"--output: {path} cannot be written: {error.strerror}") from None
    return path
