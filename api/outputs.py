"""Stored results as tables, files and comparisons."""

import contextlib
import json
import os
import uuid
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunefleet.reports.exports import WRITERS
from tunefleet.reports.selection import Selection
from tunefleet.reports.summary import JobResult
from tunefleet.reports.wide_table import wide_table
from tunefleet.reports.winners import standing_winners, still_holds
from tunefleet.search.errors import InputError, suggest
from tunefleet.storage.jobs import find_job, read_jobs
from tunefleet.storage.kept_workloads import stored_workload
from tunefleet.storage.store import Store
from tunefleet.workloads.files import Location
from tunefleet.workloads.loading import builtin_files, load_workload
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import Wanted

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
) -> tuple[Selection, Workload | None]:
    """The subject is a job or a workload. With none, it is the latest job's workload."""
    opened, job, workload = _store_of(subject, store), None, None
    if isinstance(subject, Workload):
        name, workload = subject.name, subject
    elif subject is None or isinstance(subject, JobResult):
        job = subject.job if subject else None
        name = find_job(opened, job).workload
    elif (typed := os.fspath(subject)) in (stored := {row["workload"] for row in opened.rows("jobs", ["workload"])}):
        name = typed
    elif Path(typed).exists() or typed.lower() in builtin_files():
        name = (workload := load_workload(typed)).name
    else:
        try:
            record = find_job(opened, typed)
        except InputError as error:
            raise InputError(f"{error} Nor is it a workload. {suggest(typed, stored)}") from None
        job, name = record.job, record.workload
    with contextlib.suppress(InputError):  # Results stay usable while their workload is being edited.
        workload = workload or stored_workload(name, opened, job)
    return Selection(opened, job, name, problem or {}, device, workload.source_hash if workload else None), workload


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
    selection, workload = _select(subject, store, problem, device)
    content = _header(selection, workload) if form == "header" else WRITERS[form](selection)
    _warn(selection)
    if output:
        _spare_sources(output, workload)
        _write(output, content)
    return content


def _header(selection: Selection, workload: Workload | None) -> bytes:
    from tunefleet.reports.c_header import c_header

    store, rows = selection.store, selection.read("winners", ["extra"]).sort_by("finished_at").to_pylist()
    if not rows or not workload:
        raise InputError(
            f"the store {store.location} has no winner of {selection.workload}, or its file cannot be read"
        )
    wanted, cache = {(row["problem"], row["device_class"]) for row in rows}, json.loads(rows[-1]["extra"])["cache"]
    winners = [
        each
        for each in standing_winners(store, workload, cache)
        if (each.row["problem"], each.row["device_class"]) in wanted
    ]
    if not (current := [each for each in winners if still_holds(store, workload, each)]):
        raise InputError(f"{workload.name} has only winners from before its last edit, or wrong ones. Tune it again.")
    if len(current) < len(wanted):
        warnings.warn(f"{len(wanted) - len(current)} winner(s) no longer hold, and are left out", stacklevel=3)
    return c_header(workload, sorted(current, key=lambda each: each.row["finished_at"], reverse=True)).encode()


def report(
    job: JobResult | str | None = None, output: Location = "report.html", *, store: Location | None = None
) -> Path:
    """Write the report of a job, or of a workload's latest job, as one HTML file that works offline."""
    from tunefleet.reports.page import report_page

    opened = _store_of(job, store)
    typed = job.job if isinstance(job, JobResult) else job
    name = load_workload(typed).name if typed and Path(typed).is_file() else typed
    of_workload = read_jobs(opened, workload=name) if name else []
    record = of_workload[-1] if of_workload else find_job(opened, typed)
    if Path(output).suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(f"--output: the report is an HTML page, so its name must end in .html, unlike {output}")
    page = report_page(opened, record).encode(errors="replace")
    _warn_of_damage(opened)
    return _write(output, page)


def compare(before: JobResult | str, after: JobResult | str, *, store: Location | None = None) -> "Comparison":
    """Say what became faster or slower from one job to another, as `tune compare` does."""
    from tunefleet.reports.comparison import compare_jobs

    opened = _store_of(after, store)
    return compare_jobs(
        opened, *(find_job(opened, each.job if isinstance(each, JobResult) else each) for each in (before, after))
    )


def _warn(selection: Selection) -> None:
    hashes = set(selection.read("winners", ["source_hash"])["source_hash"].to_pylist())
    _warn_of_damage(selection.store, depth=4)
    if selection.source_hash and not selection.job and hashes - {selection.source_hash}:
        warnings.warn("some results are from before the workload's last edit", stacklevel=3)


def _warn_of_damage(store: Store, depth: int = 3) -> None:
    for text in store.warnings():
        warnings.warn(text.removeprefix("warning: "), stacklevel=depth)


def _spare_sources(output: Location, workload: Workload | None) -> None:
    path = Path(os.path.expanduser(output))
    if workload and os.path.isfile(path) and path.resolve() in map(workload.bundle.on_disk, workload.bundle.files):
        raise InputError(f"--output: {path} is one of the workload's own files. Choose another name.")


def _write(output: Location, content: bytes) -> Path:
    """A failed write leaves what was there."""
    path = Path(os.path.expanduser(output))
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
