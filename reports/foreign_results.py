"""Other tuners' results as trials: T4 files, and Kernel Tuner's caches."""

import contextlib
import json
import re
import statistics
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.files import Location
from tunefleet.core.results import Status
from tunefleet.core.spelling import parse_number
from tunefleet.core.values import Config, Value
from tunefleet.reports.foreign_files import ResultsFile, read_results_file
from tunefleet.workloads.model import Problem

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


@dataclass(frozen=True)
class ForeignTrial:
    config: Config
    status: Status
    message: str
    time_ms: float | None
    samples_ms: list[float]
    compile_ms: float | None
    finished_at: datetime | None


@dataclass(frozen=True)
class ForeignResults:
    """The names are the file's own, as far as it has them."""

    workload: str
    device: str
    problem: Problem
    cut_short: bool
    trials: list[ForeignTrial] = field(default_factory=list)


def read_results(path: Location) -> ForeignResults:
    document = read_results_file(path)
    header, is_cache = document.header, document.kind == "cache"
    if not document.kind:
        hint = "".join(text for key, text in _OTHER_FILES.items() if key in header)
        raise InputError(f"{path}: this has neither T4's `results` nor Kernel Tuner's `cache`.{hint}")
    results, number = _described(document, re.sub(r"(?i)([._](t4|cache))?(\.json)?(\.gz)?$", "", Path(path).name)), 0
    try:
        for number, entry in enumerate(document.entries, 1):  # noqa: B007
            if not (entry and isinstance(entry, dict)):
                raise ValueError("it is empty, or not an object")
            results.trials.append(_cached(entry, header) if is_cache else _t4(entry, _table(header.get("metadata"))))
    except KeyError as error:
        raise InputError(f"{path}: entry {number:,} of `{document.kind}`: the key {error} is missing") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: entry {number:,} of `{document.kind}`: {error}") from None
    return results


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _described(document: ResultsFile, stem: str) -> ForeignResults:
    header, metadata = document.header, _table(document.header.get("metadata"))
    sizes = header.get("problem_size", [])
    sizes = [] if sizes == "callable" else sizes if isinstance(sizes, list) else [sizes]
    problem = dict(zip(("size_x", "size_y", "size_z"), sizes, strict=False)) or _table(metadata.get("problem"))
    workload = header.get("kernel_name") or metadata.get("workload") or stem
    device = header.get("device_name") or metadata.get("device") or "unknown"
    return ForeignResults(str(workload).strip(), str(device).strip(), _values(problem), document.cut_short)


def _values(table: dict[str, Any]) -> dict[str, Value]:
    def plain(value: Any) -> Value:
        """16, 16.0 and "16" are one value."""
        value = number if isinstance(value, str) and (number := parse_number(value)) is not None else value
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            return int(value)
        is_plain = isinstance(value, int | str) or (isinstance(value, float) and abs(value) < float("inf"))
        return value if is_plain else json.dumps(value)

    return {name: plain(value) for name, value in table.items()}


def _number(value: Any, scale: float = 1.0) -> float | None:
    value = parse_number(value) if isinstance(value, str) else value
    return value * scale if type(value) in (int, float) and 0 < value < 1e200 else None


def _moment(text: Any) -> datetime | None:
    with contextlib.suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(str(text).removesuffix(" UTC"))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _trial(
    config: Any, status: Status, cause: str, time: Any, samples: Any, compiling: Any, at: Any, scale: float
) -> ForeignTrial:
    """The file's own figure stands, even where it is not the mean or the median of its samples."""
    if not isinstance(config, dict):
        raise ValueError("its configuration is not an object")
    samples_ms = [ms for each in (samples if isinstance(samples, list) else []) if (ms := _number(each, scale))]
    if status is Status.OK and time is None and not samples_ms:
        raise ValueError("it has no time. Only times can be imported.")
    time_ms = (statistics.fmean(samples_ms) if time is None else _number(time, scale)) if status is Status.OK else None
    if status is Status.OK and time_ms is None:
        if isinstance(time, str) and parse_number(time) is None:
            raise ValueError(f"its time {time[:40]!r} is not a number")
        status, cause = Status.LAUNCH_ERROR, f"the time {time!r:.40} cannot be ranked"
    message = "" if status is Status.OK else f"imported as {cause}"
    return ForeignTrial(_values(config), status, message, time_ms, samples_ms, _number(compiling, scale), _moment(at))


def _cached(entry: dict[str, Any], header: dict[str, Any]) -> ForeignTrial:
    config = {str(name): entry[name] for name in header["tune_params_keys"]}
    marks = [
        value for name, value in entry.items() if name not in config and isinstance(value, str) and value in _FAILURES
    ]
    time, samples, compiling, at = map(entry.get, ("time", "times", "compile_time", "timestamp"))
    status, cause = (_FAILURES[marks[0]], marks[0]) if marks else (Status.OK, "")
    return _trial(config, status, cause, time, samples, compiling, at, 1.0)


def _scale(unit: Any) -> float | None:
    name = _folded(unit)
    return _UNITS_MS.get(name) or _UNITS_MS.get(name.removesuffix("s"))


def _time_measurement(entry: dict[str, Any], required: bool, has_samples: bool) -> dict[str, Any]:
    """Return the measurement that is the kernel's time, or an empty one if the samples have to give that."""
    measured = {_folded(_table(each).get("name")): _table(each) for each in entry.get("measurements") or []}
    if usual := measured.get("time") or measured.get("totalduration"):
        return usual
    listed = entry.get("objectives") or []
    objectives = set(map(_folded, [listed] if isinstance(listed, str) else listed))
    timed = {name: each for name, each in measured.items() if each.get("unit") and _scale(each["unit"])}
    if len(aimed_at := objectives & timed.keys()) == 1:
        return timed[aimed_at.pop()]
    # Samples are the kernel's times by definition, but beside a rival figure, their unit and standing are in doubt.
    if not required or not measured or (has_samples and not timed):
        return {}
    names = ", ".join(repr(each.get("name"))[:40] for each in list(measured.values())[:10])
    raise ValueError(
        f"no measurement is named 'time', and it is unclear which of these is the kernel's time: {names}. "
        "Name it 'time', or give it a unit of time and make it the only time in `objectives`."
    )


def _folded(name: Any) -> str:
    return str(name).strip().lower()


def _t4(entry: dict[str, Any], metadata: dict[str, Any]) -> ForeignTrial:
    invalidity, times = _folded(entry["invalidity"]), _table(entry.get("times"))
    if invalidity not in _INVALIDITIES:
        raise ValueError(f"unknown invalidity {invalidity!r}. {suggest(invalidity, _INVALIDITIES)}")
    status, samples = _INVALIDITIES[invalidity], times.get("runtimes")
    has_samples = isinstance(samples, list) and any(map(_number, samples))
    time = _time_measurement(entry, required=status is Status.OK, has_samples=has_samples)
    if (scale := _scale(unit := time.get("unit") or metadata.get("timeunit") or "")) is None:
        raise ValueError(f"unknown unit of time {unit!r}")
    compiling = times.get("compilation_time", times.get("compilation"))
    return _trial(
        entry["configuration"], status, invalidity, time.get("value"), samples, compiling, entry.get("timestamp"), scale
    )
