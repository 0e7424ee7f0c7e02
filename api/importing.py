"""Taking other tuners' results into a store."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa

from tunefleet.cluster.settings import Settings
from tunefleet.reports.foreign_results import ForeignTrial, read_results
from tunefleet.search.axes import Value
from tunefleet.search.errors import InputError
from tunefleet.storage.jobs import JobRecord, job_table, now, read_jobs
from tunefleet.storage.schemas import SCHEMAS, to_json
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.loading import load_workload
from tunefleet.workloads.model import digest

Location = str | os.PathLike[str]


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
    identity = {"job": job, "study": job, "workload": name, "fingerprint": f"imported-{key}", "device": device}
    identity |= {"device_class": f"{device} | imported", "problem": to_json(values)}
    opened.create()
    with opened.writing():
        if not (lock := opened.volume.lock(job)):
            raise InputError(f"another import into job {job} is under way")
    try:
        stored = {row["config"]: row["time_ms"] for row in opened.rows("trials", ["config", "time_ms"], job=job)}
        new = [config for config in trials if config not in stored]
        rows = [identity | _row(trials[config], config, number, file) for number, config in enumerate(new, len(stored))]
        if rows:
            opened.write("trials", f"{job}-{digest(new)[:10]}", pa.Table.from_pylist(rows, SCHEMAS["trials"]))
        if rows or not read_jobs(opened, job=job):
            opened.write(
                "jobs", job, job_table(_record(identity, values, results.trials[0], len(stored) + len(new), file))
            )
    except UnicodeError:
        raise InputError(f"{file}: a name in it is not valid text") from None
    finally:
        lock.release()
    times = [each.time_ms for each in trials.values() if each.time_ms]
    differing = sum(
        abs((stored[config] or 0) - (each.time_ms or 0)) > 1e-6 * (each.time_ms or 0)
        for config, each in trials.items()
        if config in stored
    )
    return Imported(
        job,
        name,
        device,
        values,
        len(trials),
        len(new),
        differing,
        len(trials) - len(times),
        min(times, default=None),
        results.cut_short,
    )


def _row(trial: ForeignTrial, config: str, number: int, file: Location) -> Row:
    return vars(trial) | {
        "config": config,
        "trial": number,
        "node": "",
        "worker": "",
        "phase": "search",
        "status": str(trial.status),
        "verified": "none",
        "finished_at": trial.finished_at or now(),
        "extra": to_json({"imported_from": Path(file).name}),
    }


def _record(identity: Row, problem: dict[str, Value], first: ForeignTrial, count: int, file: Location) -> JobRecord:
    study = identity | {"default": {}, "order": [*problem, *first.config], "planned": count, "reused": 0, "failure": ""}
    study |= {"stage": "done", "space": None, "leaders": [], "default_time_ms": None}
    extra = {"origin": os.fspath(file), "imported": True, "studies": [study]}
    settings = asdict(Settings([problem], budget=None))
    return JobRecord(
        identity["job"], identity["workload"], settings, [], {}, "finished", finished_at=now(), extra=extra
    )
