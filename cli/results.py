"""Shows what a job came to."""

import textwrap
from collections.abc import Iterator
from typing import Any

from tunefleet.cli.output import command_text, next_step, say, say_table
from tunefleet.cluster.settings import Settings
from tunefleet.core.spelling import is_cold
from tunefleet.core.values import Config, Problem, format_config
from tunefleet.reports.summary import Best, Failure, JobResult, StudyResult
from tunefleet.reports.units import (
    beside_time,
    format_metrics,
    format_ms,
    format_rates,
    format_seconds,
    format_statuses,
    format_value,
)
from tunefleet.search.objectives import TIME, Objective

_MOST_STUDIES_IN_FULL = 8
_MOST_STUDIES_WITH_FAILURES = 2
_MOST_CAUSES = 8
_MOST_LOG_LINES = 12
_UNDER_WAY = ("running", "unreachable")
_RESUMABLE = ("interrupted", "cancelled", "dead")


def show_job(job: JobResult, store_option: str | None) -> None:
    if len(job.studies) > _MOST_STUDIES_IN_FULL:
        _show_list(job, store_option)
    else:
        for study in job.studies:
            _show_study(job, study, store_option)
    say(f"Job {job.job}: {job.state} after {format_seconds(job.elapsed_s)}. Results are in {job.store}.")
    if job.message and all(job.message != study.message for study in job.studies):
        say(job.message)
    if words := _next_command(job):
        say(next_step(words, store_option))


def _objective_of(job: JobResult) -> Objective:
    return Objective.from_json(job.settings.get("objective"))


def _show_list(job: JobResult, store_option: str | None) -> None:
    """Show a line for each study, and then the failures of a few, those with no winner first."""
    classes = list(dict.fromkeys(study.device_class for study in job.studies))
    for device_class in classes:
        studies = [study for study in job.studies if study.device_class == device_class]
        say(f"{job.workload} on {device_class}: {len(studies):,} studies\n")
        _show_table(studies, _objective_of(job))
        say()
    failing = sorted((study for study in job.studies if study.failures), key=lambda study: bool(study.best))
    for study in failing[:_MOST_STUDIES_WITH_FAILURES]:
        _show_heading(study)
        _show_failures(job, study, store_option)
        say()
    if others := failing[_MOST_STUDIES_WITH_FAILURES:]:
        say(f"Configs have failed in {len(others):,} more of the studies.")
    bests = [study.best for study in job.studies if study.best]
    for caveat in dict.fromkeys(caveat for best in bests for caveat in _caveats(best)):
        say(caveat)
    say("--json has every study in full.")


def _show_table(studies: list[StudyResult], objective: Objective) -> None:
    """It has only the problem values that differ."""
    problems = [study.problem for study in studies]
    names = [name for name in problems[0] if _differ_in(name, problems)] or list(problems[0])
    metrics = [goal.metric for goal in objective.goals if goal.metric != TIME]
    rows = []
    for study in studies:
        values = [format_value(study.best.metrics[name]) if study.best else "" for name in metrics]
        failed = sum(failure.count for failure in study.failures)
        rows.append([*(study.problem[name] for name in names), study.trials, failed, *values, *_outcome(study)])
    say_table([*names, "trials", "failed", *metrics, "time", "gain", "winner"], rows, "  ")


def _outcome(study: StudyResult) -> list[str]:
    """Return the cells for the time, the gain over the default, and the winner."""
    best = study.best
    if not best:
        return ["", "", f"none: {study.message}" if study.message else "none"]
    winner = format_config(best.config)
    if not best.final:
        winner += " (best so far)"
    if best.noisy:
        winner += " (too noisy to tell from its ties)"
    if study.message:
        winner += f" (stopped: {study.message})"
    return [format_ms(best.time_ms), f"{best.speedup:.2f}x" if best.speedup else "", winner]


