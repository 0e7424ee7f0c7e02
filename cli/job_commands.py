"""Commands that run jobs and follow them."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Exit, Option

from tunefleet.cli import options
from tunefleet.cli.output import next_step, note, say, say_json, say_table, stdout_reserved
from tunefleet.cli.values import parse_budget, parse_seconds
from tunefleet.core.labels import format_labels, parse_labels
from tunefleet.reports.units import format_commit, format_seconds

if TYPE_CHECKING:
    from tunefleet.reports.summary import JobResult

_JOB_COLUMNS = ("job", "workload", "state", "studies", "winners", "trials")


def submit(
    context: Context,
    workload: options.WorkloadName,
    problem: Annotated[
        list[str] | None, Option(metavar="NAME=V[,V...]", help="Problem values. Each combination is a study.")
    ] = None,
    problems: Annotated[
        str | None, Option(metavar="FILE", help="A study for each row of a CSV file with a header, or of JSON lines.")
    ] = None,
    budget: Annotated[
        str | None,
        Option(
            metavar="N|auto|all",
            help="New configs for each study; auto ends when more is unlikely to pay. Default: 100.",
        ),
    ] = None,
    time: Annotated[str | None, Option("--time", metavar="10m", help="End the search after this long.")] = None,
    minimise: options.Minimise = None,
    maximise: options.Maximise = None,
    require: options.Require = None,
    timeout: options.Timeout = "10",
    build_timeout: options.BuildTimeout = "120",
    strategy: options.StrategyName = "guided",
    patience: Annotated[int | None, options.count(1, "N", "End after N trials without a real gain.")] = None,
    seed: Annotated[int, options.count(None, "N", "The seed of the search.")] = 0,
    cache: options.Cache = "warm",
    device: options.Devices = None,
    workers: Annotated[int | None, options.count(1, "N", "Default: one for each GPU or core.")] = None,
    cores_per_worker: options.Cores = 1,
    store: options.StoreName = None,
    fresh: Annotated[bool, Option("--fresh", help="Neither reuse nor learn from other trials.")] = False,
    no_check: options.NoCheck = False,
    label: options.NewLabels = None,
    address: options.Address = None,
    detach: options.Detach = False,
    no_ray: options.NoRay = False,
    as_json: options.Json = False,
) -> None:
    """Tune a workload."""
    import tunefleet
    from tunefleet.workloads.problems import parse_problems

    job = partial(
        tunefleet.submit,
        workload,
        parse_problems(problem or []),
        problems=problems,
        budget="default" if budget is None else parse_budget(budget),
        time_s=None if time is None else parse_seconds(time, "--time"),
        timeout_s=parse_seconds(timeout, "--timeout"),
        build_timeout_s=parse_seconds(build_timeout, "--build-timeout"),
        strategy=strategy,
        patience=patience,
        seed=seed,
        cache=cache,
        device=device or (),
        workers=workers,
        cores_per_worker=cores_per_worker,
        store=store,
        fresh=fresh,
        check=not no_check,
        labels=parse_labels(label or []),
        ray=not no_ray,
        address=address,
        detach=detach,
        **options.aims_of(context),
    )
    _warn_of_combinations(problem or [])
    if not no_ray:
        _announce(store, address)
    _run(job, store, as_json, detach)


def _warn_of_combinations(texts: list[str]) -> None:
    from tunefleet.workloads.problems import count_combinations, looks_like_a_list

    if looks_like_a_list(texts) and (count := count_combinations(texts)) > len(texts):
        note(
            f"The --problem options add up, and each of the {count:,} combinations of their values is a study. "
            "For a list of shapes, give --problems FILE, with a header and a row for each."
        )


def _announce(store: str | None, address: str | None) -> None:
    """Say where a cluster's results will go."""
    from tunefleet.cluster.addresses import is_jobs_url, read_address

    address = read_address(address)
    if not address:
        return
    from tunefleet.storage.store import Store

    volume = Store(store).volume
    if volume.remote and is_jobs_url(address):
        note(f"Results go to the shared store {volume.url}, with the head's credentials")
    elif volume.remote:
        note(f"Results go to the shared store {volume.url}")
    elif is_jobs_url(address):
        note(
            f"Results go to {volume.url} on this machine. The head keeps them until this or `tune status` fetches them."
        )
    else:
        note(f"Results go to {volume.url} on this machine, which coordinates the job and has to stay on.")


