"""`tune space`: a space's size, or its configs."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tunefleet.cli import options
from tunefleet.cli.output import note, say, say_json, say_table
from tunefleet.core.errors import InputError
from tunefleet.core.values import format_config

if TYPE_CHECKING:
    from tunefleet.search.space.space import Space
    from tunefleet.workloads.instance import Instance

_MOST_VALUES = 12


def space(
    workload: options.WorkloadName,
    as_list: Annotated[bool, Option("--list", help="Print the configs, one JSON object a line.")] = False,
    seed: Annotated[int | None, options.count(None, "N", "List them shuffled, as `random` tries them.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="List only share I of N, counting from 0.")] = None,
    limit: Annotated[int | None, options.count(0, "K", "List at most this many.")] = None,
    problem: options.Problem = None,
    device: options.Devices = None,
    as_json: options.Json = False,
) -> None:
    """Show the size of a workload's space and what each constraint removes, or list its configs."""
    from tunefleet.inspection import instance_here
    from tunefleet.workloads.problems import one_problem, parse_problems
    from tunefleet.workloads.readers.load import load_workload
    from tunefleet.workloads.spaces import build_space

    if not as_list and (seed, shard, limit) != (None, None, None):
        raise InputError("--seed, --shard and --limit go with --list")
    loaded = load_workload(workload)
    values = one_problem(loaded, parse_problems(problem or []))
    instance = instance_here(loaded, values, device or [])
    built = build_space(instance)
    if as_list:
        built.require_configs()
        _list_configs(built, seed, shard, limit, as_json)
        return
    report = _describe_space(instance, built)
    if as_json:
        say_json(report)
    else:
        _show_space(report)
    built.require_configs()  # Only now, since the report shows which constraint has emptied the space.


def _describe_space(instance: "Instance", built: "Space") -> dict[str, Any]:
    from tunefleet.workloads.spaces import default_config

    workload = instance.workload
    default = None
    if built.count:
        default, notice = default_config(instance, built)
        if notice:
            note(notice)
    if workload.unrunnable:
        note(f"this cannot be run: {workload.unrunnable}")
    schemes = []
    if blocking := workload.space.blocking:
        schemes = [asdict(outcome) for outcome in blocking.enumerate(instance.scope).outcomes]
    return {
        "workload": workload.name,
        "problem": instance.problem,
        "size": built.size,
        "product": built.product,
        "exact": built.exact,
        "parameters": {name: built.values(name) for name in built.names},
        "constraints": [asdict(removal) for removal in built.removals],
        "schemes": schemes,
        "default": default,
    }


def _list_configs(built: "Space", seed: int | None, shard: str | None, limit: int | None, as_json: bool) -> None:
    from tunefleet.search.scheduling.balance import balance211
    from tunefleet.search.space.shuffle import Shuffle

    share, shares = _parse_shard(shard or "0/1")
    if not built.exact:
        note(f"the space is too large to enumerate; this lists a sample of {built.count:,} configs")
    order = range(built.count) if seed is None else Shuffle(built.count, seed)
    positions = balance211(built.count, shares, share)[:limit]
    lines = (json.dumps(built[order[position]]) for position in positions)
    if as_json:
        _print_json_array(lines)
    else:
        for line in lines:
            print(line)


def _parse_shard(text: str) -> tuple[int, int]:
    """Read I/N."""
    share, _, shares = map(str.strip, text.partition("/"))
    if not (share.isdecimal() and shares.isdecimal() and int(share) < int(shares)):
        raise InputError(f"--shard: write {text!r} as I/N, with I from 0 to N-1")
    return int(share), int(shares)


def _print_json_array(items: Iterable[str]) -> None:
    """Print each item as it comes, since there may be millions."""
    print("[", end="")
    separator = ""
    for item in items:
        print(f"{separator}\n  {item}", end="")
        separator = ","
    print("\n]")


def _show_space(report: dict[str, Any]) -> None:
    size = f"{report['size']:,}"
    if not report["exact"]:
        size = f"an estimated {size}"
    say(f"{report['workload']} {format_config(report['problem'])}")
    say(f"{size} configs of {report['product']:,} combinations\n")
    rows = [[name, len(values), _abridged(values)] for name, values in report["parameters"].items()]
    say_table(["parameter", "count", "values"], rows)
    if report["schemes"]:
        say()
        as_row = itemgetter("scheme", "unchecked", "passed", "relaxations", "why_none")
        say_table(["scheme", "blockings", "passed", "checks dropped", ""], map(as_row, report["schemes"]))
    if report["constraints"]:
        say()
        rows = [
            [f"{removal['removed']:,}", f"{removal['remaining']:,}", removal["constraint"]]
            for removal in report["constraints"]
        ]
        say_table(["removes", "leaves", "constraint, in the order applied"], rows)
    if report["default"]:
        say(f"\ndefault: {format_config(report['default'])}")


def _abridged(values: list[object]) -> str:
    if len(values) > _MOST_VALUES:
        values = [*values[: _MOST_VALUES - 2], "...", values[-1]]
    return ", ".join(map(str, values))


COMMANDS = (space,)
