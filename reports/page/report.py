"""A job's report: one HTML file that needs nothing else."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.labels import format_labels
from tunefleet.core.values import format_config
from tunefleet.reports import units
from tunefleet.reports.details import metric_columns
from tunefleet.reports.export.wide_table import typed_columns
from tunefleet.reports.judging import Judges
from tunefleet.reports.page.devices_section import across_devices
from tunefleet.reports.page.history_section import trend_of
from tunefleet.reports.page.search_section import JUDGED, MEASURED, SearchSection
from tunefleet.reports.page.sizes_section import across_sizes
from tunefleet.reports.page.workers_section import workers_of
from tunefleet.reports.summary import summarise
from tunefleet.reports.templating import render
from tunefleet.search.objectives import TIME, Objective
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.standing import Won
from tunefleet.storage.store import Store
from tunefleet.workloads.aims import check_objective, overridden
from tunefleet.workloads.model import Workload

_COLUMNS = ["worker", "phase", "samples_ms", "wall_ms"]
_MOST_STUDIES = 12
_MOST_CAUSES = 20


def report_page(store: Store, record: JobRecord, aims: Mapping[str, Any]) -> str:
    """`aims` override the job's objective."""
    job = summarise(store, record)
    trials = store.read("trials", [*JUDGED, *MEASURED, *_COLUMNS], job=record.job)
    own = Objective.from_json(record.settings.get("objective"))
    objective = overridden(own, aims)
    is_own = str(objective) == str(own)
    standing = Hindsight(store, record.workload).as_of(record.job)
    workload = standing.workload if standing else None
    if not is_own:
        _check_names(objective, workload, trials)
    winners = map(Won, store.rows("winners", job=record.job, workload=record.workload))
    section = SearchSection(store, trials, objective, Judges(workload, objective, winners), is_own)
    shown = zip(job.studies[:_MOST_STUDIES], record.extra.studies, strict=False)
    return render(
        "report.html",
        job=job,
        own=own,
        objective=objective,
        is_own=is_own,
        details=[section.of(study, stored) for study, stored in shown],
        trend=trend_of(store, record),
        sizes=across_sizes(store, record, job.studies),
        labels=format_labels(job.labels),
        machine=workers_of(trials),
        devices=across_devices(store, record, job.studies),
        most_causes=_MOST_CAUSES,
        config=lambda values: format_config(values).replace(",", ", "),
        units=units,
    )


def _check_names(objective: Objective, workload: Workload | None, trials: Any) -> None:
    """Raise for a metric that the job cannot have. Of an imported job, only its trials tell."""
    if workload:
        check_objective(replace(workload, objective=objective), "--")
        return
    metrics = {TIME, *metric_columns(trials)}
    for goal in objective.goals:
        if goal.metric not in metrics:
            raise InputError(
                f"--{goal.direction}: the job has no metric {goal.metric!r}. {suggest(goal.metric, metrics)}"
            )
    for requirement in objective.requirements:
        requirement.require_names({*metrics, *typed_columns(trials["config"]), *typed_columns(trials["problem"])})


def is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b": tuning report</title>\n<style>\nbody { margin: 0;" in file.read(4096)
    except OSError:
        return False