def resume(
    job: options.JobId = None,
    store: options.StoreName = None,
    address: options.Address = None,
    detach: options.Detach = False,
    force: Annotated[bool, Option("--force", help="Go on although the job's cluster cannot be reached.")] = False,
    no_ray: options.NoRay = False,
    as_json: options.Json = False,
) -> None:
    """Finish a job that was interrupted, cancelled or killed."""
    import tunefleet

    ray = False if no_ray else None  # None keeps the job's own setting.
    resumed = partial(tunefleet.resume, job, store=store, ray=ray, address=address, detach=detach, force=force)
    _run(resumed, store, as_json, detach)


def _run(job: Callable[..., "JobResult"], store: str | None, as_json: bool, detach: bool = False) -> None:
    """Show a job's progress and then its result, and exit with the code for how it ended."""
    from tunefleet.cli.live import watching

    with stdout_reserved(), watching() as show:
        result = job(on_progress=show)
    if detach and result.state in ("running", "unreachable", "finished"):
        if as_json:
            say_json(result.as_json())
        else:
            say(result.job)
        note(next_step(["status", result.job, "--watch"], store))
        return
    _show(result, store, as_json)
    if result.state in ("interrupted", "cancelled"):
        raise Exit(130)
    if result.state != "finished" or not all(study.best for study in result.studies):
        if as_json:
            note(_error_text(result))
        raise Exit(1)


def _error_text(result: "JobResult") -> str:
    text = f"error: {result.message or 'no config is correct'}"
    for study in result.studies:
        if study.failures and not study.best:
            return f"{text}\n{study.failures[0].message}"
    return text


def _show(result: "JobResult", store: str | None, as_json: bool) -> None:
    from tunefleet.cli.results import show_job

    if as_json:
        say_json(result.as_json())
    else:
        show_job(result, store)


def status(
    job: options.JobId = None,
    watch: Annotated[bool, Option("--watch", help="Follow it to its end. Ctrl-C leaves it running.")] = False,
    store: options.StoreName = None,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """Show how far a job has come, and fetch its results from a cluster."""
    import tunefleet

    if watch:
        _run(partial(tunefleet.status, job, store=store, address=address, wait=True), store, as_json)
        return
    result = tunefleet.status(job, store=store, address=address)
    for notice in result.notices:
        note(notice)
    _show(result, store, as_json)


def logs(
    job: options.JobId = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
    store: options.StoreName = None,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """Show a job's notices and trials in order."""
    from tunefleet.following import read_log

    def show(entry: dict[str, Any]) -> None:
        say(f"{entry['at'][:19]}Z {entry['source']}: {entry['text']}".replace("\n", "\n    "))
        sys.stdout.flush()

    if as_json:
        entries: list[dict[str, Any]] = []
        warnings = read_log(job, store, address, follow, entries.append)
        say_json(entries)
    else:
        warnings = read_log(job, store, address, follow, show)
    for warning in warnings:
        note(warning)


def cancel(
    job: options.JobId = None,
    store: options.StoreName = None,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """End a running job. Its results are kept, and it can be resumed."""
    from tunefleet.following import cancel_job

    _show(cancel_job(job, store, address, note), store, as_json)


def jobs(
    label: options.WantedLabels = None,
    store: options.StoreName = None,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """List the jobs in a store, and on a cluster."""
    from tunefleet.following import all_jobs
    from tunefleet.storage.store import Store

    opened = Store(store)
    labels = parse_labels(label or [])
    listed = all_jobs(opened, address, labels)
    for warning in opened.warnings():
        note(warning)
    if as_json:
        say_json(listed)
    elif labels and not listed:
        say(f"The store {opened.location} has no jobs with {format_labels(labels)}.")
    elif not listed:
        say(f"The store {opened.location} has no jobs. Start one with: tune submit gemm")
    else:
        say_table([*_JOB_COLUMNS, "took", "commit", "labels"], map(_job_row, listed))


def _job_row(job: dict[str, Any]) -> list[object]:
    row = ["?" if job[name] is None else job[name] for name in _JOB_COLUMNS]
    return [
        *row,
        format_seconds(job["elapsed_s"]),
        format_commit(job["commit"], job["dirty"]),
        format_labels(job["labels"]),
    ]


COMMANDS = (submit, resume, status, jobs, logs, cancel)
