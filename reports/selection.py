"""Chooses stored rows by job, workload, problem and device."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tunefleet.reports.wide_table import MEASURED, PLACED
from tunefleet.search.axes import format_config
from tunefleet.search.errors import InputError, suggest
from tunefleet.storage.store import Store
from tunefleet.workloads.problems import Wanted, matches_problem

_IDENTITY = ["job", "workload", "fingerprint", "device", "device_class", "problem"]


def matching_classes(kinds: Mapping[str, str], wish: str) -> set[str]:
    """`kinds` has each device class's kind. A whole name counts before a part of one, and A100 is no part of A1000."""
    wish = wish.strip().lower()
    whole = {
        each for each, kind in kinds.items() if wish in ("all", kind, each.lower(), each.lower().partition(" | ")[0])
    }
    return whole or {each for each in kinds if re.search(rf"{re.escape(wish)}(?!(?<=\d)\d)", each.lower())}


@dataclass(frozen=True)
class Selection:
    """Of each problem and device class, it takes the latest version. `source_hash` is the workload's now, if known."""

    store: Store
    job: str | None = None
    workload: str | None = None
    problem: Wanted = field(default_factory=dict)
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
        rows = self.read("trials", ["config", *MEASURED, *PLACED], phase="search")
        if not rows.num_rows:
            raise InputError(f"the store {self.store.location} has no trials of {self.job or self.workload}")
        return rows.sort_by([("job", "ascending"), ("study", "ascending"), ("trial", "ascending")])
