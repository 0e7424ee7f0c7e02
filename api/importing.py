"""Taking other tuners' results into a store."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.core.labels import Labels, checked_labels, labels_for_new_job
from tunefleet.core.results import Phase, Result, Trial
from tunefleet.core.values import Value
from tunefleet.reports.foreign_results import ForeignTrial, read_results
from tunefleet.search.objectives import TIME
from tunefleet.storage.extras import JobExtra, StudyRecord
from tunefleet.storage.jobs import JobRecord, job_table, now, read_job
from tunefleet.storage.metric_files import complete_metrics
from tunefleet.storage.rows import identity_of, trial_row
from tunefleet.storage.schemas import RATES, to_json
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.digests import digest
from tunefleet.workloads.problems import require_mapping
from tunefleet.workloads.readers.load import load_workload


@dataclass(frozen=True)
class Imported:
    """Of the file's `trials`, `added` were new. `differing` ones were stored before with another result."""

    job: str
    workload: str
    device: str
    problem: dict[str, Value]
    trials: int
    added: int
    differing: int
    failed: int
    best_ms: float | None
    cut_short: bool


def import_results(
    file: Location,
    *,
    workload: str | None = None,
    device: str | None = None,
    problem: Mapping[str, Value] | None = None,
    labels: Mapping[str, str] | None = None,
    store: Location | None = None,
) -> Imported:
    """Store a T4 file or a Kernel Tuner cache as a job's search trials, as `tune import` does.

    Files of one workload, device and problem make one job, in which each config is stored once. It gets the labels
    of all of them.
    """
    require_mapping(problem or {})
    all_labels = labels_for_new_job(labels)
    results = read_results(file)
    opened = Store(store)
    if not results.trials:
        raise InputError(f"{file} holds no results")
    name = _workload_name(workload) or results.workload
    values = dict(problem or results.problem)
    device = device or results.device
    trials: dict[str, ForeignTrial] = {}
    for trial in results.trials:  # Kernel Tuner repeats a config when it revisits it, with no compile time.
        trials.setdefault(to_json(trial.config), trial)
    identity = _identity(name, device, values, parameters=sorted(results.trials[0].config))
    earlier_ms = _add_new(opened, identity, trials, file, all_labels)
    repeated = trials.keys() & earlier_ms.keys()
    times = [trial.time_ms for trial in trials.values() if trial.time_ms]
    return Imported(
        job=identity["job"],
        workload=name,
        device=device,
        problem=values,
        trials=len(trials),
        added=len(trials) - len(repeated),
        differing=sum(_differ(earlier_ms[config], trials[config].time_ms) for config in repeated),
        failed=len(trials) - len(times),
        best_ms=min(times, default=None),
        cut_short=results.cut_short,
    )


def _workload_name(given: str | None) -> str | None:
    """A workload is given by its file or by its name. A file that is not there is no name."""
    if given and (os.path.isfile(os.path.expanduser(given)) or given.lower().endswith(".toml")):
        return load_workload(given).name
    return given


def _identity(workload: str, device: str, problem: dict[str, Value], parameters: list[str]) -> Row:
    key = digest([workload, device, problem, parameters])
    job = f"import-{key[:10]}"
    return identity_of(
        job=job,
        study=job,
        workload=workload,
        fingerprint=f"imported-{key}",
        device=device,
        device_class=f"{device} | imported",
        problem=problem,
    )


def _differ(before_ms: float | None, after_ms: float | None) -> bool:
    """A trial that failed has no time."""
    before_ms = before_ms or 0
    after_ms = after_ms or 0
    return abs(before_ms - after_ms) > 1e-6 * after_ms


def _add_new(
    store: Store, identity: Row, trials: dict[str, ForeignTrial], file: Location, labels: Labels
) -> dict[str, float | None]:
    """Store the trials whose configs the job lacks. Return the times of those that it had before."""
    job = identity["job"]
    store.create()
    with store.writing():
        lock = store.volume.lock(job)
    if not lock:
        raise InputError(f"another import into job {job} is under way")
    try:
        earlier = read_job(store, job)
        if earlier:
            labels = checked_labels(earlier.extra.labels | labels)
        stored = {row["config"]: row["time_ms"] for row in store.rows("trials", ["config", "time_ms"], job=job)}
        complete_metrics(store, f"{job}-")
        new = [config for config in trials if config not in stored]
        if new:
            extra = {"imported_from": Path(file).name}
            numbered = enumerate(new, start=len(stored))
            rows = [_row(identity, trials[config], number, extra) for number, config in numbered]
            store.write_rows("trials", f"{job}-{digest(new)[:10]}", rows)
        if new or not earlier or labels != earlier.extra.labels:
            first = next(iter(trials.values()))
            record = _record(identity, list(first.config), len(stored) + len(new), file)
            record.extra.labels = labels
            store.write("jobs", job, job_table(record))
    except UnicodeError:
        raise InputError(f"{file}: a name in it is not valid text") from None
    finally:
        lock.release()
    return stored


def _row(identity: Row, trial: ForeignTrial, number: int, extra: Row) -> Row:
    rates = {name: float(value) for name, value in trial.metrics.items() if name in RATES}
    if metrics := {name: value for name, value in trial.metrics.items() if name not in RATES}:
        extra = extra | {"metrics": metrics}
    if trial.objectives not in ([], [TIME]):
        extra = extra | {"objectives": trial.objectives}
    result = Result(trial.status, trial.message, tuple(trial.samples_ms), trial.compile_ms, extra=extra)
    row = trial_row(identity, Trial(number, Phase.SEARCH, trial.config, result), verified="none")
    return row | rates | {"time_ms": trial.time_ms, "finished_at": trial.finished_at or row["finished_at"]}


def _record(identity: Row, parameters: list[str], count: int, file: Location) -> JobRecord:
    problem = json.loads(identity["problem"])
    study = StudyRecord(
        **identity,
        default={},
        order=[*problem, *parameters],
        space=None,
        planned=count,
        reused=0,
        stage="done",
        failure="",
        leaders=[],
        default_time_ms=None,
    )
    return JobRecord(
        job=identity["job"],
        workload=identity["workload"],
        settings=asdict(Settings([problem], budget=None)),
        files=[],
        versions={},
        state="finished",
        finished_at=now(),
        extra=JobExtra(origin=os.fspath(file), imported=True, studies=[study]),
    )
