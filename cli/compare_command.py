"""`tune compare`: what changed between two jobs."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tunefleet.cli import options
from tunefleet.cli.output import note, say, say_json, say_table
from tunefleet.cli.values import parse_share
from tunefleet.core.values import Config, format_config
from tunefleet.reports.units import format_commit, format_files, format_interval, format_ms

if TYPE_CHECKING:
    from tunefleet.reports.comparison import Change, Comparison, StudyChange


def compare(
    before: Annotated[str, Argument(metavar="JOB_A", help="The job from before a change.")],
    after: Annotated[str, Argument(metavar="JOB_B", help="The job from after it.")],
    threshold: Annotated[
        str | None, Option(metavar="5%", help="Exit with 1 if a winner is surely this much slower.")
    ] = None,
    store: options.StoreName = None,
    store_b: Annotated[str | None, Option(metavar="PATH|URL", help="JOB_B's store, if it is another.")] = None,
    as_json: options.Json = False,
) -> None:
    """Say what became faster or slower from one job to another."""
    import tunefleet

    share = None
    if threshold is not None:
        share = parse_share(threshold, "--threshold")
    comparison = tunefleet.compare(before, after, store=store, store_after=store_b)
    regressions = []
    if share is not None:
        regressions = comparison.regressions(share)
    if as_json:
        say_json(asdict(comparison) | {"regressions": len(regressions)})
    else:
        _show_sources(comparison)
        for study in comparison.studies:
            _show(study)
        for alone in comparison.unmatched:
            say(f"Only in {alone['job']}: {format_config(alone['problem'])} on {alone['device_class']}")
    if regressions:
        note(f"error: {len(regressions)} winner(s) are gone, fail, or are slower by over {share:.1%}")
        raise Exit(1)


def _show_sources(comparison: "Comparison") -> None:
    before = format_commit(comparison.commit_before, comparison.dirty_before)
    after = format_commit(comparison.commit_after, comparison.dirty_after)
    if before or after:
        say(f"Commits: {before or 'none'} -> {after or 'none'}")
    say(f"Files that differ: {format_files(comparison.files) or 'none'}")
    say()


def _show(study: "StudyChange") -> None:
    devices = " -> ".join(dict.fromkeys([study.device_before, study.device_after]))
    say(f"{format_config(study.problem)} on {devices}".strip())
    has_new_winner = study.config_before != study.config_after
    changes = {"winner": study.best}
    if has_new_winner:
        changes["former winner"] = study.former
    changes["default"] = study.default
    changes[f"mean of {study.common:,} common configs"] = study.overall
    for mover in study.movers:
        changes[format_config(mover.config or {})] = mover
    rows = [_row(name, change) for name, change in changes.items() if change]
    say_table(["", "time", "99% interval", "before", "after", ""], rows, "  ")
    if has_new_winner:
        say(f"  The winner was {_winner_text(study.config_before)} and is now {_winner_text(study.config_after)}.")
    if failing := study.newly_failing:
        example = f"{format_config(failing[0]['config'])} ({failing[0]['status']})"
        say(f"  {len(failing):,} config(s) that were correct now fail, such as {example}.")
    say()


def _row(name: str, change: "Change") -> list[str]:
    percentages = format_interval(change.ratio, change.low, change.high)
    return [change.verdict, *percentages, format_ms(change.before_ms), format_ms(change.after_ms), name]


def _winner_text(config: Config | None) -> str:
    if config is None:
        return "none"
    return format_config(config)


COMMANDS = (compare,)
