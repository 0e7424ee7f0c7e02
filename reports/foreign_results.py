"""Other tuners' results as trials: T4 files, and Kernel Tuner's caches."""

import contextlib
import json
import math
import re
import statistics
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.core.files import Location
from tunefleet.core.results import Status
from tunefleet.core.spelling import parse_number
from tunefleet.core.values import Config, Problem, Value
from tunefleet.reports.foreign_files import read_results_file
from tunefleet.reports.foreign_metrics import FAILED, Measurement, metric_name, metrics_of
from tunefleet.search.objectives import TIME, Metrics

_FAILURES = {
    "InvalidConfig": Status.UNSUPPORTED,
    "CompilationFailedConfig": Status.COMPILE_ERROR,
    "RuntimeFailedConfig": Status.LAUNCH_ERROR,
    "ErrorConfig": Status.LAUNCH_ERROR,
}
_INVALIDITIES = {
    "correct": Status.OK,
    "compile": Status.COMPILE_ERROR,
    "runtime": Status.LAUNCH_ERROR,
    "timeout": Status.TIMEOUT,
    "correctness": Status.WRONG_RESULT,
    "constraints": Status.UNSUPPORTED,
}
_OTHER_FILES = {
    "Results": " KTT's own JSON has to be converted to T4 first.",
    "ConfigurationSpace": " A T1 file is a workload, for `tune submit`.",
}
_UNITS_MS = {
    **dict.fromkeys(("nanosecond", "ns"), 1e-6),
    **dict.fromkeys(("microsecond", "us", "µs"), 1e-3),
    **dict.fromkeys(("millisecond", "milisecond", "ms", ""), 1.0),
    **dict.fromkeys(("second", "s"), 1e3),
}
_OF_THE_TUNER = {
    "time",
    "compile_time",
    "verification_time",
    "benchmark_time",
    "strategy_time",
    "framework_time",
    "timestamp",
}
"""The keys of a cache's entry that are no metrics."""
_FILE_ENDINGS = re.compile(r"([._](t4|cache))?(\.json)?(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class ForeignTrial:
    config: Config
    status: Status
    message: str
    time_ms: float | None
    samples_ms: list[float]
    compile_ms: float | None
    finished_at: datetime | None
    metrics: Metrics
    objectives: list[str]


@dataclass(frozen=True)
class ForeignResults:
    """The names are the file's own, as far as it has them."""

    workload: str
    device: str
    problem: Problem
    cut_short: bool
    trials: list[ForeignTrial]


@dataclass(frozen=True)
class _Entry:
    """What either format says of one config, still unchecked. `cause` is the file's own word for a failure."""

    config: Any
    status: Status
    cause: str
    time: Any
    samples: Any
    compile_time: Any
    timestamp: Any
    others: list[Measurement]
    objectives: list[str]
    ms_per_unit: float = 1.0


def read_results(path: Location) -> ForeignResults:
    document = read_results_file(path)
    header = document.header
    if not document.kind:
        hint = "".join(text for key, text in _OTHER_FILES.items() if key in header)
        raise InputError(f"{path}: this has neither T4's `results` nor Kernel Tuner's `cache`.{hint}")
    read_entry = _cache_entry if document.kind == "cache" else _t4_entry
    trials = []
    for number, entry in enumerate(document.entries, 1):
        try:
            if not entry or not isinstance(entry, dict):
                raise ValueError("it is empty, or not an object")
            trials.append(_trial(read_entry(entry, header)))
            _require_same_parameters(trials[0], trials[-1])
        except KeyError as error:
            raise InputError(f"{path}: entry {number:,} of `{document.kind}`: the key {error} is missing") from None
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}: entry {number:,} of `{document.kind}`: {error}") from None
    _require_few_columns(trials, path)

    metadata = _table(header.get("metadata"))
    workload = header.get("kernel_name") or metadata.get("workload") or _FILE_ENDINGS.sub("", Path(path).name)
    device = header.get("device_name") or metadata.get("device") or "unknown"
    problem = _problem_of_cache(header) or _table(metadata.get("problem"))
    return ForeignResults(str(workload).strip(), str(device).strip(), _values(problem), document.cut_short, trials)


