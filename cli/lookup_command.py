"""`tune best`: the config to use."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from tunefleet.cli import options
from tunefleet.cli.output import format_launch, note, say, say_fields, say_json, say_table, stdout_reserved
from tunefleet.reports.units import format_ms

if TYPE_CHECKING:
    from tunefleet.reports.choices import Choice


def best(
    workload: options.WorkloadName,
    problem: options.Problem = None,
    device: options.StoredDevice = None,
    verify: Annotated[
        bool | None, Option("--verify/--no-verify", help="Run even an exact winner first, or run nothing.")
    ] = None,
    portable: Annotated[bool, Option("--portable", help="Best worst case over the stored devices and sizes.")] = False,
    cache: options.Cache = "warm",
    only_options: Annotated[bool, Option("--options", help="Print only the compiler's options.")] = False,
    store: options.StoreName = None,
    as_json: options.Json = False,
) -> None:
    """Show the stored winner, with its defines and launch sizes."""
    import tunefleet
    from tunefleet.workloads.problems import parse_problems

    with stdout_reserved():
        values = parse_problems(problem or [])
        choice = tunefleet.best(
            workload, values, device=device, store=store, verify=verify, portable=portable, cache=cache
        )
    if not (as_json or only_options):
        _show(choice)
        return
    if choice.note:
        note(choice.note)
    if as_json:
        say_json(choice.as_json())
    else:
        say(choice.as_json()["options"])


def _show(choice: "Choice") -> None:
    from tunefleet.core.values import format_config

    gain = f", {choice.speedup:.2f} times as fast as the default" if choice.speedup else ""
    rejected = (f"{format_config(each['config'])}: {each['status']}" for each in choice.rejected)
    say_fields(
        {
            "workload": f"{choice.workload} {format_config(choice.problem)}",
            "device": choice.device_class or choice.device,
            "config": format_config(choice.config),
            "options": choice.as_json()["options"],
            "launch": "\n".join(map(format_launch, choice.launches)),
            "time": f"{format_ms(choice.time_ms)}{gain}" if choice.time_ms else "",
            "exact": "; ".join(filter(None, ["yes" if choice.exact else "no", choice.note])),
            "verified": "it is correct here" if choice.verified else "" if choice.exact else "no",
            "rejected": "\n".join(rejected),
        }
    )
    if choice.costs:
        rows = [
            [
                f"{each['slowdown']:.2f}",
                format_ms(each["time_ms"]),
                format_config(each["problem"]),
                each["device_class"],
            ]
            for each in choice.costs
        ]
        say()
        say_table(["slowdown", "time", "problem", "device"], rows)


COMMANDS = (best,)
