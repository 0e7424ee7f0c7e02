"""Taking other tuners' results into a store."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.core.results import Phase, Result, Trial
from tunefleet.core.values import Value
from tunefleet.reports.foreign_results import ForeignTrial, read_results
from tunefleet.storage.jobs import JobRecord, job_table, now, read_jobs
from tunefleet.storage.rows import identity_of, trial_row
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.model import digest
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
    store: Location | None = None,
) -> Imported:
    """Store a T4 file or a Kernel Tuner cache as a job's search trials, as `tune import` does.

    Files of one workload, device and problem make one job, in which each config is stored once.
    """
    require_mapping(problem or {})
    results, opened = read_results(file), Store(store)
    if not results.trials:
        raise InputError(f"{file} holds no results")
    name = load_workload(workload).name if workload and Path(workload).is_file() else workload or results.workload
    values, device = dict(problem or results.problem), device or results.device
    trials: dict[str, ForeignTrial] = {}
    for trial in results.trials:  # Kernel Tuner repeats a config when it revisits it, with no compile time.
        trials.setdefault(to_json(trial.config), trial)
    key = digest([name, device, values, sorted(results.trials[0].config)])
    job = f"import-{key[:10]}"
    identity = identity_of(
        job=job,
        study=job,
        workload=name,
        fingerprint=f"imported-{key}",
        device=device,
        device_class=f"{device} | imported",
        problem=values,
    )
    earlier_ms = _add_new(opened, identity, trials, file)
    repeated = [(earlier_ms[config] or 0, each.time_ms or 0) for config, each in trials.items() if config in earlier_ms]
    times = [each.time_ms for each in trials.values() if each.time_ms]
    return Imported(
        job=job,
        workload=name,
        device=device,
        problem=values,
        trials=len(trials),
        added=len(trials) - len(repeated),
        differing=sum(abs(before - after) > 1e-6 * after for before, after in repeated),
        failed=len(trials) - len(times),
        best_ms=min(times, default=None),
        cut_short=results.cut_short,
    )


def _add_new(store: Store, identity: Row, trials: dict[str, ForeignTrial], file: Location) -> dict[str, float | None]:
    """Store the trials whose configs the job lacks. Return the times of those that it had before."""
    job = identity["job"]
    store.create()
    with store.writing():
        if not (lock := store.volume.lock(job)):
            raise InputError(f"another import into job {job} is under way")
    try:
        stored = {row["config"]: row["time_ms"] for row in store.rows("trials", ["config", "time_ms"], job=job)}
        new = [config for config in trials if config not in stored]
        extra = {"imported_from": Path(file).name}
        if rows := [_row(identity, trials[config], number, extra) for number, config in enumerate(new, len(stored))]:
            store.write_rows("trials", f"{job}-{digest(new)[:10]}", rows)
        if rows or not read_jobs(store, job=job):
            record = _record(identity, next(iter(trials.values())), len(stored) + len(new), file)
            store.write("jobs", job, job_table(record))
    except UnicodeError:
        raise InputError(f"{file}: a name in it is not valid text") from None
    finally:
        lock.release()
    return stored


def _row(identity: Row, trial: ForeignTrial, number: int, extra: Row) -> Row:
    result = Result(trial.status, trial.message, tuple(trial.samples_ms), trial.compile_ms, extra=extra)
    row = trial_row(identity, Trial(number, Phase.SEARCH, trial.config, result), verified="none")
    return row | {"time_ms": trial.time_ms, "finished_at": trial.finished_at or row["finished_at"]}


def _record(identity: Row, first: ForeignTrial, count: int, file: Location) -> JobRecord:
    problem = json.loads(identity["problem"])
    study = identity | {"default": {}, "order": [*problem, *first.config], "planned": count, "reused": 0, "failure": ""}
    study |= {"stage": "done", "space": None, "leaders": [], "default_time_ms": None}
    extra = {"origin": os.fspath(file), "imported": True, "studies": [study]}
    settings = asdict(Settings([problem], budget=None))
    return JobRecord(
        identity["job"], identity["workload"], settings, [], {}, "finished", finished_at=now(), extra=extra
    )
