"""Options that several commands share, and the reading of their values."""

import glob
import math
import os
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from tunefleet.search.errors import InputError


def _workloads(incomplete: str) -> list[str]:
    from importlib import resources

    builtins = [path.stem for path in Path(str(resources.files("tunefleet.workloads"))).glob("builtin/*/*.toml")]
    files = [each + "/" * os.path.isdir(each) for each in glob.glob(f"{glob.escape(incomplete)}*")]
    return sorted(each for each in builtins if each.startswith(incomplete)) + [
        each for each in files if each.endswith(("/", ".toml", ".json"))
    ]


def count(least: int | None, metavar: str, help: str, *names: str) -> Any:
    """Return an option that takes a whole number, also as 1_000 or 1e3."""

    def parse(text: str) -> int:
        try:
            number = int(text) if re.fullmatch(r"\s*-?[\d_]+\s*", str(text)) else float(text)
            if number == int(number) and (least is None or number >= least):
                return int(number)
        except (ValueError, OverflowError):
            pass
        raise BadParameter(f"{text!r} is not a whole number" + f" from {least} up" * (least is not None))

    return Option(*names, parser=parse, metavar=metavar, help=help)


WorkloadName = Annotated[
    str, Argument(metavar="WORKLOAD", help="A built-in workload's name, or a workload file.", autocompletion=_workloads)
]
JobId = Annotated[str | None, Argument(metavar="[JOB]", help="A job's id, or its start or end. Default: the latest.")]
Problem = Annotated[list[str] | None, Option("--problem", metavar="NAME=V", help="Set a problem value. Repeatable.")]
Devices = Annotated[
    list[str] | None,
    Option("--device", metavar="WHICH", help="cpu, gpu, all, part of a name, or a node's KEY=VALUE."),
]
StoredDevice = Annotated[str | None, Option("--device", metavar="WHICH", help="cpu, gpu, or part of a stored name.")]
Cores = Annotated[int, count(1, "N", "Physical cores for each CPU worker.", "--cores-per-worker")]
Timeout = Annotated[str, Option("--timeout", metavar="SECONDS", help="The limit on one launch.")]
BuildTimeout = Annotated[str, Option("--build-timeout", metavar="SECONDS", help="The limit on one build.")]
StoreName = Annotated[
    str | None,
    Option("--store", metavar="PATH|URL", help="Where results lie. Default: TUNE_STORE, else ./tune-results."),
]
StrategyName = Annotated[
    str, Option("--strategy", metavar="NAME", help="guided, random, exhaustive, ranked, nearest, or FILE.py:CLASS.")
]
Cache = Annotated[str, Option("--cache", metavar="warm|cold", help="Whether a timed launch finds its data in cache.")]
Address = Annotated[
    str | None,
    Option("--address", metavar="auto|HOST:PORT|URL", help="A Ray cluster, or its Jobs URL. Default: TUNE_ADDRESS."),
]
Detach = Annotated[bool, Option("--detach", help="Print the job's id once it runs, and leave it running.")]
NoRay = Annotated[bool, Option("--no-ray", help="Use local processes in place of Ray actors.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value on stdout, and nothing else there.")]

_SECONDS = {"ms": 1e-3, "": 1.0, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SPAN = r"(\d*\.?\d+(?:e-?\d+)?)\s*([a-z]*)\s*"


def parse_seconds(text: str, option: str) -> float:
    """Read 90, 90s, 10m or 1h30m."""
    typed = text.strip().lower()
    spans = re.findall(_SPAN, typed)
    units = [unit for _, unit in spans]
    if re.sub(_SPAN, "", typed) or not spans or not set(units) <= _SECONDS.keys() or ("" in units and len(units) > 1):
        raise InputError(f"{option}: {text!r} is not a length of time. Write it as 90, 90s, 10m or 1h30m.")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in spans)
    if not 0 < seconds < math.inf:
        raise InputError(f"{option} must be above 0 and finite")
    return seconds


def parse_share(text: str, option: str) -> float:
    """Read 5% or 0.05."""
    typed = re.fullmatch(r"\s*(\d*\.?\d+)\s*(%?)\s*", text)
    if not typed or (not typed[2] and float(typed[1]) >= 1):
        raise InputError(f"{option}: write {text!r} as a percentage such as 5%, or as a share such as 0.05")
    return float(typed[1]) / (100 if typed[2] else 1)


def parse_budget(text: str) -> int | None:
    if text.strip().lower() == "all":
        return None
    try:
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise InputError(f"--budget: {text!r} is neither a whole number nor `all`")
