"""Submitting and resuming jobs. What is slow to import lies in `runs`, so that a job's first child starts early."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from tunefleet.cluster.addresses import read_address
from tunefleet.cluster.pool.local import LocalTransport
from tunefleet.cluster.progress import Progress
from tunefleet.cluster.settings import Settings
from tunefleet.core.aims import Aims
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.core.labels import labels_for_new_job
from tunefleet.core.spelling import is_cold
from tunefleet.core.values import Problem, Value, Wanted
from tunefleet.search.scheduling.stopping import AUTO, Budget
from tunefleet.search.strategies import describe_strategy
from tunefleet.search.strategies.base import Strategy
from tunefleet.workloads.aims import aimed
from tunefleet.workloads.checkable import require_checkable
from tunefleet.workloads.checkout import read_checkout
from tunefleet.workloads.data_files import with_only_files_of
from tunefleet.workloads.instance import Instance, edge_problems
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import listed_problems, rows_of
from tunefleet.workloads.readers.load import as_workload
from tunefleet.workloads.readers.problem_list import read_problem_list
from tunefleet.workloads.spaces import build_space

if TYPE_CHECKING:
    from tunefleet.reports.summary import JobResult


def submit(
    workload: Workload | Location,
    problem: Wanted | None = None,
    *,
    problems: Iterable[Mapping[str, Value]] | Location | None = None,
    budget: int | Literal["auto", "all", "default"] | None = "default",
    time_s: float | None = None,
    timeout_s: float = Settings.timeout_s,
    build_timeout_s: float = Settings.build_timeout_s,
    strategy: str | type[Strategy] = Settings.strategy,
    patience: int | None = None,
    seed: int = 0,
    cache: str = "warm",
    device: str | Sequence[str] = (),
    workers: int | None = None,
    cores_per_worker: int = 1,
    store: Location | None = None,
    fresh: bool = False,
    check: bool = True,
    labels: Mapping[str, str] | None = None,
    ray: bool = True,
    address: str | None = None,
    detach: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    **objective: Unpack[Aims],
) -> "JobResult":
    """Tune a workload, as `tune submit` does.

    A `budget` of `auto` ends when more search is unlikely to pay, and `all` or None tries the whole space.
    Each of the `problems`, which may be a file's, is a study for every combination of the values in `problem`.
    Without `check`, no output is compared. Ctrl-C ends the job with the state `interrupted`.
    With `detach`, this returns as soon as the job runs, and `status` follows it.
    `minimise`, `maximise` and `require` take the place of the workload's own objective.
    """
    loaded = as_workload(workload)
    loaded.require_kernel()
    all_labels = labels_for_new_job(labels)
    budget, time_s = _limits(loaded, budget, time_s)
    strategy_name, strategy_source = describe_strategy(strategy)
    studied = listed_problems(loaded, _rows(loaded, problems), problem or {})
    loaded = _with_files_of(loaded, studied)
    if not check:
        loaded = loaded.unchecked()
    own_objective = loaded.objective
    loaded = aimed(loaded, objective)
    is_all_plain = own_objective.is_plain and loaded.objective.is_plain
    require_checkable(loaded)
    if loaded.command:
        Instance(loaded, studied[0], cold=is_cold(cache))  # This refuses a cold cache before there is a job.
    devices = [device] if isinstance(device, str) else list(device)
    cluster = None
    if ray or address:  # TUNE_ADDRESS does not count without Ray.
        cluster = read_address(address)
    settings = Settings(
        problems=studied,
        budget=budget,
        time_s=time_s,
        timeout_s=timeout_s,
        build_timeout_s=build_timeout_s,
        strategy=strategy_name,
        strategy_source=strategy_source,
        patience=patience,
        seed=seed,
        cache=cache,
        devices=devices,
        workers=workers,
        cores_per_worker=cores_per_worker,
        fresh=fresh,
        no_check=not check,
        objective=loaded.objective.as_json() if loaded.objective_key else None,
        objective_options=[] if is_all_plain else loaded.objective.options(own_objective),
        ray=ray,
        address=cluster,
    )
    with _head_start(loaded, settings, detach) as head_start:
        with ThreadPoolExecutor(1) as pool:  # git answers during the import.
            checkout = pool.submit(read_checkout, loaded)
            from tunefleet.runs import Request, run_new_job

        request = Request(loaded, settings, _file_of(strategy), all_labels, checkout.result())
        return run_new_job(request, store, detach, on_progress, head_start)


def _rows(workload: Workload, problems: Iterable[Mapping[str, Value]] | Location | None) -> list[Problem]:
    """A list that the caller gives takes the place of the workload's own."""
    if problems is None:
        return rows_of(workload, workload.problems, f"{workload.origin}: problems")
    if isinstance(problems, str | os.PathLike):
        return read_problem_list(problems, workload)
    rows = rows_of(workload, problems, "problems")
    if not rows:
        raise InputError("problems: the list is empty")
    return rows


def _with_files_of(workload: Workload, problems: list[Problem]) -> Workload:
    """Return it with the arrays that these problems and their edge sizes name, and with no other problem's."""
    if not workload.common_files:
        return workload
    edges = [edge for problem in problems for edge in edge_problems(workload, problem)]
    return with_only_files_of(workload, problems + edges)


def _head_start(workload: Workload, settings: Settings, detach: bool) -> AbstractContextManager[LocalTransport | None]:
    """Have the first child load its driver and compiler, while this process imports the rest of a job."""
    if settings.address or detach:
        return nullcontext()
    return closing(LocalTransport(workload.device_language, for_energy=bool(workload.metered)))


def _file_of(strategy: str | type[Strategy]) -> Path | None:
    if not isinstance(strategy, str):
        return None
    file, _, _ = strategy.rpartition(":")
    return Path(file).expanduser()


def _limits(workload: Workload, budget: int | str | None, time_s: float | None) -> tuple[Budget, float | None]:
    """Return the most configs and seconds. A T1 file's own budget holds unless the caller gives one."""
    if not isinstance(budget, str):
        return budget, time_s
    if budget == AUTO:
        return AUTO, time_s
    if budget == "all":
        return None, time_s
    if budget != "default":
        raise InputError(f"budget is a number, 'auto', 'all' or 'default', not {budget!r}")
    own = workload.budget
    if own is None:
        return Settings.budget, time_s
    counts = []
    if own.count:
        counts.append(int(own.count))
    if own.fraction:
        size = build_space(Instance(workload, {})).size
        counts.append(max(1, round(own.fraction * size)))
    return min(counts, default=None), time_s or own.seconds


def resume(
    job: str | None = None,
    *,
    store: Location | None = None,
    ray: bool | None = None,
    address: str | None = None,
    detach: bool = False,
    force: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> "JobResult":
    """Finish a job, by default the store's latest, from the files and settings that the store kept for it.

    It runs where it ran before, unless `address` names another cluster or is `local`. A job whose cluster cannot be
    reached may still be running there, so it is resumed only with `force`.
    """
    from tunefleet.runs import resume_job

    return resume_job(job, store, ray, address, detach, force, on_progress)
