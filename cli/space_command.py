"""`tune space`: a space's size, or its configs."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tunefleet.cli import options
from tunefleet.cli.output import note, say, say_json, say_table
from tunefleet.core.errors import InputError

if TYPE_CHECKING:
    from tunefleet.search.space.space import Space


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
    from tunefleet.workloads.spaces import build_space, default_config

    if not as_list and (seed, shard, limit) != (None, None, None):
        raise InputError("--seed, --shard and --limit go with --list")
    loaded = load_workload(workload)
    instance = instance_here(loaded, one_problem(loaded, parse_problems(problem or [])), device or [])
    built = build_space(instance)
    if as_list:
        built.require_configs()
        _list_configs(built, seed, shard, limit, as_json)
        return
    blocking = loaded.space.blocking
    default, notice = default_config(instance, built) if built.count else (None, "")
    for text in filter(None, [notice, loaded.unrunnable and f"this cannot be run: {loaded.unrunnable}"]):
        note(text)
    report = {
        "workload": loaded.name,
        "problem": instance.problem,
        "size": built.size,
        "product": built.product,
        "exact": built.exact,
        "parameters": {name: built.values(name) for name in built.names},
        "constraints": [asdict(removal) for removal in built.removals],
        "schemes": [asdict(each) for each in blocking.enumerate(instance.scope).outcomes] if blocking else [],
        "default": default,
    }
    if as_json:
        say_json(report)
    else:
        _show_space(report)
    built.require_configs()


def _list_configs(built: "Space", seed: int | None, shard: str | None, limit: int | None, as_json: bool) -> None:
    from tunefleet.search.scheduling.balance import balance211
    from tunefleet.search.space.shuffle import Shuffle

    worker, _, team = (part.strip() for part in (shard or "0/1").partition("/"))
    if not (worker.isdecimal() and team.isdecimal() and int(worker) < int(team)):
        raise InputError(f"--shard: write {shard!r} as I/N, with I from 0 to N-1")
    if not built.exact:
        note(f"the space is too large to enumerate; this lists a sample of {built.count:,} configs")
    order = range(built.count) if seed is None else Shuffle(built.count, seed)
    configs = (json.dumps(built[order[index]]) for index in balance211(built.count, int(team), int(worker))[:limit])
    if not as_json:
        for config in configs:
            print(config)
        return
    print("[", end="")
    for number, config in enumerate(configs):
        print(f"{',' if number else ''}\n  {config}", end="")
    print("\n]")


def _show_space(report: dict[str, Any]) -> None:
    from tunefleet.core.values import format_config

    size = f"{report['size']:,}" if report["exact"] else f"an estimated {report['size']:,}"
    say(f"{report['workload']} {format_config(report['problem'])}")
    say(f"{size} configs of {report['product']:,} combinations\n")
    rows = [
        [name, len(values), ", ".join(map(str, values if len(values) <= 12 else [*values[:10], "...", values[-1]]))]
        for name, values in report["parameters"].items()
    ]
    say_table(["parameter", "count", "values"], rows)
    if report["schemes"]:
        say()
        rows = [
            [each[key] for key in ("scheme", "unchecked", "passed", "relaxations", "why_none")]
            for each in report["schemes"]
        ]
        say_table(["scheme", "blockings", "passed", "checks dropped", ""], rows)
    if report["constraints"]:
        say()
        rows = [
            [f"{each['removed']:,}", f"{each['remaining']:,}", each["constraint"]] for each in report["constraints"]
        ]
        say_table(["removes", "leaves", "constraint, in the order applied"], rows)
    if report["default"]:
        say(f"\ndefault: {format_config(report['default'])}")


COMMANDS = (space,)
