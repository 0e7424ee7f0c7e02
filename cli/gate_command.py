"""`tune gate`: fails a change that makes a shipped config wrong or slower."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from tunefleet.cli import options
from tunefleet.cli.output import note, say, say_json, say_table, stdout_reserved
from tunefleet.cli.values import parse_seconds, parse_share
from tunefleet.core.values import format_config
from tunefleet.reports.units import format_interval, format_ms

if TYPE_CHECKING:
    from tunefleet.gating import Gated


def gate(
    workload: options.WorkloadName,
    winners: Annotated[str, Option(metavar="FILE", help="The winners file whose configs are shipped.")],
    against: Annotated[
        str | None, Option(metavar="OLD", help="A git revision, or another workload file. Default: only check.")
    ] = None,
    threshold: Annotated[str, Option(metavar="5%", help="Fail if a config is surely this much slower.")] = "5%",
    time: Annotated[str, Option("--time", metavar="30s", help="How long to time a config that stays unclear.")] = "30s",
    timeout: options.Timeout = "10",
    build_timeout: options.BuildTimeout = "120",
    as_json: options.Json = False,
) -> None:
    """Check the shipped configs, and time each in turns with its old self."""
    import tunefleet

    with stdout_reserved():
        outcome = tunefleet.gate(
            workload,
            winners,
            against,
            threshold=parse_share(threshold, "--threshold"),
            time_s=parse_seconds(time, "--time"),
            timeout_s=parse_seconds(timeout, "--timeout"),
            build_timeout_s=parse_seconds(build_timeout, "--build-timeout"),
        )
    if as_json:
        say_json(asdict(outcome))
    else:
        _show(outcome.configs)
    if any(each.stale for each in outcome.configs):
        note(f"The workload has changed since {winners} was written. Tune again, and export onto it.")
    if not outcome.passed:
        note(f"error: a shipped config is wrong, or is surely more than {outcome.threshold:.1%} slower")
        raise Exit(1)


def _show(configs: list["Gated"]) -> None:
    for device_class in dict.fromkeys(each.device_class for each in configs):
        own = [each for each in configs if each.device_class == device_class]
        say(device_class)
        say_table(["", "time", "99% interval", "old", "new", "problem", "config"], map(_row, own), "  ")
        for each in own:
            if each.message:
                say(f"{format_config(each.config)}: {each.message}")


def _row(gated: "Gated") -> list[str]:
    timing = [""] * 4
    if gated.ratio and gated.low and gated.high and gated.old_ms and gated.new_ms:
        timing = [
            *format_interval(gated.ratio, gated.low, gated.high),
            format_ms(gated.old_ms),
            format_ms(gated.new_ms),
        ]
    return [gated.verdict, *timing, format_config(gated.problem), format_config(gated.config)]


COMMANDS = (gate,)
