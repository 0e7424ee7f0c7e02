"""Commands that run jobs and list them."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from tunefleet.cli import options
from tunefleet.cli.output import format_seconds, note, say, say_json, say_table, stdout_reserved

if TYPE_CHECKING:
    from tunefleet.reports.summary import JobResult


def submit(
    workload: options.WorkloadName,
    problem: Annotated[
        list[str] | None, Option(metavar="NAME=V[,V...]", help="Problem values. Each combination is a study.")
    ] = None,
    budget: Annotated[str, Option(metavar="N|all", help="New configs to try in each study.")] = "100",
    time: Annotated[str | None, Option("--time", metavar="10m", help="End the search after this long.")] = None,
    timeout: options.Timeout = "10",
    build_timeout: options.BuildTimeout = "120",
    strategy: options.StrategyName = "guided",
    patience: Annotated[int | None, Option(min=1, metavar="N", help="End after N trials without a real gain.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the search.")] = 0,
    cache: options.Cache = "warm",
    device: options.Devices = None,
    workers: Annotated[int | None, Option(min=1, metavar="N", help="Default: one for each GPU or core.")] = None,
    cores_per_worker: options.Cores = 1,
    store: options.StoreName = None,
    fresh: Annotated[bool, Option("--fresh", help="Neither reuse nor learn from other trials.")] = False,
    no_ray: options.NoRay = False,
    as_json: options.Json = False,
) -> None:
    """Tune a workload."""
    import tunefleet
    from tunefleet.workloads.assignments import parse_problems

    job = partial(
        tunefleet.submit,
        workload,
        parse_problems(problem or []),
        budget=options.parse_budget(budget),
        time_s=None if time is None else options.parse_seconds(time, "--time"),
        timeout_s=options.parse_seconds(timeout, "--timeout"),
        build_timeout_s=options.parse_seconds(build_timeout, "--build-timeout"),
        strategy=strategy,
        patience=patience,
        seed=seed,
        cache=cache,
        device=device or (),
        workers=workers,
        cores_per_worker=cores_per_worker,
        store=store,
        fresh=fresh,
        ray=not no_ray,
    )
    _run(job, store, as_json)


def resume(
    job: options.JobId = None,
    store: options.StoreName = None,
    no_ray: options.NoRay = False,
    as_json: options.Json = False,
) -> None:
    """Finish a job that was interrupted or killed."""
    import tunefleet

    _run(partial(tunefleet.resume, job, store=store, ray=False if no_ray else None), store, as_json)


def _run(job: Callable[..., "JobResult"], store: str | None, as_json: bool) -> None:
    from tunefleet.cli.live import watching

    with stdout_reserved(), watching() as show:
        result = job(on_progress=show)
    _show(result, store, as_json)
    if result.state == "interrupted":
        raise Exit(130)
    if result.state != "finished" or not all(study.best for study in result.studies):
        if as_json:
            causes = [study.failures[0].message for study in result.studies if study.failures and not study.best]
            note("\n".join([f"error: {result.message or 'no config is correct'}", *causes[:1]]))
        raise Exit(1)


def _show(result: "JobResult", store: str | None, as_json: bool) -> None:
    from tunefleet.cli.results import show_job

    if as_json:
        say_json(result.as_json())
    else:
        show_job(result, store)


def status(job: options.JobId = None, store: options.StoreName = None, as_json: options.Json = False) -> None:
    """Show how far a job has come."""
    import tunefleet

    result = tunefleet.status(job, store=store)
    for notice in result.notices:
        note(notice)
    _show(result, store, as_json)


def jobs(store: options.StoreName = None, as_json: options.Json = False) -> None:
    """List the jobs in a store."""
    from tunefleet.reports.summary import list_jobs
    from tunefleet.storage.store import Store

    opened = Store(store)
    listed = list_jobs(opened)
    for warning in opened.warnings():
        note(warning)
    if as_json:
        say_json(listed)
    elif not listed:
        say(f"The store {opened.location} has no jobs. Start one with: tune submit gemm")
    else:
        rows = [
            [
                *(each[name] for name in ("job", "workload", "state", "studies", "trials")),
                format_seconds(each["elapsed_s"]),
            ]
            for each in listed
        ]
        say_table(["job", "workload", "state", "studies", "trials", "took"], rows)


COMMANDS = (submit, resume, status, jobs)
