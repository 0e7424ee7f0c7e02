"""A job's report, and the comparison of two jobs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from tunefleet.core.aims import Aims
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.output_files import write_output
from tunefleet.reports.summary import JobResult
from tunefleet.storage.jobs import JobRecord, find_job, read_jobs
from tunefleet.storage.named_workloads import latest_job_of
from tunefleet.storage.origins import Origins
from tunefleet.storage.store import Store
from tunefleet.subjects import objective_of_job, store_of, warn_of_damage
from tunefleet.workloads.aims import overridden
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import load_workload

if TYPE_CHECKING:
    from tunefleet.reports.comparison import Comparison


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
    from tunefleet.reports.page.report import is_report, report_page

    opened = store_of(job, store)
    typed = _job_id(job)
    workload = None
    if typed and os.path.isfile(os.path.expanduser(typed)):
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
    warn_of_damage(opened)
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
        own = objective_of_job(record)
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

    first = store_of(before if isinstance(before, JobResult) else after, store)
    second = first
    if store_after or isinstance(after, JobResult):
        second = store_of(after, store_after or store)
    return compare_jobs(first, find_job(first, _job_id(before)), second, find_job(second, _job_id(after)))


def _job_id(job: JobResult | str | None) -> str | None:
    return job.job if isinstance(job, JobResult) else job