def _require_same_parameters(first: ForeignTrial, trial: ForeignTrial) -> None:
    if odd := first.config.keys() ^ trial.config.keys():
        raise ValueError(f"only one of it and the first entry has the parameter {min(odd)!r:.40}")


def _require_few_columns(trials: list[ForeignTrial], path: Location) -> None:
    """A table of them has a column for each name, in the rows of all trials."""
    metrics = {name for trial in trials for name in trial.metrics}
    parameters = trials[0].config if trials else {}
    if max(len(metrics), len(parameters)) > limits.ENTRIES:
        raise InputError(f"{path} may have at most {limits.ENTRIES:,} parameters, and as many metrics")
    if len(trials) * (len(metrics) + len(parameters)) > limits.RECORDED_CELLS:
        raise InputError(
            f"{path}: its entries times its parameters and metrics may be at most {limits.RECORDED_CELLS:,}"
        )


def _problem_of_cache(header: dict[str, Any]) -> dict[str, Any]:
    sizes = header.get("problem_size", [])
    if sizes == "callable":
        return {}
    if not isinstance(sizes, list):
        sizes = [sizes]
    return dict(zip(("size_x", "size_y", "size_z"), sizes, strict=False))


def _cache_entry(entry: dict[str, Any], header: dict[str, Any]) -> _Entry:
    config = {str(name): entry[name] for name in header["tune_params_keys"]}
    # Which key holds the mark of a failure depends on the objective, and on Kernel Tuner's version.
    cause = ""
    for name, value in entry.items():
        if isinstance(value, str) and value in _FAILURES and name not in config:
            cause = value
            break
    return _Entry(
        config=config,
        status=_FAILURES.get(cause, Status.OK),
        cause=cause,
        time=entry.get("time"),
        samples=entry.get("times"),
        compile_time=entry.get("compile_time"),
        timestamp=entry.get("timestamp"),
        others=[Measurement(*pair) for pair in entry.items() if pair[0] not in config and pair[0] not in _OF_THE_TUNER],
        objectives=_objectives(header.get("objective"), "time"),
    )


def _t4_entry(entry: dict[str, Any], header: dict[str, Any]) -> _Entry:
    invalidity = _folded(entry["invalidity"])
    if invalidity not in _INVALIDITIES:
        raise ValueError(f"unknown invalidity {invalidity!r}. {suggest(invalidity, _INVALIDITIES)}")
    status = _INVALIDITIES[invalidity]
    times = _table(entry.get("times"))
    samples = times.get("runtimes")
    has_samples = isinstance(samples, list) and any(map(_duration, samples))
    measurement = _time_measurement(entry, required=status is Status.OK, has_samples=has_samples)
    unit = measurement.get("unit") or _table(header.get("metadata")).get("timeunit") or ""
    ms_per_unit = _ms_per_unit(unit)
    if ms_per_unit is None:
        raise ValueError(f"unknown unit of time {unit!r}")
    others = [each for each in map(_table, entry.get("measurements") or []) if each is not measurement]
    return _Entry(
        config=entry["configuration"],
        status=status,
        cause=invalidity,
        time=measurement.get("value"),
        samples=samples,
        compile_time=times.get("compilation_time", times.get("compilation")),
        timestamp=entry.get("timestamp"),
        others=[Measurement(each.get("name"), each.get("value"), each.get("unit")) for each in others],
        objectives=_objectives(entry.get("objectives"), measurement.get("name", "time")),
        ms_per_unit=ms_per_unit,
    )


def _objectives(given: Any, name_of_time: Any) -> list[str]:
    names = given if isinstance(given, list) else [given]
    named = [name for name in names if isinstance(name, str)]
    return [TIME if _folded(name) in ("time", _folded(name_of_time)) else metric_name(name) for name in named]