def _show_study(job: JobResult, study: StudyResult, store_option: str | None) -> None:
    _show_heading(study)
    if job.settings["budget"] == "auto" and study.stop_reason and not study.message:
        say(f"The search ended because {study.stop_reason}.")
    objective = _objective_of(job)
    if not objective.is_plain:
        say(f"Objective: {objective}")
    say()
    if study.best:
        _show_best(study.best, study.default, objective)
    elif job.state in _UNDER_WAY or job.state in _RESUMABLE:
        say("No config has been correct so far." if objective.is_plain else "No config so far may win.")
    elif study.message or job.state == "failed":
        say("There is no winner.")
    else:
        say("No config is correct.")
    if study.message:
        say(f"Stopped: {study.message.removesuffix('.')}.")
    if len(objective.goals) > 1 and study.front:
        _show_by_metrics("The front, as the final measured it:", study.front, study.default, objective)
    elif len(study.top) > 1 and objective.is_plain:
        _show_fastest(study)
    elif len(study.top) > 1:
        _show_by_metrics("Best in the search:", study.top, study.default, objective)
    if study.failures:
        _show_failures(job, study, store_option)
    say()


def _show_heading(study: StudyResult) -> None:
    say(f"{study.workload} {format_config(study.problem)} on {study.device_class}")
    counts = f"{study.trials:,} trial(s)"
    if study.trials:
        counts += f": {format_statuses(study.statuses)}"
    if study.twins:
        counts += f"; {study.twins:,} twin(s) took the time of a config with the same code"
    if study.reused:
        counts += f"; built on {study.reused:,} stored"
    say(counts)
    for hint in study.learned_from:
        say(f"Learned from {hint['trials']:,} trials of {hint['source']}")


def _show_best(best: Best, default: Config, objective: Objective) -> None:
    title = "Winner" if best.final else "Best so far"
    say(f"{title}: {format_config(best.config)}")
    measured = format_ms(best.time_ms)
    if best.time_low_ms and best.time_high_ms:
        measured += f" (99% interval {format_ms(best.time_low_ms)} to {format_ms(best.time_high_ms)})"
    if rates := format_rates(best.rates):
        measured += f", {rates}"
    say(f"  {measured}")
    if metrics := beside_time(best.metrics):
        say(f"  {format_metrics(metrics)}")
    if best.config == default:
        say(f"  This is the default config: no other is measurably {'faster' if objective.is_plain else 'better'}.")
    elif best.default_metrics:
        goals = {goal.metric: best.default_metrics[goal.metric] for goal in objective.goals}
        say(f"  The default config has {format_metrics(goals)}")
    elif best.speedup and best.default_time_ms and objective.is_time_alone:
        details = format_ms(best.default_time_ms)
        if best.final:
            details += f"; 99% interval {best.speedup_low:.2f} to {best.speedup_high:.2f}"
        say(f"  {best.speedup:.2f} times as fast as the default ({details})")
    elif best.final:
        requirements = "" if objective.is_plain else " or cannot win"
        say(f"  There is no gain to report, since the default config did not pass{requirements}.")
    for config in best.ties:
        differences = {name: value for name, value in config.items() if value != best.config[name]}
        rest = "" if differences == config else ", otherwise the same"
        say(f"  Ties with {format_config(differences)}{rest}")
    if best.noisy:
        say("  Warning: the machine was too noisy to tell these apart. Run again when it is quiet.")
    for caveat in _caveats(best):
        say(f"  {caveat}")


def _caveats(best: Best) -> Iterator[str]:
    if best.throttle_reasons:
        yield f"While it was timed, the GPU's clock was held down by: {', '.join(best.throttle_reasons)}."
    if best.verified == "none":
        yield "Verified: none. With --no-check no output was compared, so this config may be wrong."
    if best.verified == "default":
        yield "Checked only against the default config's output, since the workload has no reference."


def _show_fastest(study: StudyResult) -> None:
    """The table has only the parameters in which these configs and the winner differ."""
    configs = [trial["config"] for trial in study.top]
    if study.best:
        configs.append(study.best.config)
    names = [name for name in configs[0] if _differ_in(name, configs)]
    rows = []
    for trial in study.top:
        values = [trial["config"][name] for name in names]
        rows.append([format_ms(trial["time_ms"]), *values, format_rates(trial["rates"])])
    say("\nFastest in the search:")
    say_table(["time", *names, ""], rows, "  ")


