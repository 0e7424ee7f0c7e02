"""Reads metrics from what a program has printed. Raises ValueError, with the cause, if one is not there."""

import json
import math
import re
import statistics
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from tunefleet.backends.command.keeper_main import CUT, KEPT_BYTES
from tunefleet.search.objectives import TIME
from tunefleet.workloads.commands import GOOGLE_BENCHMARK, Command

_MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
_START_OF_REPORT = re.compile(r'\{\s*"context"')
_NO_COUNTERS = {
    *("family_index", "per_family_instance_index", "repetitions", "repetition_index"),
    *("threads", "iterations", "real_time", "cpu_time"),
}
_CPU_TIME = "cpu_time_ms"

Run = dict[str, Any]
"""An entry of Google Benchmark's `benchmarks`."""


def read_metrics(command: Command, stdout: str, words: Sequence[str] = ()) -> dict[str, float]:
    """`words` are those of the run, with their values."""
    metrics = {}
    if command.format == GOOGLE_BENCHMARK:
        metrics = _google_benchmark(stdout, _open_filter(command, words))
    for name, pattern in command.metrics.items():
        metrics[name] = _last_match(name, pattern, stdout)
    return metrics


def _last_match(name: str, pattern: str, stdout: str) -> float:
    _, cut, end = stdout.rpartition(CUT.decode())  # A match before the cut need not be the last.
    last = deque(re.finditer(pattern, end, re.MULTILINE), maxlen=1)
    if not last:
        searched = f"in the last {KEPT_BYTES >> 20} MiB of its output" if cut else "that it printed"
        raise ValueError(f"metrics.{name}: nothing {searched} matches '{pattern}'")
    text = last[0][1] or ""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"metrics.{name}: {text!r:.60} is not a finite number")
    if name == TIME and value < 0:
        raise ValueError(f"metrics.{name}: {text} is below zero")
    return value


def _open_filter(command: Command, words: Sequence[str]) -> str:
    """Return the benchmarks' filter if it ends in a value. BM/16 then matches BM/160 too."""
    for template, word in zip(command.run, words, strict=False):
        if template.startswith("--benchmark_filter=") and template.endswith("}"):
            return word.partition("=")[2]
    return ""


def _require_whole_match(name: str, open_filter: str) -> None:
    with suppress(re.error):  # The library's patterns are not quite Python's.
        if re.search(open_filter, name) and not re.search(rf"(?:{open_filter})(?![0-9A-Za-z])", name):
            raise ValueError(
                f"the filter {open_filter} also matches {name}, whose time would count. End it with $ or /"
            )


def _google_benchmark(stdout: str, open_filter: str) -> dict[str, float]:
    """Of several benchmarks, in one report or more, the times add up and a counter is their mean."""
    starts = [match.start() for match in _START_OF_REPORT.finditer(stdout)]
    if not starts:
        raise ValueError("it printed no JSON of Google Benchmark's. Does --benchmark_filter match a benchmark?")
    try:
        reports = [json.JSONDecoder().raw_decode(stdout, start)[0]["benchmarks"] for start in starts]
        benchmarks = [_medians(runs) for report in reports for runs in _runs_by_benchmark(report)]
        if open_filter and len(benchmarks) > 1:
            for entry in chain.from_iterable(reports):
                _require_whole_match(entry["name"], open_filter)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"Google Benchmark's JSON cannot be read ({cause}). Is more printed amid it?") from None
    if not benchmarks:
        raise ValueError("Google Benchmark has run no benchmark")
    return {
        name: sum(values) if name in (TIME, _CPU_TIME) else statistics.fmean(values)
        for name, values in _by_name(benchmarks).items()
    }


def _runs_by_benchmark(entries: list[Run]) -> list[list[Run]]:
    """Return each one's repetitions, or their median if only aggregates were reported."""
    repetitions = defaultdict(list)
    medians = {}
    for entry in entries:
        name = entry.get("run_name", entry["name"])
        if entry.get("error_occurred") or entry.get("skipped"):
            raise ValueError(f"{name} did not run: {entry.get('error_message') or entry.get('skip_message')}")
        if entry.get("run_type") != "aggregate":
            repetitions[name].append(entry)
        elif entry["aggregate_name"] == "median":
            medians[name] = [entry]
    return list((medians | repetitions).values())


def _medians(runs: list[Run]) -> dict[str, float]:
    return {name: statistics.median(values) for name, values in _by_name(list(map(_figures, runs))).items()}


def _figures(run: Run) -> dict[str, float]:
    """A counter gets a name that expressions can read."""
    counters = {
        re.sub(r"\W+|^(?=\d)", "_", name, flags=re.ASCII): float(value)
        for name, value in run.items()
        if name not in _NO_COUNTERS and type(value) in (int, float) and math.isfinite(value)
    }
    unit_ms = _MS_PER_UNIT[run["time_unit"]]
    times = {TIME: run["real_time"] * unit_ms, _CPU_TIME: run["cpu_time"] * unit_ms}
    for name, value in times.items():
        if not 0 <= value < 1e300:
            raise ValueError(f"Google Benchmark gives {value} as the {name} of {run['name']}")
    return counters | times


def _by_name(readings: list[dict[str, float]]) -> dict[str, list[float]]:
    values = defaultdict(list)
    for reading in readings:
        for name, value in reading.items():
            values[name].append(value)
    return values
