"""Shows what a job came to."""

import shlex
import textwrap
from dataclasses import replace

from tunefleet.cli.output import say, say_table
from tunefleet.cluster.settings import Settings, is_cold
from tunefleet.core.values import Config, format_config
from tunefleet.reports.summary import Best, Failure, JobResult, StudyResult
from tunefleet.reports.units import format_ms, format_rates, format_seconds, format_statuses

_MOST_CAUSES = 8
_MOST_LOG_LINES = 12


def show_job(job: JobResult, store_option: str | None) -> None:
    for study in job.studies:
        _show_study(job, study)
    say(f"Job {job.job}: {job.state} after {format_seconds(job.elapsed_s)}. Results are in {job.store}.")
    if job.message and all(job.message != study.message for study in job.studies):
        say(job.message)
    if command := _next_command(job, ["--store", store_option] if store_option else []):
        say(f"Next: {command}")


def _show_study(job: JobResult, study: StudyResult) -> None:
    say(f"{study.workload} {format_config(study.problem)} on {study.device_class}")
    reused = f"; built on {study.reused:,} stored" if study.reused else ""
    statuses = f": {format_statuses(study.statuses)}" if study.trials else ""
    say(f"{study.trials:,} trial(s){statuses}{reused}")
    for each in study.learned_from:
        say(f"Learned from {each['trials']:,} trials of {each['source']}")
    say()
    if study.best:
        _show_best(study.best, study.default)
    elif job.state in ("running", "interrupted", "cancelled", "dead"):
        say("No config has been correct so far.")
    elif study.message or job.state == "failed":
        say("There is no winner.")
    else:
        say("No config is correct.")
    if study.message:
        say(f"Stopped: {study.message.removesuffix('.')}.")
    if len(study.top) > 1:
        say("\nFastest in the search:")
        configs = [each["config"] for each in study.top] + ([study.best.config] if study.best else [])
        names = [name for name in configs[0] if len({str(each.get(name)) for each in configs}) > 1]
        rows = [
            [format_ms(each["time_ms"]), *(each["config"][name] for name in names), format_rates(each["rates"])]
            for each in study.top
        ]
        say_table(["time", *names, ""], rows, "  ")
    if study.failures:
        say("\nFailures:")
    for failure in study.failures[:_MOST_CAUSES]:
        _show_failure(job, study, failure)
    if rest := study.failures[_MOST_CAUSES:]:
        say(f"  and {sum(each.count for each in rest):,} of {len(rest)} other cause(s); --json lists all")
    say()


def _show_best(best: Best, default: Config) -> None:
    say(f"{'Winner' if best.final else 'Best so far'}: {format_config(best.config)}")
    say(f"  {', '.join(filter(None, [format_ms(best.time_ms), format_rates(best.rates)]))}")
    if best.config == default:
        say("  This is the default config: no other is measurably faster.")
    elif best.speedup and best.default_time_ms:
        interval = f"; 99% interval {best.speedup_low:.2f} to {best.speedup_high:.2f}" if best.final else ""
        say(f"  {best.speedup:.2f} times as fast as the default ({format_ms(best.default_time_ms)}{interval})")
    elif best.final:
        say("  There is no gain to report, since the default config did not pass.")
    for config in best.ties:
        differences = {name: value for name, value in config.items() if value != best.config[name]}
        say(f"  Ties with {format_config(differences)}")
    if best.noisy:
        say("  Warning: the machine was too noisy to tell these apart. Run again when it is quiet.")
    if best.verified == "default":
        say("  Checked only against the default config's output, since the workload has no reference.")


def _show_failure(job: JobResult, study: StudyResult, failure: Failure) -> None:
    say(f"  {failure.count:,} {failure.status}{'' if failure.phase == 'search' else f' in the {failure.phase} phase'}")
    lines = failure.message.splitlines()
    if len(lines) > _MOST_LOG_LINES:
        lines[_MOST_LOG_LINES:] = ["..."]
    say(textwrap.indent("\n".join(lines), "    "))
    config = ["--config", format_config(failure.config)] if failure.config else []
    limits = [
        word
        for option, name in (("--timeout", "timeout_s"), ("--build-timeout", "build_timeout_s"))
        if job.settings[name] != getattr(Settings, name)
        for word in (option, f"{job.settings[name]:g}")
    ]
    target = _target(job, replace(study, problem=failure.edge_problem or study.problem))
    seed = ["--seed", str(failure.seed)] if failure.seed else []
    say(f"    {shlex.join(['tune', 'check', job.origin, *target, *seed, *config, *limits])}")


def _target(job: JobResult, study: StudyResult) -> list[str]:
    """Return the options that name a study's problem and device."""
    words = ["--problem", format_config(study.problem)] if study.problem else []
    if job.settings["devices"]:
        words += ["--device", study.device]
    if job.settings["cores_per_worker"] != 1:
        words += ["--cores-per-worker", str(job.settings["cores_per_worker"])]
    return words + _cache(job)


def _cache(job: JobResult) -> list[str]:
    return ["--cache", "cold"] if is_cold(job.settings["cache"]) else []


def _next_command(job: JobResult, store: list[str]) -> str:
    if job.state == "running":
        return shlex.join(["tune", "status", job.job, "--watch", *store])
    if job.state in ("interrupted", "cancelled", "dead"):
        return shlex.join(["tune", "resume", job.job, *store])
    for study in job.studies:
        if study.best and study.best.final:
            problem = ["--problem", format_config(study.problem)] if study.problem else []
            several = any(each.device_class != study.device_class for each in job.studies)
            device = ["--device", study.device_class] if several else []
            return shlex.join(["tune", "best", job.origin, *problem, *device, *_cache(job), *store])
    return ""