def _show_by_metrics(title: str, entries: list[dict[str, Any]], default: Config, objective: Objective) -> None:
    """The table has the objective's metrics, and the parameters in which the configs differ."""
    configs = [entry["config"] for entry in entries]
    names = [name for name in configs[0] if _differ_in(name, configs)] or list(configs[0])
    required = sorted(objective.names & entries[0]["metrics"].keys())
    metrics = list(dict.fromkeys([*(goal.metric for goal in objective.goals), *required]))
    rows = []
    for entry, config in zip(entries, configs, strict=True):
        # A requirement with `or` can be met without all its metrics.
        values = [format_value(entry["metrics"][name]) if name in entry["metrics"] else "" for name in metrics]
        rows.append([*values, *(config[name] for name in names), "default" if config == default else ""])
    say(f"\n{title}")
    say_table([*metrics, *names, ""], rows, "  ")
    if common := {name: value for name, value in configs[0].items() if name not in names}:
        say(f"  All have {format_config(common)}")


def _differ_in(name: str, configs: list[Config]) -> bool:
    return len({str(config.get(name)) for config in configs}) > 1


def _show_failures(job: JobResult, study: StudyResult, store_option: str | None) -> None:
    say("\nFailures:")
    for failure in study.failures[:_MOST_CAUSES]:
        heading = f"  {failure.count:,} {failure.status}"
        if failure.phase != "search":
            heading += f" in the {failure.phase} phase"
        say(heading)
        lines = failure.message.splitlines()
        if len(lines) > _MOST_LOG_LINES:
            lines[_MOST_LOG_LINES:] = ["..."]
        say(textwrap.indent("\n".join(lines), "    "))
        say(f"    {command_text(_reproducing_command(job, study, failure), store_option)}")
    if rest := study.failures[_MOST_CAUSES:]:
        count = sum(failure.count for failure in rest)
        say(f"  and {count:,} of {len(rest)} other cause(s); --json lists all")


def _reproducing_command(job: JobResult, study: StudyResult, failure: Failure) -> list[str]:
    """Return the words after `tune`."""
    words = ["check", job.origin, *_problem_option(failure.edge_problem or study.problem)]
    if job.settings["devices"]:
        words += ["--device", study.device]
    if job.settings["cores_per_worker"] != 1:
        words += ["--cores-per-worker", str(job.settings["cores_per_worker"])]
    words += _cache_option(job)
    if job.settings.get("no_check"):
        words.append("--no-check")
    if failure.seed:
        words += ["--seed", str(failure.seed)]
    if failure.config:
        words += ["--config", format_config(failure.config)]
    if job.settings["timeout_s"] != Settings.timeout_s:
        words += ["--timeout", f"{job.settings['timeout_s']:g}"]
    if job.settings["build_timeout_s"] != Settings.build_timeout_s:
        words += ["--build-timeout", f"{job.settings['build_timeout_s']:g}"]
    return words


def _problem_option(problem: Problem) -> list[str]:
    if problem:
        return ["--problem", format_config(problem)]
    return []


def _cache_option(job: JobResult) -> list[str]:
    if is_cold(job.settings["cache"]):
        return ["--cache", "cold"]
    return []


def _next_command(job: JobResult) -> list[str]:
    """Return the words after `tune`, or none if there is nothing to suggest."""
    if job.state in _UNDER_WAY:
        return ["status", job.job, "--watch"]
    if job.state in _RESUMABLE:
        return ["resume", job.job]
    for study in job.studies:
        if study.best and study.best.final:
            words = ["best", job.origin, *_problem_option(study.problem)]
            if any(other.device_class != study.device_class for other in job.studies):
                words += ["--device", study.device_class]
            if job.settings.get("no_check"):
                words.append("--no-verify")
            words += job.settings.get("objective_options", [])
            return words + _cache_option(job)
    return []
