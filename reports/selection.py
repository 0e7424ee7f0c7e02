"""Chooses stored rows by job, workload, problem and device, and gives trials one typed column for each parameter."""

import contextlib
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tunefleet.search.axes import Value, format_config
from tunefleet.search.errors import InputError, suggest
from tunefleet.storage.store import Store
from tunefleet.workloads.assignments import expand_range, known_name, like

_IDENTITY = ["job", "workload", "fingerprint", "device", "device_class", "problem"]
_MEASURED = ["status", "time_ms", "compile_ms", "wall_ms", "flops_per_s", "bytes_per_s", "elements_per_s", "message"]
_PLACED = ["workload", "device", "device_class", "job", "study", "trial", "worker", "finished_at", "samples_ms"]


def matching_classes(kinds: Mapping[str, str], wish: str) -> set[str]:
    """`kinds` has each device class's kind. A whole name counts before a part of one, and A100 is no part of A1000."""
    wish = wish.strip().lower()
    whole = {
        each for each, kind in kinds.items() if wish in ("all", kind, each.lower(), each.lower().partition(" | ")[0])
    }
    return whole or {each for each in kinds if re.search(rf"{re.escape(wish)}(?!(?<=\d)\d)", each.lower())}


def matches_problem(problem: Mapping[str, Value], wanted: Mapping[str, Value | Sequence[Value]]) -> bool:
    for typed, values in wanted.items():
        if typed.lower() not in map(str.lower, problem):
            return False
        name = known_name(typed, problem, "--problem")
        listed = [values] if isinstance(values, str | int | float) else values
        expanded = (each for item in listed for each in expand_range(item, "--problem"))
        if problem[name] not in [like(each, problem[name], f"--problem {name}") for each in expanded]:
            return False
    return True


@dataclass(frozen=True)
class Selection:
    """Of each problem and device class, it takes the latest version. `source_hash` is the workload's now, if known."""

    store: Store
    job: str | None = None
    workload: str | None = None
    problem: Mapping[str, Value | Sequence[Value]] = field(default_factory=dict)
    device: str | None = None
    source_hash: str | None = None

    def read(self, table: str, columns: Sequence[str], **wanted: str) -> Any:
        wanted |= {name: value for name, value in (("job", self.job), ("workload", self.workload)) if value}
        rows = self.store.read(table, list(dict.fromkeys([*columns, *_IDENTITY, "finished_at"])), **wanted)
        keys = ["workload", "problem", "device_class", "fingerprint"]
        groups = rows.group_by(keys, use_threads=False).aggregate([("finished_at", "max")]).sort_by("finished_at_max")
        latest = {tuple(each[key] for key in keys[:3]): each for each in groups.to_pylist()}
        classes = {device_class for _, _, device_class in latest}
        wished = self._classes(classes, must=table == "trials")
        chosen = [
            each
            for each in latest.values()
            if each["device_class"] in wished and matches_problem(json.loads(each["problem"]), self.problem)
        ]
        if latest and not chosen and table == "trials":
            stored = sorted({format_config(json.loads(problem)) for _, problem, _ in latest})
            raise InputError(f"--problem: nothing is stored for that. There is: {'; '.join(stored[:10])}")
        if len(chosen) == groups.num_rows:
            return rows
        names = pc.binary_join_element_wise(*(rows[key] for key in keys), "\n")
        return rows.filter(
            pc.is_in(names, pa.array(["\n".join(each[key] for key in keys) for each in chosen], pa.string()))
        )

    def _classes(self, classes: set[str], must: bool) -> set[str]:
        if not self.device or not classes:
            return classes
        rows = self.store.rows("winners", ["device_class", "extra"])
        kinds = {row["device_class"]: json.loads(row["extra"])["facts"]["kind"] for row in rows}
        if (wished := matching_classes({each: kinds.get(each, "") for each in classes}, self.device)) or not must:
            return wished
        raise InputError(f"--device {self.device}: nothing is stored for that. {suggest(self.device, classes)}")

    def trials(self) -> Any:
        """Return the search trials, or raise if there are none."""
        rows = self.read("trials", ["config", *_MEASURED, *_PLACED], phase="search")
        if not rows.num_rows:
            raise InputError(f"the store {self.store.location} has no trials of {self.job or self.workload}")
        return rows.sort_by([("job", "ascending"), ("study", "ascending"), ("trial", "ascending")])


def typed_columns(objects: Any) -> dict[str, Any]:
    """Return a column for each key of a column of JSON objects. One that mixes numbers and strings has strings."""
    if not len(objects):
        return {}
    with contextlib.suppress(pa.ArrowException):
        lines = "\n".join(objects.to_pylist()).encode()
        parsed = pyarrow.json.read_json(io.BytesIO(lines))
        if parsed.num_rows == len(objects) and not any(map(pa.types.is_temporal, parsed.schema.types)):
            return {name: parsed[name] for name in parsed.column_names}
    rows = list(map(json.loads, objects.to_pylist()))
    return {
        name: _column([row.get(name) for row in rows]) for name in dict.fromkeys(name for row in rows for name in row)
    }


def _column(values: list[Value | None]) -> Any:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else str(value) for value in values], pa.string())


def wide_table(trials: Any) -> Any:
    """Return parameters, results, problem values and origin. A name that is taken gets `config_` or `problem_`."""
    taken, parts = {*_MEASURED, *_PLACED}, dict[str, dict[str, Any]]()
    for part in ("config", "problem"):
        parts[part] = {}
        for name, column in typed_columns(trials[part]).items():
            while name in taken:
                name = f"{part}_{name}"
            parts[part][name] = column
            taken.add(name)
    measured, placed = ({name: trials[name] for name in names} for names in (_MEASURED, _PLACED))
    return pa.table(parts["config"] | measured | parts["problem"] | placed)
