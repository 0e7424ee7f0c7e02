"""The winners of a store in the order of time, with the places where a time has surely changed."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from tunefleet.core.labels import Labels, has_labels
from tunefleet.core.results import Status
from tunefleet.core.values import Config, Problem
from tunefleet.search.objectives import PLAIN
from tunefleet.search.ranking.estimates import Estimate
from tunefleet.search.ranking.steps import Night, Step, find_steps
from tunefleet.storage.device_classes import compiler_of, driver_of
from tunefleet.storage.faults import FAULTS
from tunefleet.storage.namesakes import Namesakes, paths_of_namesakes
from tunefleet.storage.provenance import (
    Provenance,
    Provenances,
    changed_outside_files,
    changed_own_files,
    read_file_hashes,
    read_provenances,
)
from tunefleet.storage.standing import Won
from tunefleet.storage.store import Store, oldest_first
from tunefleet.storage.versions import Versions
from tunefleet.workloads.model import Workload


@dataclass(frozen=True)
class Shift:
    """A sure step in a series. The times are its levels on either side, and `ratio` is after over before.

    `job_before` and `commit_before` are those of the study just before it. `files` differ between the two jobs.
    """

    verdict: str
    ratio: float
    before_ms: float
    after_ms: float
    job_before: str
    commit_before: str | None
    files: list[str]


@dataclass(frozen=True)
class HistoryEntry:
    """A finished study. `status` is ok, unless its winner has failed since. A `change` begins with this study."""

    finished_at: str
    workload: str
    job: str
    study: str
    commit: str | None
    branch: str | None
    dirty: bool | None
    labels: dict[str, str]
    problem: Problem
    device: str
    device_class: str
    driver: str
    compiler: str
    cache: str
    objective: str
    source_hash: str
    config: Config
    time_ms: float
    default_time_ms: float | None
    metrics: dict[str, float]
    status: str
    change: Shift | None
    verified: str = ""


Series = list[HistoryEntry]
"""The studies of one workload, problem, device class, cache mode and objective, oldest first."""


def read_series(store: Store, workload: Workload | str | None, labels: Labels) -> list[Series]:
    """Return those of a workload, of all that have a name, or of the whole store. Only jobs with the labels count."""
    wanted = {}
    if workload is not None:
        wanted["workload"] = workload if isinstance(workload, str) else workload.name
    rows = oldest_first(store.rows("winners", None, **wanted))
    jobs = read_provenances(store, rows, **wanted)
    # Stores that were copied together by hand may have a study twice.
    by_study = {row["study"]: Won(row) for row in rows if has_labels(jobs[row["job"]].labels, labels)}
    winners = list(by_study.values())
    if isinstance(workload, Workload):
        others = paths_of_namesakes(jobs.values(), workload)
        winners = [won for won in winners if jobs[won.row["job"]].path not in others]
    statuses = _later_failures(store, winners, jobs, wanted)
    found = [_series(group, jobs, statuses) for group in _comparable(winners, jobs)]
    _add_own_files(store, found, wanted)
    return found


def in_order_of_time(found: list[Series]) -> list[HistoryEntry]:
    return sorted((entry for series in found for entry in series), key=lambda entry: entry.finished_at)


def objective_of(won: Won) -> str:
    """Return what the column `objective` says of a winner."""
    return won.objective_key or str(PLAIN)


def _comparable(winners: list[Won], jobs: Provenances) -> list[list[Won]]:
    by_name = defaultdict(list)
    for won in winners:
        by_name[won.row["workload"]].append(won)
    groups = defaultdict(list)
    for name, own in by_name.items():
        namesakes = Namesakes(jobs[won.row["job"]] for won in own)
        for won in own:
            place = namesakes.workload_of(jobs[won.row["job"]])
            is_checked = won.row["verified"] != "none"  # An unchecked winner may do no work.
            manner = (won.extra["cache"], is_checked, won.objective_key)
            groups[name, place, won.row["problem"], won.device_class, manner].append(won)
    return list(groups.values())


def _later_failures(store: Store, winners: list[Won], jobs: Provenances, wanted: dict[str, str]) -> dict[str, str]:
    """Return, by study, the status of each winner that fails for its own version of the files."""
    if not winners:
        return {}
    configs = sorted({won.row["config"] for won in winners})
    failures = store.rows("trials", ["workload", "job", "config", "extra"], status=FAULTS, config=configs, **wanted)
    failed = {(row["workload"], jobs.source_hash_of(row), row["config"]) for row in failures}
    suspects: dict[str, dict[str, list[Won]]] = defaultdict(lambda: defaultdict(list))
    for won in winners:
        source_hash = jobs[won.row["job"]].source_hash
        if (won.row["workload"], source_hash, won.row["config"]) in failed:
            suspects[won.row["workload"]][source_hash].append(won)
    statuses: dict[str, str] = {}
    for name, by_hash in suspects.items():
        versions = Versions(store, name, jobs)
        for source_hash, alike in by_hash.items():
            statuses |= _failures_in_version(versions, source_hash, alike)
    return statuses


def _failures_in_version(versions: Versions, source_hash: str, winners: list[Won]) -> dict[str, str]:
    standing = versions.standing(source_hash, "warm")  # A config fails in both cache modes.
    if standing is None:
        return {}
    by_study = {won.row["study"]: (won.row["config"], won.row["problem"], won.device_class) for won in winners}
    faults = {asked: standing.evidence.fault(*asked) for asked in set(by_study.values())}
    return {study: fault["status"] for study, asked in by_study.items() if (fault := faults[asked])}


def _series(winners: list[Won], jobs: Provenances, statuses: dict[str, str]) -> Series:
    """The time of a config that fails says nothing, so it takes no part in finding changes."""
    sound = [won for won in winners if won.row["study"] not in statuses]
    nights = [_night(before, won, jobs) for before, won in pairwise([*sound[:1], *sound])]
    changes = {}
    for step in find_steps(nights):
        after = sound[step.at]
        changes[after.row["study"]] = _shift(step, sound[step.at - 1], after, jobs)
    entries = []
    for won in winners:
        study = won.row["study"]
        entries.append(_entry(won, jobs[won.row["job"]], statuses.get(study, str(Status.OK)), changes.get(study)))
    return entries


def _version(won: Won, jobs: Provenances) -> str:
    """The workload file counts whole, since a change of its lists can change the winner."""
    return f"{won.row['source_hash']} {jobs[won.row['job']].entry_hash}"


def _outside_changes(before: Won, after: Won, jobs: Provenances) -> list[str]:
    return changed_outside_files(jobs[before.row["job"]].depends, jobs[after.row["job"]].depends, after.device_class)


def _night(before: Won, won: Won, jobs: Provenances) -> Night:
    time_ms = won.row["time_ms"]
    time = Estimate(time_ms, won.extra.get("time_low_ms") or time_ms, won.extra.get("time_high_ms") or time_ms)
    is_edited = _version(before, jobs) != _version(won, jobs) or bool(_outside_changes(before, won, jobs))
    return Night(time, _version(won, jobs), is_edited)


def _shift(step: Step, before: Won, after: Won, jobs: Provenances) -> Shift:
    """Its `files` are only the outside ones."""
    return Shift(
        verdict="slower" if step.after_ms > step.before_ms else "faster",
        ratio=step.after_ms / step.before_ms,
        before_ms=step.before_ms,
        after_ms=step.after_ms,
        job_before=before.row["job"],
        commit_before=jobs[before.row["job"]].commit,
        files=_outside_changes(before, after, jobs),
    )


def _add_own_files(store: Store, found: list[Series], wanted: dict[str, str]) -> None:
    """A job's files are large, so only those of the jobs around a change are read, all at once."""
    changes = [(entry.job, entry.change) for series in found for entry in series if entry.change]
    around = {job for job, _ in changes} | {change.job_before for _, change in changes}
    hashes = read_file_hashes(store, around, **wanted)
    for job, change in changes:
        change.files[:0] = changed_own_files(hashes.get(change.job_before, {}), hashes.get(job, {}))


def _entry(won: Won, job: Provenance, status: str, change: Shift | None) -> HistoryEntry:
    return HistoryEntry(
        finished_at=won.row["finished_at"].isoformat(timespec="microseconds"),
        workload=won.row["workload"],
        job=won.row["job"],
        study=won.row["study"],
        commit=job.commit,
        branch=job.branch,
        dirty=job.dirty,
        labels=job.labels,
        problem=won.problem,
        device=won.row["device"],
        device_class=won.device_class,
        driver=driver_of(won.device_class),
        compiler=compiler_of(won.device_class),
        cache=won.extra["cache"],
        objective=objective_of(won),
        source_hash=won.row["source_hash"],
        config=won.config,
        time_ms=won.row["time_ms"],
        default_time_ms=won.row["default_time_ms"],
        metrics=won.metrics,
        status=status,
        change=change,
        verified=won.row["verified"],
    )
