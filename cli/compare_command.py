"""`tune compare`: what changed between two jobs."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tunefleet.cli import options
from tunefleet.cli.output import note, say, say_json, say_table
from tunefleet.cli.values import parse_share
from tunefleet.reports.units import format_ms

if TYPE_CHECKING:
    from tunefleet.reports.comparison import StudyChange


def compare(
    before: Annotated[str, Argument(metavar="JOB_A", help="The job from before a change.")],
    after: Annotated[str, Argument(metavar="JOB_B", help="The job from after it.")],
    threshold: Annotated[
        str | None, Option(metavar="5%", help="Exit with 1 if a winner is surely this much slower.")
    ] = None,
    store: options.StoreName = None,
    as_json: options.Json = False,
) -> None:
    """Say what became faster or slower from one job to another."""
    import tunefleet
    from tunefleet.core.values import format_config

    share = None if threshold is None else parse_share(threshold, "--threshold")
    comparison = tunefleet.compare(before, after, store=store)
    regressions = [] if share is None else comparison.regressions(share)
    if as_json:
        say_json(asdict(comparison) | {"regressions": len(regressions)})
    else:
        for study in comparison.studies:
            _show(study)
        for each in comparison.unmatched:
            say(f"Only in {each['job']}: {format_config(each['problem'])} on {each['device_class']}")
    if regressions:
        note(f"error: {len(regressions)} winner(s) are gone, fail, or are slower by over {share:.1%}")
        raise Exit(1)


def _show(study: "StudyChange") -> None:
    from tunefleet.core.values import format_config

    devices = " -> ".join(dict.fromkeys([study.device_before, study.device_after]))
    say(f"{format_config(study.problem)} on {devices}".strip())
    changes = {
        "winner": study.best,
        "former winner": study.former if study.config_before != study.config_after else None,
        "default": study.default,
        f"mean of {study.common:,} common configs": study.overall,
    }
    changes |= {format_config(each.config or {}): each for each in study.movers}
    rows = [
        [
            each.verdict,
            f"{each.ratio - 1:+.1%}",
            f"{each.low - 1:+.1%} to {each.high - 1:+.1%}",
            format_ms(each.before_ms),
            format_ms(each.after_ms),
            name,
        ]
        for name, each in changes.items()
        if each
    ]
    say_table(["", "time", "99% interval", "before", "after", ""], rows, "  ")
    if study.config_before != study.config_after:
        old, new = (
            "none" if each is None else format_config(each) for each in (study.config_before, study.config_after)
        )
        say(f"  The winner was {old} and is now {new}.")
    if failing := study.newly_failing:
        example = f"{format_config(failing[0]['config'])} ({failing[0]['status']})"
        say(f"  {len(failing):,} config(s) that were correct now fail, such as {example}.")
    say()


COMMANDS = (compare,)