def _time_measurement(entry: dict[str, Any], required: bool, has_samples: bool) -> dict[str, Any]:
    """Return the measurement that is the kernel's time, or an empty one if the samples have to give that."""
    measurements = map(_table, entry.get("measurements") or [])
    by_name = {_folded(measurement.get("name")): measurement for measurement in measurements}
    if usual := by_name.get("time") or by_name.get("totalduration"):
        return usual
    objectives = entry.get("objectives") or []
    if isinstance(objectives, str):
        objectives = [objectives]
    durations = {name for name, measurement in by_name.items() if _has_unit_of_time(measurement)}
    timed_objectives = durations.intersection(map(_folded, objectives))
    if len(timed_objectives) == 1:
        return by_name[timed_objectives.pop()]
    # Samples are the kernel's times by definition, but beside a rival figure, their unit and standing are in doubt.
    samples_will_do = has_samples and not durations
    if not required or not by_name or samples_will_do:
        return {}
    names = [repr(measurement.get("name"))[:40] for measurement in by_name.values()]
    raise ValueError(
        f"no measurement is named 'time', and it is unclear which of these is the kernel's time: "
        f"{', '.join(names[:10])}. Name it 'time', or give it a unit of time and make it the only time in `objectives`."
    )


def _has_unit_of_time(measurement: dict[str, Any]) -> bool:
    unit = measurement.get("unit")
    return bool(unit and _ms_per_unit(unit))


def _ms_per_unit(unit: Any) -> float | None:
    name = _folded(unit)
    return _UNITS_MS.get(name) or _UNITS_MS.get(name.removesuffix("s"))


def _trial(entry: _Entry) -> ForeignTrial:
    if not isinstance(entry.config, dict):
        raise ValueError("its configuration is not an object")
    samples_ms = []
    if isinstance(entry.samples, list):
        durations = [_duration(sample, entry.ms_per_unit) for sample in entry.samples]
        samples_ms = [ms for ms in durations if ms]

    status = entry.status
    message = ""
    time_ms = None
    if status is not Status.OK:
        message = f"imported as {entry.cause}"
    else:
        time_ms = _time_ms(entry, samples_ms)
        if time_ms is None:
            status = Status.LAUNCH_ERROR
            message = f"imported as the time {entry.time!r:.40} cannot be ranked"
    compile_ms = _duration(entry.compile_time, entry.ms_per_unit)
    return ForeignTrial(
        config=_values(entry.config),
        status=status,
        message=message,
        time_ms=time_ms,
        samples_ms=samples_ms,
        compile_ms=compile_ms,
        finished_at=_moment(entry.timestamp),
        metrics=metrics_of(entry.others) if status is Status.OK else {},
        objectives=entry.objectives,
    )


def _time_ms(entry: _Entry, samples_ms: list[float]) -> float | None:
    """The file's own figure stands, even where it is not the mean or the median of its samples."""
    if entry.time is None:
        if not samples_ms:
            raise ValueError("it has no time, which every trial needs")
        return statistics.fmean(samples_ms)
    if isinstance(entry.time, str) and parse_number(entry.time) is None:
        raise ValueError(f"its time {entry.time[:40]!r} is not a number")
    return _duration(entry.time, entry.ms_per_unit)


def _duration(value: Any, ms_per_unit: float = 1.0) -> float | None:
    """Return milliseconds, or None for what cannot be a measured time."""
    if isinstance(value, str):
        value = parse_number(value)
    if type(value) in (int, float) and 0 < value < FAILED:
        return float(value * ms_per_unit)
    return None


def _moment(text: Any) -> datetime | None:
    """A time with no zone is taken as UTC."""
    with contextlib.suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(str(text).removesuffix(" UTC"))
        if moment.tzinfo:
            return moment.astimezone(UTC)
        return moment.replace(tzinfo=UTC)
    return None


def _values(table: dict[str, Any]) -> dict[str, Value]:
    return {name: _value(value) for name, value in table.items()}


def _value(value: Any) -> Value:
    """16, 16.0 and "16" are one value. What no parameter can hold, such as a list, becomes its JSON."""
    if isinstance(value, str):
        number = parse_number(value)
        if number is None:
            return value
        value = number
    if isinstance(value, int):
        return value
    if not isinstance(value, float) or not math.isfinite(value):
        return json.dumps(value)
    if value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _folded(name: Any) -> str:
    return str(name).strip().lower()
